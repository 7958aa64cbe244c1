//! The `regnal` command.

mod auditing;
mod bench;
mod dashboard;
#[cfg(feature = "node")]
mod demo;
#[cfg(feature = "node")]
mod detecting;
#[cfg(feature = "node")]
mod generating;
mod listening;
mod logging;
mod output;
mod places;
mod reading;
mod reax;
mod report;
mod research;
mod rulebooks;
#[cfg(feature = "node")]
mod running;
mod table;
#[cfg(feature = "node")]
mod validating;
mod witness;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::output::{Output, Verdict};

/// Kernels allocate and free large buffers at every layer, which the system's allocator would hand
/// back to the kernel each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(
    name = "regnal",
    version,
    about,
    after_help = "Exit status: 0 done, 1 a negative finding, 2 any other failure."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print results as JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
    /// What to log to stderr: off, error, warn, info or debug [default: warn, and info for `run`]
    #[arg(long, global = true, env = "REGNAL_LOG", value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(feature = "node")]
    Demo(demo::Demo),
    #[cfg(feature = "node")]
    #[command(flatten)]
    Running(running::Command),
    #[cfg(feature = "node")]
    #[command(flatten)]
    Validating(validating::Command),
    #[command(flatten)]
    Reading(reading::Command),
    Serve(dashboard::Serve),
    #[cfg(feature = "node")]
    VerifyC2pa(generating::verify::VerifyC2pa),
    /// A generator miner, its providers and holdouts, under the rules of GAS
    #[cfg(feature = "node")]
    #[command(subcommand)]
    Generator(generating::Command),
    /// Pools, approvals, copies, slots, engines and an inference miner under the rules of REAX
    #[command(subcommand)]
    Reax(reax::Command),
    /// Clips, generated videos and a miner's server under the rules of Witness
    #[command(subcommand)]
    Witness(witness::Command),
    /// Measure the log, a model, a probe or a fleet on this machine
    #[command(subcommand)]
    Bench(bench::Command),
    /// Print a shell's completions
    #[command(after_help = "Example: regnal completions bash > ~/.local/share/bash-completion/completions/regnal")]
    Completions {
        shell: clap_complete::Shell,
    },
    #[cfg(feature = "node")]
    #[command(hide = true)]
    DemoMedia(demo::Media),
}

impl Command {
    fn is_service(&self) -> bool {
        match self {
            #[cfg(feature = "node")]
            Self::Validating(validating::Command::Run(_)) | Self::Witness(witness::Command::Serve(_)) => true,
            #[cfg(feature = "node")]
            Self::Running(running::Command::Detect(_) | running::Command::Worker(_))
            | Self::Generator(generating::Command::Serve(_)) => true,
            #[cfg(feature = "node")]
            Self::Reax(reax::Command::Serve(_) | reax::Command::Engine(reax::engine::Command::Serve(_))) => true,
            _ => false,
        }
    }

    fn run(self, output: Output) -> Result<Verdict> {
        match self {
            #[cfg(feature = "node")]
            Self::Demo(demo) => demo.run(output),
            #[cfg(feature = "node")]
            Self::Running(command) => command.run(output),
            #[cfg(feature = "node")]
            Self::Validating(command) => command.run(output),
            Self::Reading(command) => command.run(output),
            Self::Serve(serve) => serve.run(output),
            #[cfg(feature = "node")]
            Self::VerifyC2pa(verify) => verify.run(output),
            #[cfg(feature = "node")]
            Self::Generator(command) => command.run(output),
            Self::Reax(command) => command.run(output),
            Self::Witness(command) => command.run(output),
            Self::Bench(command) => command.run(output),
            Self::Completions { shell } => {
                // Written to stdout directly, a closed pipe would be a panic.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "regnal", &mut script);
                Ok(io::stdout().write_all(&script).map(|()| Verdict::Done)?)
            }
            #[cfg(feature = "node")]
            Self::DemoMedia(media) => media.run(),
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let is_service = cli.command.is_service();
    logging::start(cli.log_level, is_service, cli.json);
    match cli.command.run(Output { json: cli.json }) {
        Ok(Verdict::Done) => ExitCode::SUCCESS,
        Ok(Verdict::Negative) => ExitCode::from(1),
        Err(error) => {
            if is_service && cli.json {
                tracing::error!("{error:#}");
            } else if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
                // A reader such as `head` may close the pipe early, and needs no telling.
                eprintln!("error: {error:#}");
            }
            ExitCode::from(2)
        }
    }
}
