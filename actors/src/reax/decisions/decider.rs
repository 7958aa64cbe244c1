//! Our own engine as a server of decisions: one model, kept loaded in a confined child.

use std::{fs::File, path::PathBuf, thread};

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::{Sender, bounded};
use regnal_engine::{DeviceId, Fault};
use regnal_events::{
    reax::{Limits, Question, Running, evaluation::prompt::probabilities},
    witness::canonical,
};
use regnal_storage::hash_of;
use serde_json::json;
use tokio::sync::oneshot;

use super::Decision;
use crate::worker::{Oracle, Sandbox};

/// Requests that may wait. More are turned away.
const BACKLOG: usize = 1024;
/// The requests that are waiting run together, up to about this many decisions.
const BATCH: usize = 128;

/// What miners' answers are compared with.
pub trait Reference: Send + Sync {
    /// Each decision's probabilities.
    fn decide(&self, decisions: &[Decision]) -> Result<Vec<Vec<f64>>>;
}

/// A model, and how it is read.
#[derive(Clone)]
pub struct Pinned {
    pub model: PathBuf,
    pub temperature: f64,
    pub running: Running,
    pub device: DeviceId,
    /// For kernels.
    pub cache: PathBuf,
}

pub struct Decider(Sender<Batch>);

struct Batch {
    questions: Vec<(String, Question)>,
    reply: oneshot::Sender<Result<Vec<Vec<f64>>>>,
}

impl Pinned {
    /// The first 16 hex digits of the hash of a manifest that pins the weights, the prompt and the temperature.
    pub fn manifest(&self, pool: &str, sandbox: &Sandbox) -> Result<String> {
        let examined = sandbox.examine(&self.model, &Limits::NONE)?.map_err(Fault::from);
        let (hashes, _) = examined.with_context(|| format!("{} cannot be served", self.model.display()))?;
        let hash = |name: &str| anyhow::Ok(hash_of(File::open(self.model.join(name))?)?);
        let files = json!({"config.json": hash("config.json")?, "tokenizer.json": hash("tokenizer.json")?});
        let manifest = json!({
            "schema": "reax-s1-manifest/1", "model": pool, "weights": {"files": files, "tensors": hashes.named},
            "readout": {"prompt": "reax-decide-prompt/1", "temperature": self.temperature},
        });
        Ok(format!("{:.16}", canonical::hash(&manifest)))
    }
}

impl Decider {
    /// Returns once the model is loaded.
    pub fn start(pinned: Pinned, sandbox: &Sandbox) -> Result<Self> {
        let ((sender, waiting), (loaded, outcome), sandbox) = (bounded::<Batch>(BACKLOG), bounded(1), sandbox.clone());
        let shown = pinned.model.display().to_string();
        // A child ends with the thread that made it, so that thread is its own.
        thread::spawn(move || {
            let load = || sandbox.oracle(pinned.device, &pinned.cache, &pinned.model, &pinned.running);
            let mut oracle = None;
            _ = loaded.send(load().map(|first| oracle = Some(first)));
            while let Ok(first) = waiting.recv() {
                let (mut size, mut batches) = (0, Vec::new());
                for batch in [first].into_iter().chain(waiting.try_iter()).filter(|batch| !batch.reply.is_closed()) {
                    size += batch.questions.len();
                    batches.push(batch);
                    if size >= BATCH {
                        break;
                    }
                }
                oracle = answer(oracle.take().map_or_else(load, Ok), batches, pinned.temperature);
            }
        });
        outcome.recv()?.with_context(|| format!("{shown} cannot be served"))?;
        Ok(Self(sender))
    }

    fn queue(&self, decisions: &[Decision]) -> Result<oneshot::Receiver<Result<Vec<Vec<f64>>>>> {
        ensure!(decisions.iter().all(|decision| decision.image.is_none()), "this engine reads text only");
        let (questions, (reply, answers)) =
            (decisions.iter().map(Decision::shown).collect::<Result<_>>()?, oneshot::channel());
        self.0.try_send(Batch { questions, reply }).map_err(|_| anyhow!("too many requests are waiting"))?;
        Ok(answers)
    }

    pub async fn ask(&self, decisions: &[Decision]) -> Result<Vec<Vec<f64>>> {
        self.queue(decisions)?.await?
    }
}

/// Gives the child back, unless it has failed.
fn answer(oracle: Result<Oracle>, batches: Vec<Batch>, temperature: f64) -> Option<Oracle> {
    let questions: Vec<_> = batches.iter().flat_map(|batch| &batch.questions).collect();
    match oracle.and_then(|mut oracle| Ok((oracle.letters(&questions)?.into_iter(), oracle))) {
        Ok((mut letters, oracle)) => {
            for Batch { questions, reply } in batches {
                let own: Vec<_> = letters.by_ref().take(questions.len()).collect();
                let answers =
                    own.into_iter().map(|logits| Some(probabilities(logits?.into_iter().map(f64::from), temperature)));
                _ = reply.send(
                    answers
                        .collect::<Option<_>>()
                        .context("a prompt is longer than the model's context, or its logits are not finite"),
                );
            }
            Some(oracle)
        }
        Err(error) => {
            batches.into_iter().for_each(|batch| _ = batch.reply.send(Err(anyhow!("{error:#}"))));
            None
        }
    }
}

impl Reference for Decider {
    fn decide(&self, decisions: &[Decision]) -> Result<Vec<Vec<f64>>> {
        let answers = decisions.chunks(BATCH * 8).map(|part| self.queue(part)?.blocking_recv()?);
        Ok(answers.collect::<Result<Vec<_>>>()?.concat())
    }
}
