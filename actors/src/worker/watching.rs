//! The duty of watching clips: the node's side, which keeps the clock, and the child's.

use std::{
    io::stdin,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use regnal_engine::{
    DeviceId, Fault,
    language::TextEngine,
    video::{Footage, Omni, Reel},
};
use regnal_events::{
    Digest, Profile,
    witness::{Clip, Rules, Running},
};
use regnal_storage::{Files, hash_of};
use serde::{Deserialize, Serialize};

use super::{
    Answer, Outputs, Sandbox,
    child::Child,
    protocol::{Duty, Reply, receive},
};

/// Enough to reach every kernel.
const WARM_UP_TOKENS: usize = 8;
/// A warm-up may compile kernels, so it gets this long beside the clip's own time.
const WARM_UP: Duration = Duration::from_secs(300);

/// One model on one clip.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Viewing {
    pub(crate) model: PathBuf,
    rules: Running,
    pub(crate) reel: Reel,
    pub(crate) sha256: Digest,
    prompt: String,
    deadline: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Showing {
    footage: Footage,
    prompt: String,
    new_tokens: usize,
}

/// A child that keeps its model loaded from one clip to the next.
#[derive(Default)]
pub struct Screening(Option<(PathBuf, Running, Profile, Child)>);

impl Viewing {
    pub fn of(model: &Path, rules: &Rules, clips: &Files, clip: &Clip) -> Self {
        Self {
            model: model.into(),
            rules: rules.run.clone(),
            reel: crate::witness::reel(rules, clips, &clip.sha256, clip.frames),
            sha256: clip.sha256,
            prompt: rules.prompts.for_clip(clip.cut.duration()),
            deadline: Duration::from_secs_f64(rules.score.deadline(clip.cut.duration())),
        }
    }

    /// The clock runs from opening the clip to decoded text.
    fn show(&self, child: &mut Child, new_tokens: usize, limit: Duration) -> Result<Result<Outputs, Fault>> {
        let began = Instant::now();
        child.give(&Showing { footage: self.reel.sample(self.rules.fps)?, prompt: self.prompt.clone(), new_tokens });
        ensure!(began.elapsed() < limit, "this machine took all of a clip's time to decode it");
        Ok(match child.reply_by(began + limit)? {
            Some(Reply::Said(text)) => text.map(|text| Outputs::Text { text, elapsed: began.elapsed() }),
            Some(_) => bail!("its process gave another answer"),
            None => Err(Fault::OutOfTime),
        })
    }
}

impl Screening {
    /// `cache` is for compiled kernels.
    pub fn watch(&mut self, sandbox: &Sandbox, device: DeviceId, cache: &Path, viewing: &Viewing) -> Result<Answer> {
        let Viewing { model, rules, reel, deadline, .. } = viewing;
        let is_intact = std::fs::File::open(&reel.path).and_then(hash_of).is_ok_and(|hash| hash == viewing.sha256);
        ensure!(is_intact, "the clip {} is missing or damaged", reel.path.display());
        let (profile, mut child) =
            match self.0.take().filter(|(its_model, its_rules, ..)| (its_model, its_rules) == (model, rules)) {
                Some((.., profile, child)) => (profile, child),
                None => {
                    let duty = Duty::Watch {
                        device: device.to_string(),
                        cache: cache.into(),
                        model: model.clone(),
                        rules: rules.clone(),
                    };
                    let mut child = sandbox.spawn(duty)?;
                    let Reply::Opened(profile) = child.reply(Instant::now() + WARM_UP)? else {
                        bail!("its process gave another answer")
                    };
                    let profile = profile?;
                    let failure = match child.reply_by(Instant::now() + Duration::from_secs(rules.load_seconds.0))? {
                        Some(Reply::Loaded(Ok(()))) => {
                            viewing.show(&mut child, WARM_UP_TOKENS, WARM_UP + *deadline)?.err().map(Err)
                        }
                        Some(Reply::Loaded(Err(fault))) => Some(Ok(Outputs::Unloadable(fault))),
                        Some(_) => bail!("its process gave another answer"),
                        None => Some(Ok(Outputs::Unloadable(Fault::OutOfTime))),
                    };
                    if let Some(outputs) = failure {
                        return Ok(Answer::new(profile, outputs));
                    }
                    (profile, child)
                }
            };
        let outputs = viewing.show(&mut child, rules.new_tokens, *deadline)?;
        self.0 = outputs.is_ok().then(|| (model.clone(), rules.clone(), profile.clone(), child));
        Ok(Answer::new(profile, outputs))
    }
}

pub(super) fn serve(device: DeviceId, cache: &Path, model: &Path, rules: &Running, reply: fn(&Reply)) {
    let engine = TextEngine::open(device, cache);
    reply(&Reply::Opened(engine.as_ref().map(|engine| engine.profile(rules.precision)).map_err(Clone::clone)));
    let Ok(engine) = engine else { return };
    let watcher = Omni::open(model).and_then(|model| model.load(&engine, rules));
    reply(&Reply::Loaded(watcher.as_ref().map(drop).map_err(Clone::clone)));
    while let (Ok(watcher), Ok(Showing { footage, prompt, new_tokens })) = (&watcher, receive(stdin().lock())) {
        reply(&Reply::Said(watcher.answer(footage, &prompt, new_tokens)));
    }
}
