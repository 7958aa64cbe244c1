//! The commands that only REAX has, and its side of those that every rulebook has.

pub mod annals;
mod approve;
#[cfg(feature = "node")]
mod copies;
#[cfg(feature = "node")]
pub mod engine;
#[cfg(feature = "node")]
pub mod eval;
mod feedback;
pub mod generate;
#[cfg(feature = "node")]
pub mod pack;
mod panel;
pub mod panels;
#[cfg(feature = "node")]
pub mod rerun;
pub mod scoring;
#[cfg(feature = "node")]
mod serve;
mod slots;

use anyhow::Result;

use crate::output::{Output, Verdict};

#[derive(clap::Subcommand)]
pub enum Command {
    Items(generate::Generate),
    Panel(panel::Panel),
    Key(approve::Key),
    Approve(approve::Approve),
    #[cfg(feature = "node")]
    Copies(copies::Copies),
    Feedback(feedback::Feedback),
    Slots(slots::Slots),
    #[cfg(feature = "node")]
    Serve(serve::Serve),
    /// Check, measure, submit and serve an image of the engine track
    #[cfg(feature = "node")]
    #[command(subcommand)]
    Engine(engine::Command),
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            Self::Items(generate) => generate.run(output),
            Self::Panel(panel) => panel.run(output),
            Self::Key(key) => key.run(output),
            Self::Approve(approve) => approve.run(output),
            #[cfg(feature = "node")]
            Self::Copies(copies) => copies.run(output),
            Self::Feedback(feedback) => feedback.run(output),
            Self::Slots(slots) => slots.run(output),
            #[cfg(feature = "node")]
            Self::Serve(serve) => serve.run(output),
            #[cfg(feature = "node")]
            Self::Engine(command) => command.run(output),
        }
    }
}

/// Reads `NAME=VALUE`.
#[cfg(feature = "node")]
pub fn named<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("write a name, then =, then its value")?;
    Ok((name.trim().to_lowercase(), value.trim().parse().map_err(|error: T::Err| error.to_string())?))
}

#[cfg(feature = "node")]
fn sandbox() -> Result<regnal_actors::worker::Sandbox> {
    Ok(regnal_actors::validator::sandbox(&Default::default(), std::env::current_exe()?))
}
