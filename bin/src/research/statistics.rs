//! Intervals, all at 95%.

use std::fmt;

use fastrand::Rng;
use regnal_events::gas::Tally;
use serde::Serialize;

use super::predictions::{Paired, Predictions};

const Z: f64 = 1.959_963_984_540_054;
pub const RESAMPLES: usize = 2000;

#[derive(Clone, Copy, Serialize)]
pub struct Accuracy {
    pub samples: u64,
    pub accuracy: f64,
    pub interval: [f64; 2],
}

impl Accuracy {
    /// With Wilson's interval.
    pub fn of(right: u64, samples: u64) -> Self {
        let n = samples.max(1) as f64;
        let (p, z2) = (right as f64 / n, Z * Z / n);
        let (centre, reach) = (p + z2 / 2.0, Z * ((p * (1.0 - p) + z2 / 4.0) / n).sqrt());
        Self {
            samples,
            accuracy: p,
            interval: [centre - reach, centre + reach].map(|end| (end / (1.0 + z2)).clamp(0.0, 1.0)),
        }
    }
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, high] = self.interval.map(|end| 100.0 * end);
        if self.samples == 0 {
            f.write_str("-")
        } else {
            write!(f, "{:.2}% ({low:.1} to {high:.1})", 100.0 * self.accuracy)
        }
    }
}

/// The first model's figure less the second's.
#[derive(Clone, Copy, Serialize)]
pub struct Lead {
    pub first: f64,
    pub second: f64,
    pub lead: f64,
    pub interval: [f64; 2],
    /// The share of resamples in which the first does not lead.
    pub p_no_lead: f64,
}

/// Both models' tallies of one source.
pub type Pair = [Tally; 2];

/// Each source's tallies as they are, and as they are in each resample of its own samples.
pub struct Bootstrap {
    actual: Vec<Pair>,
    resamples: Vec<Vec<Pair>>,
}

impl Bootstrap {
    pub fn of(first: &Predictions, paired: &Paired, seed: u64) -> Self {
        let (mut rng, mut actual, mut resamples) = (Rng::with_seed(seed), Vec::new(), vec![Vec::new(); RESAMPLES]);
        let sum = |mut sum: Pair, pair: &Pair| {
            sum[0] += &pair[0];
            sum[1] += &pair[1];
            sum
        };
        for (source, samples) in paired {
            let tally = |logits| {
                let mut tally = Tally::default();
                tally.add(first.classes.len(), source.label, logits);
                tally
            };
            let pairs: Vec<Pair> =
                samples.iter().map(|pair| [tally(&pair[0].logits), tally(&pair[1].logits)]).collect();
            actual.push(pairs.iter().fold(Pair::default(), sum));
            for resample in &mut resamples {
                resample.push((0..pairs.len()).map(|_| &pairs[rng.usize(..pairs.len())]).fold(Pair::default(), sum));
            }
        }
        Self { actual, resamples }
    }

    /// `figure` is given one model's tally of each source.
    pub fn lead(&self, figure: impl Fn(&mut dyn Iterator<Item = &Tally>) -> f64) -> Lead {
        let both = |pairs: &[Pair]| [0, 1].map(|model| figure(&mut pairs.iter().map(|pair| &pair[model])));
        let mut leads: Vec<f64> = self.resamples.iter().map(|pairs| both(pairs)).map(|[a, b]| a - b).collect();
        leads.sort_by(f64::total_cmp);
        let ([first, second], tail) = (both(&self.actual), RESAMPLES / 40);
        let p_no_lead = leads.partition_point(|lead| *lead <= 0.0) as f64 / RESAMPLES as f64;
        Lead { first, second, lead: first - second, interval: [leads[tail], leads[RESAMPLES - 1 - tail]], p_no_lead }
    }
}

impl Lead {
    pub fn chance(&self) -> String {
        if self.p_no_lead < 0.001 { "under 0.1%".into() } else { crate::output::percent(self.p_no_lead) }
    }
}

impl fmt::Display for Lead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:+.4} ({:+.4} to {:+.4})", self.lead, self.interval[0], self.interval[1])
    }
}
