//! Naming models on the command line: by their files, or by their runs in a log.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regnal_events::gas::Lane;

use super::{
    chronicle::{Chronicle, Run},
    moment::AtArg,
    predictions::{Formula, Predictions, Source},
    sheet,
};
use crate::{reading::score::Line, rulebooks::RuleArgs};

#[derive(clap::Args)]
pub struct ModelArgs {
    /// Take the models' runs from this data directory, export or URL
    #[arg(long)]
    pub log: Option<PathBuf>,
    /// Use sealed evidence too, if it is at hand. Do not publish the result
    #[arg(long, requires = "log")]
    pub sealed: bool,
    #[command(flatten)]
    at: AtArg,
    /// For files: image, video or audio
    #[arg(long, default_value = "image", conflicts_with = "log")]
    lane: Lane,
    #[command(flatten)]
    rules: RuleArgs,
}

impl ModelArgs {
    pub fn chronicle(&self) -> Result<Option<Chronicle>> {
        self.log.as_deref().map(|log| Chronicle::read(log, &self.at, |_, _, _| {})).transpose()
    }

    /// From a log, the runs are those of the latest version on which all were scored.
    pub fn load(&self, names: &[String]) -> Result<Vec<Predictions>> {
        let Some(chronicle) = self.chronicle()? else {
            let read = |name: &String| self.read(Path::new(name)).with_context(|| name.clone());
            return names.iter().map(read).collect();
        };
        let found = names.iter().map(|name| chronicle.find(name)).collect::<Result<Vec<_>>>()?;
        let on_version_of = |first: &&Run| {
            let is_alike = |run: &&&Run| (run.id.lane, run.id.version) == (first.id.lane, first.id.version);
            found.iter().map(|runs| runs.iter().find(is_alike).copied()).collect::<Option<Vec<_>>>()
        };
        let runs = found[0].iter().find_map(on_version_of);
        let runs = runs.context(
            "these models were never scored on one benchmark version, and scores of different ones are not comparable",
        )?;
        runs.into_iter().map(|run| chronicle.predictions(run, self.sealed)).collect()
    }

    fn read(&self, path: &Path) -> Result<Predictions> {
        let text =
            fs::read_to_string(path).context("it cannot be read as UTF-8 text; for a model in a log, pass --log")?;
        let (rules, text) = (self.rules.gas()?, text.trim_start_matches('\u{feff}'));
        let lane = rules.lane(self.lane);
        let mut predictions = Predictions {
            model: path.file_stem().unwrap_or_default().to_string_lossy().into(),
            classes: lane.classes.iter().map(ToString::to_string).collect(),
            formula: Formula { rules: rules.score.clone(), scoring: lane.scoring },
            has_probabilities: true,
            sources: BTreeMap::new(),
        };
        if text.trim_start().starts_with('{') {
            Line::each(text, &lane.classes, |line, group, label| {
                predictions.add(
                    Source { name: line.dataset, label, group },
                    line.sample.unwrap_or_default(),
                    line.logits,
                );
            })?;
        } else {
            sheet::read(text, &mut predictions)?;
        }
        ensure!(predictions.scored() > 0, "it has no predictions");
        Ok(predictions)
    }
}
