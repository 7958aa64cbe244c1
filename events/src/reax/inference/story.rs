//! The inference lane in words.

use std::fmt;

use super::{Fact, Lane, Load, Outcome, Record, Strain, Verdict};
use crate::{Alarm, Hotkey, Names, chain::Chain, reax::Reax, weights::percent};

/// Discarded in a row, before a person is called.
const PROBES_TO_ALARM: u32 = 3;

impl Outcome {
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Sound => "answers as the reference does",
            Self::Silent => "gives no reply, and scores 0",
            Self::Invalid => "gives a forged or malformed reply, and scores 0",
            Self::Inexact => "answers too far from the reference, and scores 0",
            Self::Struck => "answers as another model would: a strike, which resets its average",
        }
    }
}

impl Verdict {
    pub(in crate::reax) fn sentence(&self, names: Names) -> String {
        match self {
            Self::Turned { pool, hotkey, outcome } => format!("In {pool}, {} {}", names(hotkey), outcome.phrase()),
            Self::Probed { round, miners } => format!("Round {round} probes the capacity of {miners} miners"),
            Self::Discarded { round, strain } => {
                format!("The probe of round {round} is discarded, since the node was the bottleneck: {strain}")
            }
        }
    }
}

impl fmt::Display for Strain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { spread_ms, lag_ms, busy } = self;
        write!(
            f,
            "first sends spread over {spread_ms:.0} ms, timers lag by {lag_ms:.0} ms, and a sending loop takes {} of a core",
            percent(*busy)
        )
    }
}

impl Lane {
    pub(in crate::reax) fn alarms(&self) -> impl Iterator<Item = Alarm> {
        let unscored = self.unscored.iter().map(|pool| {
            Alarm::new(
                format!("inference/{pool}"),
                format!("the last round scored nobody in {pool}; see the node's log for the cause"),
            )
        });
        let discarded = (self.discarded_in_a_row >= PROBES_TO_ALARM).then(|| {
            Alarm::new(
                "probes",
                "probes keep being discarded, so capacities are not measured; give the node more cores",
            )
        });
        unscored.chain(discarded)
    }
}

impl Reax {
    pub(in crate::reax) fn probe_of(&self, fact: &Fact, hotkey: &Hotkey) -> Option<String> {
        let (rules, &Fact::Tested { strain, .. }) = (&self.rules.inference, fact) else { return None };
        strain.filter(|strain| !rules.probe.discards(*strain))?;
        let loads = fact.trials().filter(|(_, trial)| trial.hotkey == *hotkey).filter_map(|(name, trial)| {
            let (pool, Load { answered, sample }) = (rules.pools.get(name)?, trial.load?);
            Some(match sample {
                None if answered > 0 => {
                    format!("Under a probe of {name} a reply is forged or malformed, so its rate is 0")
                }
                Some(sample) if rules.is_strike(pool, sample) => {
                    format!("Under a probe of {name} it answers as another model would")
                }
                _ => format!("Under a probe of {name} it answers {:.1} decisions a second", pool.rate(answered)),
            })
        });
        loads.reduce(|all, next| all + ". " + &next)
    }

    pub(in crate::reax) fn serving_standing(&self, chain: &Chain, hotkey: &Hotkey) -> Vec<String> {
        let (lane, least) = (&self.inference, self.rules.inference.least_average);
        let pools = lane.committed.get(hotkey).into_iter().flatten().map(|(pool, manifest)| {
            match (lane.manifests.get(pool), lane.records.get(&(pool.clone(), *hotkey))) {
                (None, _) => format!("This validator has no reference for {pool}, so scores nobody there"),
                (Some(due), None) => format!("It has committed to the manifest {manifest} in {pool}, and is not asked until that is {due}"),
                (_, Some(Record { average, capacity, outcome, .. })) => {
                    let last = outcome.map_or("awaits its first round", Outcome::phrase);
                    let capacity = capacity.map_or("is not yet probed".into(), |rate| format!("is {rate:.1} decisions a second"));
                    format!("In {pool} it {last}. Its average is {average:.3}, and pay begins at {least}. Its capacity {capacity}")
                }
            }
        });
        let weight = self.serving(chain).remove(hotkey);
        pools.chain(weight.map(|weight| format!("It earns {} of the inference lane's pay", percent(weight)))).collect()
    }
}
