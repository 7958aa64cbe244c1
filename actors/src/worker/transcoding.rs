//! Children that run ffmpeg and the other codecs in C, and that read C2PA manifests.
//!
//! A worker may start no program, so it starts these before it confines itself. They have no thread
//! on our side, which would escape that confinement.

use std::{
    io::{stdin, stdout},
    process::{self, ChildStdin, ChildStdout},
    thread::{self, available_parallelism},
};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, unbounded};
use regnal_engine::{
    Fault,
    media::{Errand, Here, Transcoder},
};
use regnal_events::codec;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{
    Bounds, Sandbox,
    child::PATIENCE,
    confinement::enter_ffmpeg_cell,
    protocol::{Duty, Setup, receive, receive_bytes, send, send_bytes},
};
use crate::generators::credentials::{self, Provenance};

/// One for each core, each started when it is first needed.
pub struct Transcoders {
    sandbox: Sandbox,
    idle: (Sender<Option<Helper>>, Receiver<Option<Helper>>),
}

#[derive(Serialize, Deserialize)]
enum Chore {
    Errand(Errand),
    Provenance(String),
}

struct Helper {
    process: process::Child,
    errands: ChildStdin,
    results: ChildStdout,
    _scratch: TempDir,
}

impl Sandbox {
    pub fn transcoders(&self) -> Transcoders {
        let idle = unbounded();
        (0..available_parallelism().map_or(1, usize::from)).for_each(|_| _ = idle.0.send(None));
        Transcoders { sandbox: Self::new(self.program.clone(), self.bounds), idle }
    }
}

impl Transcoders {
    /// For a child that is about to confine itself.
    pub(super) fn of_child(bounds: Bounds, are_needed: bool) -> Result<Self> {
        let own = Sandbox::new(std::env::current_exe()?, bounds).transcoders();
        for _ in Vec::from_iter(own.idle.1.try_iter()) {
            _ = own.idle.0.send(are_needed.then(|| own.start()).transpose()?);
        }
        Ok(own)
    }

    fn start(&self) -> Result<Helper> {
        let (process, mut errands, results, scratch) = self.sandbox.start()?;
        send(&mut errands, &Setup { duty: Duty::Transcode, bounds: self.sandbox.bounds })?;
        Ok(Helper { process, errands, results, _scratch: scratch })
    }
}

impl Helper {
    fn ask(&mut self, errand: &Chore, sample: &[u8]) -> Result<Result<Vec<Vec<u8>>, Fault>> {
        send(&mut self.errands, errand).and_then(|()| send_bytes(&mut self.errands, sample))?;
        Ok(match receive::<Result<usize, Fault>>(&mut self.results)? {
            Ok(count) => Ok((0..count).map(|_| receive_bytes(&mut self.results)).collect::<Result<_>>()?),
            Err(fault) => Err(fault),
        })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if self.process.kill().is_ok() {
            _ = self.process.wait();
        }
    }
}

impl Transcoder for Transcoders {
    fn transcode(&self, errand: &Errand, sample: &[u8]) -> Result<Vec<Vec<u8>>, Fault> {
        self.ask(&Chore::Errand(errand.clone()), sample)
    }
}

impl Transcoders {
    /// `anchors` are PEM.
    pub fn provenance(&self, media: &[u8], anchors: &str) -> Result<Provenance> {
        Ok(codec::decode(&self.ask(&Chore::Provenance(anchors.into()), media)?.concat())?)
    }

    fn ask(&self, errand: &Chore, sample: &[u8]) -> Result<Vec<Vec<u8>>, Fault> {
        let helper = self.idle.1.recv().expect("the sender is beside it").map_or_else(|| self.start(), Ok);
        let asked =
            helper.and_then(|mut helper| Ok((helper.ask(errand, sample).context("its process has ended")?, helper)));
        let (result, helper) = match asked {
            Ok((result, helper)) => (result, Some(helper)),
            Err(error) => (Err(Fault::Host(format!("a sample cannot be transcoded: {error:#}"))), None),
        };
        _ = self.idle.0.send(helper);
        result
    }
}

/// The child's side.
pub(super) fn serve(bounds: Bounds) -> Result<()> {
    enter_ffmpeg_cell(bounds)?;
    while let Ok(chore) = receive::<Chore>(stdin().lock()) {
        let sample = receive_bytes(stdin().lock())?;
        // Nothing on the other side watches for a helper that hangs.
        let (_working, done) = unbounded::<()>();
        thread::spawn(move || {
            done.recv_timeout(PATIENCE).is_err_and(|ended| ended.is_timeout()).then(|| process::exit(2))
        });
        let result = match chore {
            Chore::Errand(errand) => Here.transcode(&errand, &sample),
            Chore::Provenance(anchors) => Ok(vec![codec::encode(&credentials::read(&sample, &anchors))]),
        };
        send(stdout().lock(), &result.as_ref().map(Vec::len))?;
        result.iter().flatten().try_for_each(|bytes| send_bytes(stdout().lock(), bytes))?;
    }
    Ok(())
}
