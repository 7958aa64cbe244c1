//! Scoring answers to a file of items, and showing the result.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use regnal_config::{PoolFile, read_items};
use regnal_events::{
    Digest,
    reax::{Answer, Gain, Item, Measurement, Part, Rules, Scale, Scorer, evaluation::item::lines},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::output::Output;

#[derive(clap::Args)]
#[command(next_help_heading = "With --rules reax")]
pub struct ItemArgs {
    /// The items, one JSON object on each line
    #[arg(long, value_name = "FILE")]
    pub items: Option<PathBuf>,
    /// Take the areas' weights and the panel's scale from this pool [default: REAX's weights, unscaled]
    #[arg(long, value_name = "FILE", requires = "items")]
    pool: Option<PathBuf>,
}

/// A model's answer to each question of some items.
pub struct Answered {
    pub model: String,
    pub answers: Vec<Answer>,
    /// More fields for its JSON.
    pub details: Map<String, Value>,
}

impl ItemArgs {
    pub fn read(&self) -> Result<(Vec<Item>, Scale)> {
        let items = read_items(self.items.as_deref().context("--rules reax needs --items FILE")?)?;
        Ok((items, self.pool.as_deref().map(PoolFile::read).transpose()?.map(|pool| pool.scale()).unwrap_or_default()))
    }
}

/// It chooses the options that are served, where a question has more than there are letters.
pub fn seed_of(seed: u64) -> Digest {
    Digest::of(seed.to_le_bytes())
}

/// Each item's `probs`, by its id.
fn read_responses(path: &Path, items: &[Item]) -> Result<BTreeMap<String, Value>> {
    #[derive(Deserialize)]
    struct Response {
        id: String,
        probs: Value,
    }
    let mut responses = BTreeMap::new();
    for (number, line) in lines(&fs::read_to_string(path)?) {
        let Response { id, probs } = serde_json::from_str(line).map_err(|error| {
            anyhow!(r#"line {number} is not like {{"id": "a", "probs": {{"A": 0.9, "B": 0.1}}}} ({error})"#)
        })?;
        ensure!(responses.insert(id, probs).is_none(), "line {number} answers an item a second time");
    }
    ensure!(items.iter().any(|item| responses.contains_key(&item.id)), "it answers none of the items; check --items");
    Ok(responses)
}

/// The items as they were answered, and each file's answers. A question with too many options
/// counts as reduced if that is plainly how every file saw it, as `eval` does.
pub fn read_answers(items: Vec<Item>, files: &[PathBuf], seed: u64) -> Result<(Vec<Item>, Vec<Answered>)> {
    let read = |path: &PathBuf| read_responses(path, &items).with_context(|| path.display().to_string());
    let responses = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let name = |path: &PathBuf| path.file_stem().unwrap_or_default().to_string_lossy().into();
    let mut models: Vec<_> =
        files.iter().map(|path| Answered { model: name(path), answers: Vec::new(), details: Map::new() }).collect();
    let mut seen = Vec::new();
    for item in items {
        let mut answers: Vec<_> =
            responses.iter().map(|file| item.answers(file.get(&item.id).unwrap_or_default())).collect();
        let served = item.served(&seed_of(seed));
        let has_mass = |answer: &[f64]| (0..answer.len()).filter(|place| answer[*place] > 0.0).collect::<Vec<_>>();
        let as_served = |(answer, places): (&Answer, &Vec<usize>)| Some(has_mass(answer.as_ref()?) == *places);
        let signs: Vec<_> =
            answers.iter().flat_map(|answers| answers.iter().zip(&served).filter_map(as_served)).collect();
        let is_reduced = !signs.is_empty() && !signs.contains(&false);
        for (model, answers) in models.iter_mut().zip(&mut answers) {
            answers
                .iter_mut()
                .flatten()
                .filter(|_| is_reduced)
                .for_each(|answer| answer.retain(|probability| *probability > 0.0));
            model.answers.append(answers);
        }
        seen.push(if is_reduced { item.reduced(&seed_of(seed)) } else { item });
    }
    Ok((seen, models))
}

/// Each model's score and, for all but the first, how it stands to the first.
pub fn show(
    items: &[Item],
    models: Vec<Answered>,
    rules: &Rules,
    scale: &Scale,
    seed: u64,
    output: Output,
) -> Result<()> {
    let answers: Vec<_> = models.iter().map(|model| model.answers.clone()).collect();
    let (scorer, measurement) =
        (Scorer::new(items, &rules.score, scale), Measurement::of(items, &answers, &rules.score, scale, seed as u32));
    let (mut rows, mut remarks) = (BTreeMap::<(u8, String), Vec<String>>::new(), Vec::new());
    let names: Vec<_> = models.iter().map(|model| model.model.clone()).collect();
    for (index, (Answered { model, answers, mut details }, score)) in
        models.into_iter().zip(&measurement.scores).enumerate()
    {
        let mut row =
            |order, name: String, value: f64| rows.entry((order, name)).or_default().push(format!("{value:.2}"));
        let (types, unusable) =
            (scorer.types(&scorer.mark(&answers)), answers.iter().filter(|answer| answer.is_none()).count());
        row(0, if scale.panel.is_empty() { "S, unscaled" } else { "S" }.into(), score.total);
        row(1, "Competence".into(), score.competence);
        for (part, of_part) in &score.parts {
            let own: BTreeMap<_, _> =
                types.iter().filter(|(kind, _)| kind.part == *part).map(|(kind, score)| (&kind.name, *score)).collect();
            let order = 2 + *part as u8;
            row(order, format!("Part {part}"), of_part.raw);
            of_part
                .areas
                .iter()
                .filter(|_| *part == Part::SameSkill)
                .for_each(|(area, score)| row(order, format!("Part {part}, {area}"), *score));
            own.iter().for_each(|(name, score)| row(order + 3, format!("Type {name} ({part})"), *score));
            details.extend([(format!("{part}"), json!(of_part.raw)), (format!("{part}_eq"), json!(of_part.scaled))]);
            details.extend([(format!("areas_{part}"), json!(of_part.areas)), (format!("types_{part}"), json!(own))]);
        }
        remarks.extend((unusable > 0).then(|| {
            format!("{model} has no usable answer to {unusable} of {} questions, which count as wrong", answers.len())
        }));
        if let Some(duel) = measurement.duel(index, 0) {
            let (gain, is_twin) =
                (Gain { gain: duel.gain(), se: duel.pair.se }, duel.pair.likeness.is_twin(&rules.copies));
            let twin = if is_twin { ". Their answers are so alike that the later would count as derived" } else { "" };
            remarks.push(format!(
                "{model} gains {:+.2} ± {:.2} (z {:.2}) over {}{twin}",
                gain.gain,
                gain.se,
                gain.z(),
                names[0]
            ));
            details.insert("against_first".into(), json!({"gain": gain.gain, "se": gain.se, "z": gain.z(), "likeness": duel.pair.likeness, "is_twin": is_twin}));
        }
        let own = json!({"model": model, "items": items.len(), "questions": answers.len(), "unusable": unusable, "S": score.total, "competence": score.competence});
        details.extend(own.as_object().cloned().unwrap_or_default());
        output.record(&details)?;
    }
    if !names.is_empty() {
        let header: Vec<_> = [""].into_iter().chain(names.iter().map(String::as_str)).collect();
        output.table(&header, rows.into_iter().map(|((_, name), cells)| [vec![name], cells].concat()))?;
    }
    remarks.iter().try_for_each(|remark| output.say(remark))
}
