//! What a log of GAS says was fetched and run.

use std::collections::BTreeMap;

use anyhow::Result;
use regnal_events::{
    Block, Decision, Digest, Event, Profile, Rulebook,
    evidence::{Content, Inventory, Sealed},
    gas::{Fact, Fetch, Fetched, Gas, Outcome, RunId, Submission, Verdict},
};
use regnal_storage::{History, replay::walk};

#[derive(Default)]
pub struct Recorded {
    pub inventory: Inventory,
    pub runs: Vec<Run>,
    pub refusals: Vec<Refusal>,
    /// Where each package was fetched from, and under what limits.
    pub sources: BTreeMap<Digest, Fetch>,
    /// The submissions that took a crown.
    pub crowned: Vec<Submission>,
    pub reigns: Vec<regnal_events::Reign>,
}

pub struct Run {
    pub event: u64,
    pub block: Block,
    pub id: RunId,
    pub profile: Profile,
    pub package: Digest,
    pub parts: Vec<Sealed>,
}

/// A download that gave no package to run.
pub struct Refusal {
    pub event: u64,
    pub block: Block,
    pub job: Fetch,
    pub fetched: Fetched,
}

impl Recorded {
    pub fn of(history: &History) -> Result<Self> {
        crate::research::chronicle::require_gas(history)?;
        let mut recorded = Self::default();
        let state = walk::<Gas>(history.source(), |index, state, event| {
            recorded.inventory.see(state, event);
            let (gas, block) = (state.rulebook(), state.chain().block());
            match (event, event.fact()) {
                (Event::Decided(Decision::Ruled(Verdict::Crowned { submission, .. })), _) => {
                    recorded.crowned.push(*submission)
                }
                (_, Some(Fact::Fetched { submission, fetched })) => {
                    let Some(job) = gas.fetch_job(submission) else { return };
                    match fetched
                        .sound_package()
                        .filter(|file_hash| job.commitment.binds(file_hash, &submission.hotkey))
                    {
                        Some(file_hash) => _ = recorded.sources.entry(file_hash).or_insert(job),
                        None => recorded.refusals.push(Refusal { event: index, block, job, fetched: fetched.clone() }),
                    }
                }
                (_, Some(fact @ Fact::Ran { run, profile, outcome: Outcome::Measured { .. } })) => {
                    let parts = gas.evidence(fact);
                    if let Some(&Sealed { content: Content::Outputs { package, .. }, .. }) = parts.first() {
                        recorded.runs.push(Run {
                            event: index,
                            block,
                            id: *run,
                            profile: profile.clone(),
                            package,
                            parts,
                        });
                    }
                }
                _ => {}
            }
        })?;
        Ok(Self { reigns: Rulebook::reigns(state.rulebook()), ..recorded })
    }
}

impl Run {
    pub fn samples(&self) -> u64 {
        self.parts.iter().map(|part| if let Content::Outputs { count, .. } = part.content { count } else { 0 }).sum()
    }
}
