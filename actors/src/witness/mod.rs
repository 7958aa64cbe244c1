//! The jobs of Witness.

mod batch;
mod cast;
mod cues;
mod fetching;
mod judge;
mod services;
mod sources;
pub mod transport;

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use regnal_config::{EvaluatorFile, Scenario};
use regnal_engine::{Fault, ffmpeg};
use regnal_events::{
    Digest, codec,
    evidence::Seal,
    witness::{self, Batch, Fact, Failure, Fetch, Freeze, Grade, Outcome, Replies, Rules, Run, Witness, mean_of},
};
use regnal_storage::{DataDir, Files, hash_of};

pub use self::{batch::Studio, judge::Judge};
use crate::{
    Cast, Competition, Directive, Secret, Surroundings, View,
    competition::{read_evidence, tidy},
    worker::{Answer, Order, Outputs, Viewing},
};

impl Competition for Witness {
    const NEEDS_SUITE: bool = false;
    const IS_TIMED: bool = true;

    fn fetch(surroundings: &Surroundings, latest: &dyn Fn() -> View<Self>, job: &Fetch) -> Result<Fact> {
        Ok(Fact::Fetched { hotkey: job.miner.hotkey, package: fetching::fetch(surroundings, latest, job)? })
    }

    fn freeze(surroundings: &Surroundings, job: &Freeze) -> Result<Fact> {
        match job {
            Freeze::Prepare(job) => batch::prepare(surroundings, job),
            Freeze::Grade(job) => grade(surroundings, job),
        }
    }

    fn order(Surroundings { data, .. }: &Surroundings, Run { terms, miner, batch, clip }: &Run) -> Result<Order> {
        let batch: Batch = read_evidence(data, batch)?;
        let clip = batch.clips().nth(*clip).context("the window has no such clip")?;
        Ok(Order::Watch(Viewing::of(&data.repo_files(&miner.challenge), &terms.rules, &data.clips(terms.window), clip)))
    }

    fn measure(
        Surroundings { data, secret, .. }: &Surroundings,
        job: &Run,
        Answer { profile, outputs, .. }: Answer,
    ) -> Result<Fact> {
        let (hotkey, clip) = (job.miner.hotkey, job.clip);
        let failure = |fault| match fault {
            Fault::Broken(reason) => Ok(Failure::Broken(tidy(&reason))),
            Fault::OutOfMemory => Ok(Failure::OutOfMemory),
            Fault::OutOfTime => Ok(Failure::OutOfTime),
            ours => Err(ours),
        };
        let outcome = match outputs {
            Ok(Outputs::Text { text, elapsed }) => {
                let salt = secret.derive(&format!("answer/{}/{hotkey}/{clip}", job.terms.window));
                let answer = witness::Answer { salt, text, elapsed_ms: elapsed.as_millis() as u64 };
                Outcome::Answered(data.evidence().put(codec::encode(&answer).as_slice())?)
            }
            Ok(Outputs::Unloadable(fault)) => Outcome::Unloadable(failure(fault)?),
            Ok(_) => bail!("the worker gave outputs of another kind"),
            Err(fault) => Outcome::Failed(failure(fault)?),
        };
        Ok(Fact::Ran { hotkey, clip, profile, outcome })
    }

    fn read_samples(
        data: &DataDir,
        fact: &Fact,
        seal: &Seal,
        visit: &mut dyn FnMut(&Digest, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (Fact::Prepared { batch, .. }, Some(window)) = (fact, witness::window_of_seal(seal)) else { return Ok(()) };
        for clip in read_evidence::<Batch>(data, batch)?.clips() {
            visit(
                &clip.sha256,
                &data
                    .clips(window)
                    .get(&clip.sha256)?
                    .with_context(|| format!("the clips of window {window} are gone"))?,
            )?;
        }
        Ok(())
    }

    fn check_samples(&self, data: &DataDir) -> Result<()> {
        let Some(catalogue) = self.catalogue() else { return Ok(()) };
        inspect(&data.suite(&catalogue.digest)?).map(drop)
    }

    fn direct(_: &DataDir, _: &Secret, _: &Rules, directive: &Directive) -> Result<witness::Order> {
        match directive {
            Directive::Open { suite } => inspect(suite).map(witness::Order::Evaluate),
            Directive::Withdraw { .. } => Ok(witness::Order::Follow),
            _ => bail!("under Witness the crown follows from the chain alone, so one operator cannot order that"),
        }
    }

    fn prepare(data: &DataDir, directive: &Directive, order: &witness::Order) -> Result<()> {
        let (Directive::Open { suite }, witness::Order::Evaluate(catalogue)) = (directive, order) else {
            return Ok(());
        };
        Ok(data.note_suite(&catalogue.digest, suite)?)
    }

    fn cast(scenario: &Scenario, host: &Path) -> Result<Cast> {
        cast::of(scenario, host)
    }
}

/// All that can be checked of an evaluator's file without spending anything.
fn inspect(path: &Path) -> Result<witness::Catalogue> {
    let file = EvaluatorFile::read(path)?;
    [&file.judge, &file.speech, &file.sound]
        .into_iter()
        .flatten()
        .try_for_each(|service| crate::paid::key(service).map(drop))?;
    ffmpeg::version()?;
    Ok(file.catalogue()?.summary)
}

fn evaluator(data: &DataDir, catalogue: witness::Catalogue) -> Result<EvaluatorFile> {
    let file = EvaluatorFile::read(&data.suite(&catalogue.digest)?)
        .context("if the evaluator's file has moved, run `regnal order open --moved FILE`")?;
    ensure!(
        (file.backend == regnal_config::Backend::Offline) == catalogue.is_offline,
        "the backend has changed; record that with `regnal order open FILE`"
    );
    Ok(file)
}

fn grade(Surroundings { data, secret, .. }: &Surroundings, job: &Grade) -> Result<Fact> {
    let Grade { terms, hotkey, video, .. } = job;
    let (file, clips) = (evaluator(data, terms.catalogue)?, data.clips(terms.window));
    let (judge, mut replies) = (Judge::new(&file, &terms.rules, &clips, data.root()), Vec::new());
    let answers = job
        .answers
        .iter()
        .map(|answer| answer.map(|digest| read_evidence(data, &digest)).transpose())
        .collect::<Result<Vec<_>>>()?;
    let assessments = job.assess(&read_evidence(data, &job.batch)?, &answers, &mut |clip, question| {
        judge.answer(clip, question).inspect(|reply| replies.push(reply.clone()))
    })?;
    let replies = Replies { salt: secret.derive(&format!("replies/{}/{hotkey}/{video}", terms.window)), replies };
    let replies = data.evidence().put(codec::encode(&replies).as_slice())?;
    Ok(Fact::Graded { hotkey: *hotkey, video: *video, replies, marks: mean_of(&assessments) })
}

pub(crate) fn reel(rules: &Rules, clips: &Files, sha256: &Digest, frames: u32) -> regnal_engine::video::Reel {
    regnal_engine::video::Reel { path: clips.path(sha256), frames, size: rules.clips.size() }
}

fn has_hash(path: &Path, sha256: &Digest) -> Result<bool> {
    Ok(hash_of(fs::File::open(path)?).with_context(|| format!("cannot read {}", path.display()))? == *sha256)
}
