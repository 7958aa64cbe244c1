//! The node's handle on a child process.

use std::{
    io::BufReader,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, ChildStdin, ChildStdout, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use regnal_engine::{Fault, Progress};
use regnal_events::gas::{Lane, Limits};
use serde::Serialize;
use tempfile::TempDir;

use super::{
    Bounds, Confinement,
    protocol::{Answer, Duty, Reply, Setup, receive, send, send_bytes},
};

/// A child reports after every chunk, so this much silence means that it hangs.
pub(super) const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// Reading a large language model through, or one batch of it on a CPU, can take far longer.
const LONG_PATIENCE: Duration = Duration::from_secs(6 * 3600);
/// All else in the node's environment, where secrets may be, is kept from the child.
const INHERITED: [&str; 5] = ["PATH", "CUDA_", "NVIDIA_", "LD_LIBRARY_PATH", "RAYON_NUM_THREADS"];

/// Starts children.
#[derive(Clone)]
pub struct Sandbox {
    /// This program, which a child runs with `worker-process`.
    pub(super) program: PathBuf,
    pub(super) bounds: Bounds,
    /// What the latest child said.
    confinement: Arc<Mutex<Option<Confinement>>>,
}

pub(super) struct Child {
    process: process::Child,
    orders: ChildStdin,
    replies: Receiver<Reply>,
    confinement: Confinement,
    patience: Duration,
    /// The system's own temporary folder holds other people's files.
    _scratch: TempDir,
}

impl Bounds {
    /// Confined, with four fifths of this machine's memory.
    pub fn usual() -> Self {
        let memory = rustix::system::sysinfo();
        Self { memory_bytes: memory.totalram * u64::from(memory.mem_unit) / 5 * 4, is_confined: true }
    }
}

impl Sandbox {
    pub fn new(program: PathBuf, bounds: Bounds) -> Self {
        Self { program, bounds, confinement: Arc::default() }
    }

    /// `None` until a child has run.
    pub fn confinement(&self) -> Option<Confinement> {
        *self.confinement.lock().expect("a panic ends the process")
    }

    /// A package's name and lane. Only its own bytes can make this a [`Fault`] that is not ours.
    pub fn inspect(&self, path: &Path, label: &str, limits: &Limits) -> Result<Result<(String, Lane), Fault>> {
        match self.ask(Duty::Inspect { path: path.into(), label: label.into(), limits: limits.clone() })? {
            (_, Reply::Inspected(inspected)) => Ok(inspected),
            _ => bail!("its process gave another answer"),
        }
    }

    pub(super) fn ask(&self, duty: Duty) -> Result<(Confinement, Reply)> {
        let mut child = self.spawn(duty)?;
        Ok((child.confinement, child.reply(Instant::now() + child.patience)?))
    }

    /// A child that awaits its [`Setup`], with its input, its output and its temporary folder.
    pub(super) fn start(&self) -> Result<(process::Child, ChildStdin, ChildStdout, TempDir)> {
        let inherited = std::env::vars_os()
            .filter(|(name, _)| INHERITED.iter().any(|start| name.to_string_lossy().starts_with(start)));
        let scratch = tempfile::Builder::new()
            .prefix("regnal-")
            .tempdir()
            .context("cannot make a temporary folder; set TMPDIR")?;
        let mut process = Command::new(&self.program)
            .arg("worker-process")
            // A Ctrl-C that reached the child first would be logged as a failed run.
            .process_group(0)
            .env_clear()
            .envs(inherited)
            .env("TMPDIR", scratch.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", self.program.display()))?;
        let (orders, output) = process.stdin.take().zip(process.stdout.take()).context("the child has no pipes")?;
        Ok((process, orders, output, scratch))
    }

    pub(super) fn spawn(&self, duty: Duty) -> Result<Child> {
        let (process, orders, output, scratch) = self.start()?;
        let (sender, replies) = bounded(16);
        let mut output = BufReader::new(output);
        thread::spawn(move || while receive(&mut output).is_ok_and(|reply| sender.send(reply).is_ok()) {});

        let patience = if matches!(duty, Duty::Answer { .. } | Duty::Inquire(_)) { LONG_PATIENCE } else { PATIENCE };
        let mut child =
            Child { process, orders, replies, confinement: Confinement::default(), patience, _scratch: scratch };
        // If it has already ended, the reply says how.
        _ = send(&mut child.orders, &Setup { duty, bounds: self.bounds });
        let Reply::Confined(confinement) = child.reply(Instant::now() + PATIENCE)? else {
            bail!("its process did not confine itself")
        };
        let before = self.confinement.lock().expect("a panic ends the process").replace(confinement);
        if before.is_none() && !confinement.is_whole() {
            tracing::warn!("In the process that reads miners' files, {confinement}");
        }
        child.confinement = confinement;
        Ok(child)
    }
}

impl Child {
    pub fn once_loaded(mut self) -> Result<Self> {
        match self.reply(Instant::now() + PATIENCE)? {
            Reply::Loaded(loaded) => Ok(loaded.map(|()| self)?),
            _ => bail!("its process gave another answer"),
        }
    }

    pub fn give(&mut self, order: &impl Serialize) {
        // If it has already ended, the reply says how.
        _ = send(&mut self.orders, order);
    }

    pub fn give_bytes(&mut self, bytes: &[u8]) {
        _ = send_bytes(&mut self.orders, bytes);
    }

    /// One answer for each of these limits on time.
    pub fn answers(&mut self, limits: &[Duration], progress: impl Fn(Progress)) -> Result<Vec<Result<Answer, String>>> {
        // The child keeps the rules' own limits. This one, which leaves time for decoding, is for a
        // child that goes on reporting and never ends.
        let seconds = limits.iter().map(|limit| limit.as_secs().min(u32::MAX.into())).sum::<u64>();
        let (deadline, mut answers) = (Instant::now() + 2 * Duration::from_secs(seconds) + 4 * PATIENCE, Vec::new());
        while answers.len() < limits.len() {
            match self.reply(deadline)? {
                Reply::Progress(step) => progress(step),
                Reply::Done(answer) => answers.push(answer),
                _ => bail!("its process gave another answer"),
            }
        }
        Ok(answers)
    }

    pub fn reply(&mut self, deadline: Instant) -> Result<Reply> {
        let now = Instant::now();
        anyhow::ensure!(now < deadline, "its process ran past its deadline");
        self.reply_by(deadline.min(now + self.patience))?
            .with_context(|| format!("its process was silent for {} s", now.elapsed().as_secs()))
    }

    /// `None` if the deadline comes first.
    pub fn reply_by(&mut self, deadline: Instant) -> Result<Option<Reply>> {
        match self.replies.recv_deadline(deadline) {
            Ok(reply) => Ok(Some(reply)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                _ = self.process.kill();
                bail!("its process ended with {}", self.process.wait()?);
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
