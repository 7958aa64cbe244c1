//! A model's run: from items to the logits of each question's letters.

use std::{
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use rayon::prelude::*;
use regnal_events::{
    Arithmetic, Digest, Hardware, Profile, codec,
    reax::{
        Item, Letters, Question, Running,
        evaluation::{item::MAX_SERVED_OPTIONS, marks::questions},
    },
};
use regnal_models::{
    Precision,
    language::{Batch, Blueprint, TextDevice, TextModel, omni},
};

use super::Checkpoint;
use crate::{DeviceId, Fault, Progress, REVISION, Result, output_cache::OutputCache};

pub struct TextEngine {
    device: Box<dyn TextDevice>,
    hardware: Hardware,
    outputs: PathBuf,
}

/// A model that stays loaded.
pub struct Reader {
    checkpoint: Checkpoint,
    rules: Running,
    model: Loaded,
}

struct Loaded {
    model: Box<dyn TextModel>,
    lanes: usize,
    batch_tokens: usize,
    is_causal: bool,
}

/// How a run is made.
#[derive(Clone, Copy)]
pub struct Answering<'a> {
    pub rules: &'a Running,
    /// Stands for the weights and their settings. With it, the answer to a prompt is reused and kept.
    pub fingerprint: Option<Digest>,
    pub progress: &'a (dyn Fn(Progress) + Sync),
}

fn precision(arithmetic: Arithmetic) -> Precision {
    if arithmetic == Arithmetic::Bf16 { Precision::Bf16 } else { Precision::Fp32 }
}

impl TextEngine {
    pub fn open(device: DeviceId, cache: &Path) -> Result<Self> {
        let (device, hardware) = device.open_for_text(cache)?;
        Ok(Self { device, hardware, outputs: cache.join("outputs") })
    }

    pub fn profile(&self, arithmetic: Arithmetic) -> Profile {
        Profile {
            hardware: self.hardware.clone(),
            precision: self.device.arithmetic(precision(arithmetic)).into(),
            engine_revision: REVISION,
        }
    }

    pub(crate) fn load_thinker(
        &self,
        blueprint: &omni::Blueprint,
        arithmetic: Arithmetic,
    ) -> Result<Box<dyn omni::Generator>> {
        self.device.load_thinker(blueprint, precision(arithmetic))
    }

    /// The items have no more options than there are letters.
    pub fn answer(&self, checkpoint: &Checkpoint, items: &[Item], how: Answering) -> Result<Letters> {
        let asked: Vec<_> = questions(items).collect();
        let prompts = asked.par_iter().map(|(item, question)| checkpoint.vocabulary.prompt(&item.state, question));
        let logits = self.logits(&checkpoint.blueprint, &prompts.collect::<Result<Vec<_>>>()?, how)?;
        Ok(logits.into_iter().zip(asked).map(|(logits, (_, question))| letters_of(question, logits)).collect())
    }

    /// The head's logits for each prompt, or `None` for one that does not fit the context.
    pub fn logits(&self, blueprint: &Blueprint, prompts: &[Vec<u32>], how: Answering) -> Result<Letters> {
        let open = |fingerprint| {
            OutputCache::open(&self.outputs, &fingerprint, &self.profile(how.rules.precision), MAX_SERVED_OPTIONS)
        };
        let mut cache = how.fingerprint.map(open);
        let keys: Vec<_> =
            prompts.iter().map(|prompt| fits(prompt, how.rules).then(|| Digest::of(codec::encode(prompt)))).collect();
        let mut known = cache.as_mut().map(|cache| std::mem::take(&mut cache.outputs)).unwrap_or_default();
        let unknown = keys
            .iter()
            .zip(prompts)
            .filter_map(|(key, prompt)| Some((key.filter(|key| !known.contains_key(key))?, prompt.as_slice())));
        let (new_keys, new_prompts): (Vec<_>, Vec<_>) =
            unknown.collect::<std::collections::BTreeMap<_, _>>().into_iter().unzip();
        if !new_prompts.is_empty() {
            (how.progress)(Progress::Began(new_prompts.len()));
            let logits = self.load(blueprint, how.rules)?.compute(&new_prompts, how)?;
            known.extend(logits.into_iter().map(|(index, logits)| (new_keys[index], (logits, Duration::ZERO))));
        }
        let letters = keys.iter().map(|key| Some(known.get(key.as_ref()?)?.0.clone())).collect();
        if let Some(cache) = cache.as_mut().filter(|_| !new_prompts.is_empty()) {
            cache.outputs = known;
            cache.save();
        }
        Ok(letters)
    }

    /// Loads a model, to keep.
    pub fn reader(&self, checkpoint: Checkpoint, rules: &Running) -> Result<Reader> {
        Ok(Reader { model: self.load(&checkpoint.blueprint, rules)?, checkpoint, rules: rules.clone() })
    }

    fn load(&self, blueprint: &Blueprint, rules: &Running) -> Result<Loaded> {
        let model = self.device.load(blueprint, precision(rules.precision))?;
        Ok(Loaded {
            model,
            lanes: self.device.lanes(),
            batch_tokens: self.device.batch_tokens(),
            is_causal: blueprint.head.is_causal(),
        })
    }
}

fn fits(prompt: &[u32], rules: &Running) -> bool {
    (1..=rules.context_tokens).contains(&prompt.len())
}

fn letters_of(question: &Question, logits: Option<Vec<f32>>) -> Option<Vec<f32>> {
    Some(logits?.get(..question.options.len())?.to_vec()).filter(|logits| logits.iter().all(|logit| logit.is_finite()))
}

impl Reader {
    /// Each question comes with its state.
    pub fn letters(&self, questions: &[(String, Question)]) -> Result<Letters> {
        let prompts = questions.par_iter().map(|(state, question)| self.checkpoint.vocabulary.prompt(state, question));
        let (prompts, mut letters) = (prompts.collect::<Result<Vec<_>>>()?, vec![None; questions.len()]);
        let (places, fitting): (Vec<_>, Vec<_>) =
            prompts.iter().map(Vec::as_slice).enumerate().filter(|(_, prompt)| fits(prompt, &self.rules)).unzip();
        for (index, logits) in
            self.model.compute(&fitting, Answering { rules: &self.rules, fingerprint: None, progress: &|_| {} })?
        {
            letters[places[index]] = letters_of(&questions[places[index]].1, Some(logits));
        }
        Ok(letters)
    }
}

impl Loaded {
    /// Each prompt's logits, with its index.
    fn compute(&self, prompts: &[&[u32]], how: Answering) -> Result<Vec<(usize, Vec<f32>)>> {
        let (began, &Self { ref model, lanes, batch_tokens, is_causal }) = (Instant::now(), self);
        // Few prompts are still spread over every lane.
        let rows = batch_tokens.min(prompts.iter().map(|prompt| prompt.len()).sum::<usize>().div_ceil(2 * lanes));
        let mut batches = Batch::pack(prompts, rows, is_causal);
        batches.sort_by_key(|batch| std::cmp::Reverse(batch.tokens.len()));

        let (next, outcome) = (AtomicUsize::new(0), Mutex::new(Ok(Vec::new())));
        let work = || {
            while let Some(batch) = batches.get(next.fetch_add(1, Relaxed)) {
                let start = Instant::now();
                let logits = if began.elapsed().as_secs() < how.rules.seconds.0 {
                    model.logits(batch)
                } else {
                    Err(Fault::OutOfTime)
                };
                match (&mut *outcome.lock().expect("a panic ends the run"), logits) {
                    (Ok(all), Ok(logits)) => all.extend(batch.prompts.iter().map(|prompt| prompt.index).zip(logits)),
                    (outcome @ Ok(_), Err(fault)) => return *outcome = Err(fault),
                    (Err(_), _) => return,
                }
                (how.progress)(Progress::Ran {
                    samples: batch.prompts.len(),
                    decode: Duration::ZERO,
                    inference: start.elapsed(),
                });
            }
        };
        thread::scope(|scope| {
            (1..lanes.min(batches.len())).for_each(|_| _ = scope.spawn(work));
            work();
        });
        outcome.into_inner().expect("a panic ends the run")
    }
}
