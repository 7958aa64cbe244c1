use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};
use regnal_config::{PoolFile, read_items};
use regnal_events::reax::Reax;
use regnal_events::reax::{Part, Scale, Scorer, Statistics};
use serde_json::json;

use super::scoring::read_answers;
use crate::{
    output::{Output, Verdict},
    rulebooks::SetArgs,
};

/// Compute the statistics that scale a pool's scores, from the responses of a panel of stock models
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regnal eval --rules reax --items items.jsonl --model a b c --responses panel\n  \
    regnal reax panel pool.toml panel/*.jsonl >> pool.toml")]
pub struct Panel {
    /// The pool's TOML file
    pool: PathBuf,
    /// For each model, its responses to all the pool's items
    #[arg(required = true, num_args = 2.., value_name = "FILE")]
    responses: Vec<PathBuf>,
    #[command(flatten)]
    rules: SetArgs,
}

impl Panel {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (pool, rules) = (PoolFile::read(&self.pool)?, self.rules.of::<Reax>()?);
        let (items, models) = read_answers(read_items(&pool.items)?, &self.responses, 0)?;
        let scale = Scale { panel: BTreeMap::new(), ..pool.scale() };
        let (scorer, mut scores) = (Scorer::new(&items, &rules.score, &scale), Vec::new());
        for model in &models {
            let missing = model.answers.iter().filter(|answer| answer.is_none()).count();
            ensure!(
                missing * 10 <= model.answers.len(),
                "{} has no answer to {missing} of {} questions; run it on all the items",
                model.model,
                model.answers.len()
            );
            scores.push(scorer.score(&scorer.mark(&model.answers)).parts);
        }
        let of = |part: &Part| (*part, Statistics::of(scores.iter().map(|parts| parts[part].raw)));
        let panel: BTreeMap<_, _> = scores[0].keys().map(of).collect();
        for (part, statistics) in &panel {
            ensure!(
                statistics.sd >= 1e-3,
                "all the models score {:.2} on part {part}, so they give it no scale; add one that differs",
                statistics.mean
            );
        }
        output.record(&json!({"models": models.len(), "panel": panel}))?;
        output.say("")?;
        output.say(format_args!("[panel]   # from {} models", models.len()))?;
        panel.iter().try_for_each(|(part, Statistics { mean, sd })| {
            output.say(format_args!("{part} = {{ mean = {mean:?}, sd = {sd:?} }}"))
        })?;
        Ok(Verdict::Done)
    }
}
