//! The node's handle on a child process.

use std::{
    io::BufReader,
    os::unix::process::CommandExt,
    path::Path,
    process::{self, ChildStdin, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use regnal_engine::{DeviceId, Progress};
use regnal_storage::DataDir;

use super::protocol::{Answer, Order, Reply, receive, send};

/// A child reports after every chunk, so this much silence means that it hangs.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// All else in the node's environment, where secrets may be, is kept from the child.
const INHERITED: [&str; 5] = ["CUDA_", "NVIDIA_", "LD_LIBRARY_PATH", "TMPDIR", "RAYON_NUM_THREADS"];

pub struct Child {
    process: process::Child,
    orders: ChildStdin,
    replies: Receiver<Reply>,
}

impl Child {
    pub fn spawn(program: &Path, device: DeviceId, data: &DataDir) -> Result<Self> {
        let inherited = std::env::vars_os()
            .filter(|(name, _)| INHERITED.iter().any(|start| name.to_string_lossy().starts_with(start)));
        let mut process = Command::new(program)
            .args(["worker-process", "--device", &device.to_string(), "--"])
            .arg(data.root())
            // A Ctrl-C that reached the child first would be logged as a failed run.
            .process_group(0)
            .env_clear()
            .envs(inherited)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let (orders, output) = process.stdin.take().zip(process.stdout.take()).context("the child has no pipes")?;
        let (sender, replies) = bounded(16);
        let mut output = BufReader::new(output);
        thread::spawn(move || while receive(&mut output).is_ok_and(|reply| sender.send(reply).is_ok()) {});
        Ok(Self { process, orders, replies })
    }

    pub fn run(&mut self, orders: &[Order], progress: impl Fn(Progress)) -> Result<Vec<Result<Answer, String>>> {
        send(&mut self.orders, &orders).context("its process has ended")?;
        let mut answers = Vec::new();
        while answers.len() < orders.len() {
            match self.replies.recv_timeout(PATIENCE) {
                Ok(Reply::Progress(step)) => progress(step),
                Ok(Reply::Done(answer)) => answers.push(answer),
                Err(RecvTimeoutError::Timeout) => bail!("its process was silent for {} s", PATIENCE.as_secs()),
                Err(RecvTimeoutError::Disconnected) => {
                    _ = self.process.kill();
                    bail!("its process ended with {}", self.process.wait()?);
                }
            }
        }
        Ok(answers)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
