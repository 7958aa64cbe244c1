//! Signing a row of weights. The chain checks a timelocked row only as it opens it, and drops a bad
//! one with no event, so every rule is checked here first.

use std::time::Duration;

use anyhow::{Result, ensure};
use regnal_events::{
    Block, Blocks,
    sending::{Obstacle, Postponement, Route, Transaction},
    weights::{Row, Weight, on_chain},
};
use subxt::{
    dynamic,
    ext::scale_value::{Composite, Value},
};

use crate::{Call, Standing, Subtensor, node::Node, standing::REVEAL_VERSION, timelock, wallet::Signer};

/// A commit that slips into the next epoch would be readable a whole epoch early.
const EPOCH_MARGIN: u64 = 5;
/// A node whose best block is older than this is still syncing, or cut off.
const STALE: Duration = Duration::from_secs(600);

fn call(name: &str, netuid: u16, mechanism: u8, rest: [(&str, Value); 3]) -> Call {
    let mecid = (mechanism > 0).then(|| ("mecid", mechanism.into()));
    let name = if mechanism > 0 { name.replace("_weights", "_mechanism_weights") } else { name.into() };
    dynamic::tx(
        "SubtensorModule",
        name,
        Composite::named([("netuid", netuid.into())].into_iter().chain(mecid).chain(rest)),
    )
}

pub fn direct_call(netuid: u16, mechanism: u8, row: &Row, version_key: u64) -> Call {
    let dests = Value::unnamed_composite(row.iter().map(|(uid, _)| uid.0.into()));
    let weights = Value::unnamed_composite(row.iter().map(|(_, value)| (*value).into()));
    call(
        "set_weights",
        netuid,
        mechanism,
        [("dests", dests), ("weights", weights), ("version_key", version_key.into())],
    )
}

pub fn timelock_call(netuid: u16, mechanism: u8, commit: &[u8], round: u64) -> Call {
    let rest = [
        ("commit", Value::from_bytes(commit)),
        ("reveal_round", round.into()),
        ("commit_reveal_version", REVEAL_VERSION.into()),
    ];
    call("commit_timelocked_weights", netuid, mechanism, rest)
}

impl Subtensor {
    /// Signs the row for whichever route the subnet has now, or says why it must wait.
    pub async fn sign_weights(
        &self,
        signer: &Signer,
        row: &[Weight],
        version_key: u64,
    ) -> Result<Result<Transaction, Postponement>> {
        let sign = async |node: &Node| {
            let signing = self.begin_signing(node).await?;
            let standing = self.standing_at(node, &signing.runtime, signing.best).await?;
            let age = standing.age();
            ensure!(
                age < STALE,
                "its best block is {} s old; it is out of sync, or this machine's clock is wrong",
                age.as_secs()
            );
            if let Some(postponement) = standing.postponement(row, version_key) {
                return Ok(Err(postponement));
            }
            let (netuid, mechanism, row) = (self.netuid(), self.0.settings.mechanism, on_chain(row));
            let call = if standing.route == Route::Direct {
                direct_call(netuid, mechanism, &row, version_key)
            } else {
                let round = standing.epochs.reveal_round(standing.now, signing.runtime.block_time()?);
                let plaintext = timelock::weights_plaintext(signer.hotkey(), &row, version_key);
                timelock_call(netuid, mechanism, &timelock::seal(&standing.beacon_key, round, &plaintext)?, round)
            };
            signing.sign(signer, &call, standing.route).map(Ok)
        };
        self.0.endpoints.with(sign).await
    }
}

impl Standing {
    fn postponement(&self, row: &[Weight], version_key: u64) -> Option<Postponement> {
        let (best, boundary) = (self.epochs.best, self.epochs.next_boundary());
        let next_epoch = boundary + Blocks(1);
        let allowed_at = if self.last_update == Block(0) { Block(0) } else { self.last_update + self.rate_limit };
        let has_moved = |weight: &Weight| {
            self.neurons.get(usize::from(weight.uid.0)).is_none_or(|neuron| neuron.hotkey != weight.hotkey)
        };
        let is_timelocked = self.route != Route::Direct;
        let (obstacle, until) = if let Some(obstacle) = self.obstacle(version_key) {
            (obstacle, next_epoch)
        } else if row.len() < self.least_weights.into() {
            (Obstacle::TooFewWeights(self.least_weights), next_epoch)
        } else if row.iter().any(has_moved) {
            (Obstacle::UidMoved, best)
        } else if best < allowed_at {
            (Obstacle::RateLimit, allowed_at)
        } else if is_timelocked && boundary.since(best).0 <= EPOCH_MARGIN.min(self.epochs.tempo / 2) {
            (Obstacle::EpochEnding, next_epoch)
        } else if is_timelocked && !self.may_commit {
            (Obstacle::TooManyCommits, next_epoch)
        } else {
            return None;
        };
        Some(Postponement { until: until.max(best + Blocks(1)), obstacle })
    }
}
