use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use regnal_actors::reax::engines::{containers::Containers, session::Runner};
use regnal_config::{EngineModel, Engines};
use regnal_events::{
    Digest,
    reax::{
        Image,
        engines::{Build, Model, Outcome, Reading},
    },
};
use serde_json::json;

use super::ImageArgs;
use crate::{
    output::{Output, Verdict},
    reax::named,
};

/// Time an image beside the reference, in containers, as a validator would
///
/// It is a preview: the hardware, the noise and the items differ from a validator's.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal reax engine measure ghcr.io/me/engine@sha256:5d41...c592 --gpu 0 \\\n    \
    --weights mammoth=models/mammoth-1 --reference mammoth=ghcr.io/reaxlabs/reax-engine-ref-mammoth@sha256:3080...8588")]
pub struct Measure {
    #[command(flatten)]
    image: ImageArgs,
    /// A model to measure on, and its folder. The others count as 1
    #[arg(long, required = true, value_name = "MODEL=FOLDER", value_parser = named::<PathBuf>)]
    weights: Vec<(String, PathBuf)>,
    /// The reference image of each
    #[arg(long, required = true, value_name = "MODEL=IMAGE", value_parser = named::<Image>)]
    reference: Vec<(String, Image)>,
    /// Its number [default: none, so engines run on the CPU]
    #[arg(long, value_name = "N")]
    gpu: Option<usize>,
    /// podman or docker, with any options of its own
    #[arg(long, default_value = "podman", value_name = "COMMAND")]
    runtime: String,
    /// Items in a timed run, for a quicker look [default: each model's own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    items: Option<u16>,
}

fn show(model: &Model, reading: &Reading) {
    let line = match reading {
        Reading::Solo { throughput, latency, .. } => {
            format!("the reference alone does {throughput:.1} items a second, and one in {:.1} ms", latency * 1e3)
        }
        Reading::Run { candidate, reference, .. } => format!("{candidate:.1} items a second, beside {reference:.1}"),
        Reading::Cache(_) => "the cache probe".into(),
        Reading::Repeat(_) => "items repeated".into(),
        Reading::Latency { candidate, reference, .. } => {
            format!("one item in {:.1} ms, beside {:.1}", candidate * 1e3, reference * 1e3)
        }
        Reading::Memory(mib) => format!("{mib} MiB added, of {} allowed", model.memory_mib),
        Reading::Failed(reason) | Reading::Upset(reason) => reason.clone(),
    };
    let distances = reading.comparison().map(|it| it.at(model.temperature));
    let distances = distances.map(|it| format!("; distance {:.4} on average, {:.4} at most", it.mean, it.largest));
    eprintln!("{}: {line}{}", model.name, distances.unwrap_or_default());
}

impl Measure {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (mut rules, references) = (self.image.rules()?, BTreeMap::from_iter(self.reference));
        rules.models.iter_mut().for_each(|model| model.items = self.items.map_or(model.items, usize::from));
        let mut config = Engines {
            runtime: self.runtime.split_whitespace().map(String::from).collect(),
            gpu: self.gpu,
            ..Engines::default()
        };
        for (name, weights) in self.weights {
            let known = Vec::from_iter(rules.models.iter().map(|model| model.name.as_str()));
            ensure!(known.contains(&name.as_str()), "there is no model {name:?}; choose from {}", known.join(", "));
            ensure!(weights.is_dir(), "{} is not a folder", weights.display());
            let reference = references.get(&name).with_context(|| format!("{name} needs a --reference"))?.clone();
            config.models.insert(name, EngineModel { weights, reference });
        }
        config.check().map_err(|problem| anyhow!(problem))?;
        let Some(screened) = self.image.screen(None, output)? else { return Ok(Verdict::Negative) };
        let models = Vec::from_iter(config.models.keys().cloned());
        if let Some(model) = models.iter().find(|model| !screened.build.models.contains(model)) {
            bail!("the image does not declare {model}; add it to the label ai.reax.engine.models");
        }
        // The same owner each time, so that what an interrupted run has left is cleared away.
        let (runtime, build) = (Containers::new(config, Digest::of("an author")), Build { models, ..screened.build });
        let runner = Runner {
            runtime: &runtime,
            build: &build,
            rules: &rules,
            references: &references,
            seconds: None,
            is_owed: &|| true,
            progress: &show,
        };
        let (legs, _) = runner.run(regnal_actors::entropy())?;
        let (outcome, needed) = (rules.outcome(&build.models, &legs), 1.0 + rules.margin());
        let score = if let Outcome::Valid { score, .. } = outcome { Some(score) } else { None };
        output.record(&json!({"image": self.image.image.to_string(), "score": score, "needed": needed, "outcome": outcome, "legs": legs}))?;
        output.say(format_args!("The image {outcome}"))?;
        ensure!(
            !matches!(outcome, Outcome::Inconclusive(_)),
            "the session was inconclusive; run it again on a quiet machine"
        );
        output.say(format_args!("It needs {needed:.3}, and the same margin over the champion and its parents"))?;
        Ok(Verdict::of(score >= Some(needed)))
    }
}
