//! A weighted mean of models' probabilities. No sample has a say in the weights by which it is judged.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use regnal_events::gas::metrics::probabilities;

use super::predictions::Predictions;

const FOLDS: usize = 5;
const MAX_ROUNDS: usize = 1000;
/// A round that moves no weight by this much is the last.
const SETTLED: f64 = 1e-5;
/// Keeps logarithms finite.
const FLOOR: f64 = 1e-12;

/// With each model's weight, averaged over the folds.
pub fn of(models: &[Predictions]) -> Result<(Predictions, Vec<f64>)> {
    let (paired, first) = (Predictions::pair(models)?, &models[0]);
    let samples = paired.iter().flat_map(|(source, samples)| samples.iter().map(move |sample| (*source, sample)));
    let mut samples: Vec<_> = samples
        .map(|(source, sample)| {
            let beliefs: Vec<_> = sample.iter().map(|one| probabilities(&one.logits, first.classes.len())).collect();
            (source, &sample[0].name, beliefs)
        })
        .collect();
    ensure!(
        samples.len() >= 2 * FOLDS,
        "an ensemble needs {} samples in common, and {} are at hand",
        2 * FOLDS,
        samples.len()
    );
    // A file may have a rhythm of its own, which must not line up with the folds.
    fastrand::Rng::with_seed(0).shuffle(&mut samples);
    let likelihoods: Vec<Vec<f64>> = samples
        .iter()
        .map(|(source, _, beliefs)| beliefs.iter().map(|belief| belief[source.label].max(FLOOR)).collect())
        .collect();
    let others =
        |fold| likelihoods.iter().enumerate().filter(move |(index, _)| index % FOLDS != fold).map(|(_, row)| row);
    let weights: Vec<_> = (0..FOLDS).map(|fold| fit(models.len(), others(fold))).collect();

    let (classes, formula) = (first.classes.clone(), first.formula.clone());
    let mut ensemble =
        Predictions { model: "ensemble".into(), classes, formula, has_probabilities: true, sources: BTreeMap::new() };
    for ((source, name, beliefs), weights) in samples.into_iter().zip(weights.iter().cycle()) {
        let mixed =
            |class: usize| beliefs.iter().zip(weights).map(|(belief, weight)| weight * belief[class]).sum::<f64>();
        ensemble.add(
            source.clone(),
            name.clone(),
            Some((0..first.classes.len()).map(|class| mixed(class).max(FLOOR).ln()).collect()),
        );
    }
    let mean = (0..models.len()).map(|model| weights.iter().map(|fold| fold[model]).sum::<f64>() / FOLDS as f64);
    Ok((ensemble, mean.collect()))
}

/// The weights under which the true labels are likeliest, by expectation-maximisation.
fn fit<'a>(models: usize, likelihoods: impl Iterator<Item = &'a Vec<f64>> + Clone) -> Vec<f64> {
    let mut weights = vec![1.0 / models as f64; models];
    for _ in 0..MAX_ROUNDS {
        let mut credit = vec![0.0; models];
        for row in likelihoods.clone() {
            let shares = || row.iter().zip(&weights).map(|(likelihood, weight)| likelihood * weight);
            let total: f64 = shares().sum();
            credit.iter_mut().zip(shares()).for_each(|(credit, share)| *credit += share / total);
        }
        let total: f64 = credit.iter().sum();
        let before = std::mem::replace(&mut weights, credit.iter().map(|credit| credit / total).collect());
        if before.iter().zip(&weights).all(|(before, after)| (before - after).abs() < SETTLED) {
            break;
        }
    }
    weights
}
