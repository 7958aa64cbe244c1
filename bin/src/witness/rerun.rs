//! Showing some of a window's clips to a model again. Miners serve only validators, so the auditor
//! must have been given the weights.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use regnal_actors::worker::Viewing;
use regnal_audit::{Audit, Depth, Rerun};
use regnal_engine::video::package;
use regnal_events::{
    Arithmetic, DeviceKind, Digest, Rulebook,
    audit::Finding,
    codec,
    witness::{Answer, Batch, Rules, Witness, window_seal},
};
use regnal_storage::{Files, History, durable::Access, export::Folder, replay::walk};

use super::{
    annals::{Annals, Evaluation},
    eval::{Projector, text_of},
};
use crate::auditing::{fetch::ChoiceArgs, rerun::detectable};

pub fn check(audit: &mut Audit, choice: &ChoiceArgs, mut projector: Projector, samples: u64) -> Result<()> {
    let Some(store) = choice.folder() else {
        audit.report.not_checked.push("any answer, since the weights are private: pass --store with a folder of models, each under its manifest's id".into());
        return Ok(());
    };
    let (mut annals, seed) = (Annals::default(), choice.seed());
    let reigns = walk::<Witness>(audit.history.source(), |index, state, event| _ = annals.see(index, state, event))?
        .rulebook()
        .reigns();
    let (mut rng, mut done) = (Rng::with_seed(seed), 0);
    let is_crowned = |run: &Evaluation| reigns.iter().any(|reign| reign.hotkey == run.miner.hotkey);
    let (candidates, wanted) =
        choice.order(annals.evaluations.iter().collect(), |run| run.event, |run| (false, is_crowned(run)), &mut rng)?;
    for run in candidates {
        if done == wanted {
            break;
        }
        match model_in(store, run)
            .and_then(|model| compare(&audit.history, &annals, run, &model, &mut projector, &mut rng, samples))
        {
            Err(error) => audit.report.not_checked.push(format!("the answers behind event {}: {error:#}", run.event)),
            Ok((rerun, is_exact)) if rerun.mismatches > 0 && !is_exact => audit.report.not_checked.push(format!(
                "the answers behind event {}: {} of {} differ, which other hardware or a GPU's rounding can cause",
                run.event, rerun.mismatches, rerun.samples
            )),
            Ok((rerun, _)) => {
                let problem =
                    format!("{} of {} answers of {} cannot be reproduced", rerun.mismatches, rerun.samples, rerun.run);
                audit
                    .report
                    .findings
                    .extend((rerun.mismatches > 0).then(|| Finding::at(run.event, run.block, problem)));
                audit.report.reruns.push(Rerun { seed, ..rerun });
                audit.report.reach(Depth::Observations);
                done += 1;
            }
        }
    }
    Ok(())
}

fn model_in(store: &Path, run: &Evaluation) -> Result<PathBuf> {
    let dir = store.join(run.miner.submission.manifest.to_string());
    ensure!(dir.is_dir(), "there is no {}", dir.display());
    ensure!(
        package::manifest_of(&dir)?.0.id() == run.miner.submission.manifest,
        "{} holds another model",
        dir.display()
    );
    Ok(dir)
}

/// With whether the same text had to come again.
fn compare(
    history: &History,
    annals: &Annals,
    run: &Evaluation,
    model: &Path,
    projector: &mut Projector,
    rng: &mut Rng,
    samples: u64,
) -> Result<(Rerun, bool)> {
    let (first, profile) =
        run.videos.first().map(|video| &video.job).zip(run.profile.as_ref()).context("it has no runs")?;
    let read = |digest: &Digest| {
        history
            .evidence(&annals.inventory, &window_seal(run.record.window), digest)?
            .context("its window has not closed")
    };
    let (batch, scratch) = (codec::decode::<Batch>(&read(&first.batch)?)?, tempfile::tempdir()?);
    let (clips, mut rules) = (Files::new(scratch.path().into(), Access::Owner), Rules::clone(&first.terms.rules));
    // This machine may be the slower one.
    (rules.score.deadline_seconds, rules.score.deadline_factor, rules.run.load_seconds.0) =
        (86_400.0, 86_400.0, 86_400);
    if profile.precision == "fp32" {
        rules.run.precision = Arithmetic::Fp32;
    }
    let answers = run.videos.iter().flat_map(|video| &video.job.answers);
    let mut chosen = Vec::from_iter(batch.clips().zip(answers).filter_map(|(clip, answer)| Some((clip, (*answer)?))));
    let (available, mut mismatches, mut is_exact) = (chosen.len() as u64, 0, profile.hardware.kind == DeviceKind::Cpu);
    ensure!(available > 0, "it gave no answer");
    rng.shuffle(&mut chosen);
    chosen.truncate(samples as usize);
    for (clip, recorded) in &chosen {
        ensure!(history.copy_published(Folder::Samples, &clip.sha256, &clips)?, "its clips are not published");
        let (again, recorded) =
            (projector.watch(&Viewing::of(model, &rules, &clips, clip))?, codec::decode::<Answer>(&read(recorded)?)?);
        is_exact &= again.profile == *profile && regnal_engine::ffmpeg::version()? == batch.ffmpeg;
        mismatches += u64::from(!text_of(again.outputs)?.is_ok_and(|(text, _)| text == recorded.text));
    }
    let (samples, run_name) = (chosen.len() as u64, format!("{} in window {}", run.miner.model(), run.record.window));
    let (largest_difference, detectable_share) =
        (f64::from(mismatches > 0), detectable(samples, available) as f64 / available as f64);
    let total = (run.videos.len() * rules.clips.per_video) as u64;
    Ok((
        Rerun {
            event: run.event,
            run: run_name,
            seed: 0,
            samples,
            available,
            total,
            mismatches,
            largest_difference,
            tolerance: 0.0,
            detectable_share,
        },
        is_exact,
    ))
}
