//! Models on a window's worth of clips, as an evaluator runs them.

use std::{
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use regnal_actors::{
    witness::{Judge, Studio},
    worker::{self, Bounds, Outputs, Sandbox, Screening, Viewing},
};
use regnal_config::EvaluatorFile;
use regnal_engine::{DeviceId, Fault, package::label};
use regnal_events::{
    Digest,
    witness::{Answer, Rules, mean_of},
};
use regnal_storage::{Files, durable::Access};
use serde_json::json;

use crate::{
    output::{Output, Verdict},
    running::{EngineArgs, reject},
};

/// Shows clips to models, in a confined child as a validator does.
pub struct Projector {
    sandbox: Sandbox,
    screening: Screening,
    device: DeviceId,
    cache: PathBuf,
}

impl Projector {
    pub fn new(engine: &EngineArgs) -> Result<Self> {
        let sandbox = Sandbox::new(env::current_exe()?, Bounds::usual());
        Ok(Self { sandbox, screening: Screening::default(), device: engine.device()?, cache: engine.cache()? })
    }

    pub fn watch(&mut self, viewing: &Viewing) -> Result<worker::Answer> {
        self.screening.watch(&self.sandbox, self.device, &self.cache, viewing)
    }
}

/// The inner error is the model's.
pub fn text_of(outputs: Result<Outputs, Fault>) -> Result<Result<(String, Duration), Fault>> {
    match outputs {
        Ok(Outputs::Text { text, elapsed }) => Ok(Ok((text, elapsed))),
        Ok(Outputs::Unloadable(fault)) | Err(fault) if matches!(fault, Fault::Host(_) | Fault::Unsupported(_)) => {
            Err(fault.into())
        }
        Ok(Outputs::Unloadable(fault)) | Err(fault) => Ok(Err(fault)),
        Ok(_) => bail!("the worker gave outputs of another kind"),
    }
}

pub fn run(
    suite: &Path,
    models: &[PathBuf],
    rules: &Rules,
    seed: u64,
    engine: &EngineArgs,
    output: Output,
) -> Result<Verdict> {
    let (file, mut projector, mut verdict) = (EvaluatorFile::read(suite)?, Projector::new(engine)?, Verdict::Done);
    if let Some(model) = models.iter().find(|model| !model.is_dir()) {
        bail!("{} is not a folder; give the one that holds config.json", model.display());
    }
    let (catalogue, home, scratch) = (file.catalogue()?, projector.cache.join("witness"), tempfile::tempdir()?);
    let clips = Files::new(scratch.path().into(), Access::Owner);
    let judge = Judge::new(&file, rules, &clips, &home);
    let studio = Studio { file: &file, rules, sandbox: &projector.sandbox, clips: &clips, judge: &judge };
    let (batch, _) = studio.batch(&catalogue, Digest::of(seed.to_le_bytes()), &BTreeSet::new())?;
    let references = if catalogue.summary.is_offline {
        "generated facts, so scores are not comparable with mainnet's"
    } else {
        "model-labelled references"
    };
    eprintln!(
        "{} clips of {} videos, with {references}. The control has a quality of {:.4}",
        rules.clips.count(),
        batch.videos.len(),
        batch.control(rules)?
    );

    let mut rows = Vec::new();
    'models: for model in models {
        let (bar, mut assessments, mut profile) = (ProgressBar::new(rules.clips.count() as u64), Vec::new(), None);
        for clip in bar.wrap_iter(batch.clips()) {
            let answer = projector.watch(&Viewing::of(model, rules, &clips, clip))?;
            if let Ok(Outputs::Unloadable(fault)) = answer.outputs {
                verdict = reject(&label(model), fault, output)?;
                continue 'models;
            }
            profile = Some(answer.profile);
            let said = text_of(answer.outputs)?.ok().map(|(text, elapsed)| Answer {
                salt: Digest::default(),
                text,
                elapsed_ms: elapsed.as_millis() as u64,
            });
            assessments.push(clip.assess(rules, said.as_ref(), &mut |clip, question| judge.answer(clip, question))?);
        }
        bar.finish_and_clear();
        let (marks, flaws) =
            (mean_of(&assessments), Vec::from_iter(assessments.iter().filter_map(|clip| clip.flaw.as_ref())));
        let mean = |of: fn(&regnal_events::witness::Assessment) -> f64| {
            assessments.iter().map(of).sum::<f64>() / assessments.len() as f64
        };
        let (precision, recall) = (mean(|clip| clip.detail.precision), mean(|clip| clip.detail.recall));
        let slowest = assessments.iter().filter_map(|clip| clip.elapsed_s).fold(0.0, f64::max);
        output.record(&json!({"model": label(model), "quality": marks.quality, "reward": marks.reward, "precision": precision, "recall": recall, "profile": profile, "clips": assessments}))?;
        let unscored = flaws.first().map_or("none".into(), |first| format!("{}: {first:.80}", flaws.len()));
        let figures = [marks.reward, marks.quality, precision, recall].map(|value| format!("{value:.4}"));
        rows.push([label(model)].into_iter().chain(figures).chain([format!("{slowest:.2} s"), unscored]).collect());
    }
    output
        .table(&["Model", "Reward", "Quality", "Precision", "Recall", "Slowest", "Clips that score 0 unread"], rows)
        .map(|()| verdict)
}
