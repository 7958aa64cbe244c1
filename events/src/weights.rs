//! From shares by hotkey to the row of weights that the chain takes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Hotkey, Uid, chain::Chain};

/// Weights as the chain stores them.
pub type Row = Vec<(Uid, u16)>;

/// Who has earned what. The shares and the burn sum to 1, unless that is not yet known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Payout {
    pub shares: BTreeMap<Hotkey, f64>,
    pub burn: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weight {
    pub uid: Uid,
    pub hotkey: Hotkey,
    pub share: f64,
    pub value: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum NoWeights {
    #[error("some weight must burn, but the subnet owner's hotkey is not registered")]
    NoBurnUid,
    #[error("the shares are negative, not finite or all zero")]
    InvalidShares,
}

impl Payout {
    pub fn pay(&mut self, hotkey: Hotkey, share: f64) {
        if share > 0.0 {
            *self.shares.entry(hotkey).or_default() += share;
        }
    }

    /// The row in order of uid. A payee that holds no uid burns its share.
    pub fn resolve(&self, chain: &Chain) -> Result<Vec<Weight>, NoWeights> {
        let mut burn = self.burn;
        let mut by_uid = BTreeMap::new();
        for (&hotkey, &share) in &self.shares {
            match chain.uid(&hotkey) {
                Some(uid) => _ = by_uid.insert(uid, (hotkey, share)),
                None => burn += share,
            }
        }
        if burn > 0.0 {
            let owner = chain.owner().ok_or(NoWeights::NoBurnUid)?;
            let uid = chain.uid(&owner).ok_or(NoWeights::NoBurnUid)?;
            by_uid.entry(uid).or_insert((owner, 0.0)).1 += burn;
        }
        let shares: Vec<f64> = by_uid.values().map(|&(_, share)| share).collect();
        let row = by_uid.into_iter().zip(quantise(&shares)?);
        Ok(row
            .filter(|&(_, value)| value > 0)
            .map(|((uid, (hotkey, share)), value)| Weight { uid, hotkey, share, value })
            .collect())
    }
}

/// Scales the largest share to 65535 and rounds half to even, as Bittensor's SDK does.
pub fn quantise(shares: &[f64]) -> Result<Vec<u16>, NoWeights> {
    let largest = shares.iter().copied().fold(0.0, f64::max);
    if largest == 0.0 || shares.iter().any(|share| !share.is_finite() || *share < 0.0) {
        return Err(NoWeights::InvalidShares);
    }
    Ok(shares.iter().map(|share| (share / largest * f64::from(u16::MAX)).round_ties_even() as u16).collect())
}

pub fn on_chain(row: &[Weight]) -> Row {
    row.iter().map(|weight| (weight.uid, weight.value)).collect()
}

/// A uid's part of a row on chain.
pub fn share_in(row: &[(Uid, u16)], uid: Uid) -> f64 {
    let total: f64 = row.iter().map(|(_, value)| f64::from(*value)).sum();
    row.iter().find(|(paid, _)| *paid == uid).map_or(0.0, |(_, value)| f64::from(*value) / total.max(1.0))
}

pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e4).round() / 100.0)
}
