//! Language models on a file of items, as a validator runs them.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use regnal_engine::{
    Fault,
    language::{Answering, Checkpoint, TextEngine, hashes},
    package,
};
use regnal_events::{
    Digest, codec,
    reax::{Answer, Item, Letters, Rules, evaluation::marks},
};
use regnal_storage::durable::{self, Access};
use serde_json::json;

use super::scoring::{self, Answered, ItemArgs, seed_of};
use crate::{
    output::{Output, Verdict},
    running::{progress::Bar, reject},
};

pub struct Evaluation<'a> {
    pub models: &'a [PathBuf],
    pub items: &'a ItemArgs,
    pub responses: Option<&'a Path>,
    pub seed: u64,
    pub is_cached: bool,
    pub rules: Rules,
    pub engine: TextEngine,
}

impl Evaluation<'_> {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (items, scale) = self.items.read()?;
        let is_input = |out: &Path| {
            out.canonicalize().is_ok_and(|out| {
                self.items.items.iter().any(|items| items.canonicalize().is_ok_and(|items| items == out))
            })
        };
        ensure!(!self.responses.is_some_and(is_input), "--responses would replace the items; choose another file");
        let served: Vec<_> = items.iter().map(|item| item.clone().reduced(&seed_of(self.seed))).collect();
        let profile = self.engine.profile(self.rules.run.precision);
        eprintln!(
            "{} questions of {} items, in {} on {}",
            marks::questions(&items).count(),
            items.len(),
            profile.precision,
            profile.hardware.name
        );

        let (mut models, mut verdict) = (Vec::new(), Verdict::Done);
        for (index, path) in self.models.iter().enumerate() {
            let label = package::label(path);
            let has_namesake = self.models.iter().filter(|other| package::label(other) == label).count() > 1;
            let model = if has_namesake { path.display().to_string() } else { label.clone() };
            // A place that cannot be written should not cost a whole run.
            let out = self.responses.map(|out| match self.models.len() {
                1 if !out.is_dir() => out.into(),
                _ => out.join(if has_namesake {
                    format!("{label}.{}.jsonl", index + 1)
                } else {
                    format!("{label}.jsonl")
                }),
            });
            let draft = out.as_deref().map(|out: &Path| {
                durable::create_dir(durable::parent(out))
                    .and_then(|()| durable::draft(durable::parent(out), Access::Owner))
            });
            let (draft, answers) = match (draft.transpose()?, self.letters(path, &served)) {
                (draft, Ok(letters)) => (draft, marks::answers(&served, &letters, self.rules.score.temperature)),
                (_, Err(fault)) => {
                    verdict = reject(&model, fault, output)?;
                    continue;
                }
            };
            if let Some((mut draft, out)) = draft.zip(out) {
                draft.write_all(self.responses(&items, &answers).as_bytes())?;
                durable::publish(draft, &out)?;
            }
            models.push(Answered {
                model,
                answers,
                details: [("profile".into(), json!(profile))].into_iter().collect(),
            });
        }
        scoring::show(&served, models, &self.rules, &scale, self.seed, output).map(|()| verdict)
    }

    fn letters(&self, path: &Path, items: &[Item]) -> Result<Letters, Fault> {
        let (checkpoint, bar) = (Checkpoint::open(path, &self.rules.limits)?, Bar::new());
        let fingerprint = || {
            let (blueprint, weights) = (&checkpoint.blueprint, hashes::of(&checkpoint.blueprint.shards)?.named);
            Ok::<_, Fault>(Digest::of(codec::encode(&(weights, format!("{:?}", (&blueprint.config, &blueprint.head))))))
        };
        let fingerprint = self.is_cached.then(fingerprint).transpose()?;
        self.engine.answer(
            &checkpoint,
            items,
            Answering { rules: &self.rules.run, fingerprint, progress: &|progress| bar.show(progress) },
        )
    }

    /// Under the items' own keys. An option that was not served has a probability of 0.
    fn responses(&self, items: &[Item], answers: &[Answer]) -> String {
        let mut answers = answers.iter();
        let mut line = |item: &Item| {
            let widen = |((question, places), answer): ((&regnal_events::reax::Question, Vec<usize>), &Answer)| {
                let mut all = vec![0.0; question.options.len()];
                places.into_iter().zip(answer.as_ref()?).for_each(|(place, probability)| all[place] = *probability);
                Some(all)
            };
            let whole: Vec<Answer> =
                item.questions.iter().zip(item.served(&seed_of(self.seed))).zip(&mut answers).map(widen).collect();
            format!("{}\n", item.response(&whole))
        };
        items.iter().map(&mut line).collect()
    }
}
