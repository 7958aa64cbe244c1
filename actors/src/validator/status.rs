//! How a running node is doing.

use std::collections::BTreeMap;

use regnal_chain::Standing;
use regnal_events::{
    Alarm, Block, Blocks, Hotkey, Reign, Rulebook, State, Uid, Waiting,
    weights::{on_chain, share_in},
};
use serde::{Deserialize, Serialize};

use super::Running;
use crate::{Competition, packages::Usage, remote::Report, worker::Confinement};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub netuid: u16,
    pub hotkey: Option<Hotkey>,
    pub uid: Option<Uid>,
    pub shadow: bool,
    pub paused: bool,
    pub burning: bool,
    pub rules_change_at: Option<Block>,
    pub endpoint: String,
    /// The last block that the node has decided on.
    pub block: Block,
    /// How far that is behind the finalized head, while the chain is in sight.
    pub lag: Option<Blocks>,
    pub kings: Vec<Reign>,
    pub queue: Vec<Waiting>,
    /// Where the latest row is: `none`, `shadow`, `withheld`, `intended`, `live`, `committed`, `applied` or `lost`.
    pub weights: String,
    pub applied_at: Option<Block>,
    pub blocks_until_inactive: Option<Blocks>,
    pub shares: Vec<Share>,
    /// The share of weight that would have to move to make the hotkey's row on chain into ours.
    pub difference: Option<f64>,
    pub disk: Usage,
    /// Of the latest child process, once there has been one.
    pub confinement: Option<Confinement>,
    pub fleet: Option<Report>,
    pub alarms: Vec<Alarm>,
    /// Why jobs last failed, by job.
    pub causes: BTreeMap<String, String>,
}

/// One uid's share in three rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub uid: Uid,
    pub hotkey: Hotkey,
    pub is_burn: bool,
    /// In the latest row that this node chose.
    pub ours: f64,
    /// In this hotkey's row on chain.
    pub on_chain: f64,
    /// Of what the subnet's miners were paid in the last epoch.
    pub paid: f64,
}

impl<R: Competition> Running<R> {
    pub(super) fn status(&self) -> Status {
        let (view, vitals) = (self.view.borrow().clone(), self.vitals.borrow());
        let (state, standing, role) = (&view.state, vitals.standing.as_ref(), view.state.role());
        let sending = state.sending();
        let weights = [
            (sending.chosen.is_empty(), "none"),
            (role.shadow, "shadow"),
            (state.is_silent(), "withheld"),
            (sending.intended.is_some(), "intended"),
            (sending.is_row_live(), "live"),
            (!sending.committed.is_empty(), "committed"),
            (sending.applied.as_ref().is_some_and(|(_, row)| *row == on_chain(&sending.chosen)), "applied"),
        ];
        let shares = shares(state, standing);
        let are_comparable =
            shares.iter().any(|share| share.ours > 0.0) && shares.iter().any(|share| share.on_chain > 0.0);
        Status {
            netuid: self.config.chain.netuid,
            hotkey: role.validator,
            uid: role.validator.and_then(|hotkey| state.chain().uid(&hotkey)),
            shadow: role.shadow,
            paused: state.chain().is_paused(),
            burning: state.is_burning(),
            rules_change_at: state.coming_rules().map(|(from, _)| state.chain().block_by(*from)),
            endpoint: self.subtensor.endpoint(),
            block: view.head(),
            lag: view
                .finalized
                .filter(|_| state.chain().head().is_some() && vitals.chain_trouble.is_none())
                .map(|head| head.since(view.head())),
            kings: state.kings().collect(),
            queue: state.queue(),
            weights: weights.iter().find(|(holds, _)| *holds).map_or("lost", |(_, word)| word).into(),
            applied_at: sending.applied.as_ref().map(|(block, _)| *block),
            blocks_until_inactive: standing
                .and_then(|standing| Some(standing.active_until()?.since(standing.epochs.best))),
            difference: are_comparable
                .then(|| shares.iter().map(|share| (share.ours - share.on_chain).abs()).sum::<f64>() / 2.0),
            shares,
            disk: vitals.usage,
            confinement: self.surroundings.sandbox.confinement(),
            fleet: self.fleet.as_ref().map(|fleet| fleet.report()),
            alarms: self.alarms(),
            causes: view.causes.iter().map(|(key, cause)| (key.0.clone(), cause.clone())).collect(),
        }
    }
}

fn shares<R: Rulebook>(state: &State<R>, standing: Option<&Standing>) -> Vec<Share> {
    let (chain, ours) = (state.chain(), on_chain(&state.sending().chosen));
    // The log learns of a new row at once, and the standing is read only now and then.
    let applied = state
        .sending()
        .applied
        .as_ref()
        .filter(|(block, _)| standing.is_none_or(|standing| *block >= standing.epochs.best));
    let theirs = applied.map(|(_, row)| row).or(standing.map(|standing| &standing.row));
    let share = |(&hotkey, &uid): (&Hotkey, &Uid)| Share {
        uid,
        hotkey,
        is_burn: chain.owner() == Some(hotkey),
        ours: share_in(&ours, uid),
        on_chain: theirs.map_or(0.0, |row| share_in(row, uid)),
        paid: standing
            .and_then(|standing| standing.neurons.get(usize::from(uid.0)))
            .map_or(0.0, |neuron| neuron.incentive),
    };
    let mut shares: Vec<_> =
        chain.uids().iter().map(share).filter(|share| share.ours + share.on_chain + share.paid > 0.0).collect();
    let largest = |share: &Share| share.ours.max(share.on_chain).max(share.paid);
    shares.sort_by(|a, b| largest(b).total_cmp(&largest(a)).then(a.uid.cmp(&b.uid)));
    shares
}
