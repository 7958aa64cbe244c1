//! A hotkey's place on the subnet, and the subnet's terms for setting weights.

use std::{
    rc::Rc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use futures::try_join;
use regnal_events::{
    Block, Blocks, Digest, Hotkey, Uid,
    sending::{Obstacle, Route},
    weights::Row,
};
use subxt::ext::{scale_decode::DecodeAsType, scale_value::Value};

use crate::{
    Runtime, Subtensor, fields,
    items::{self, subtensor},
    node::{Node, Place},
    timelock::{self, Epochs},
};

/// The version of commit-reveal that [`crate::timelock`] writes.
pub(crate) const REVEAL_VERSION: u16 = 4;
const COMMITS_PER_EPOCH: usize = 10;
const API: &str = "SubnetInfoRuntimeApi";

#[derive(Clone, Debug)]
pub struct Standing {
    pub genesis: Digest,
    pub spec_version: u32,
    pub epochs: Epochs,
    /// The Unix time of the best block.
    pub now: Duration,
    /// By uid.
    pub neurons: Vec<Neuron>,
    pub uid: Option<Uid>,
    /// The hotkey's row on chain, whoever sent it.
    pub row: Row,
    pub last_update: Block,
    pub activity_cutoff: Blocks,
    pub rate_limit: Blocks,
    pub route: Route,
    pub least_weights: u16,
    pub(crate) beacon_key: Vec<u8>,
    pub(crate) may_commit: bool,
    /// The owner needs neither stake nor a permit.
    is_exempt: bool,
    stake_threshold: u64,
    version_key: u64,
    reveal_version: u16,
    has_mechanism: bool,
}

#[derive(Clone, Debug)]
pub struct Neuron {
    pub hotkey: Hotkey,
    pub stake: u64,
    pub has_permit: bool,
    /// Its share of the miners' emission in the last epoch.
    pub incentive: f64,
}

#[derive(DecodeAsType)]
#[decode_as_type(crate_path = "subxt::ext::scale_decode")]
pub(crate) struct Metagraph {
    owner_hotkey: [u8; 32],
    hotkeys: Vec<[u8; 32]>,
    validator_permit: Vec<bool>,
    total_stake: Vec<u64>,
    incentives: Vec<u16>,
}

impl Metagraph {
    pub fn neurons(&self) -> Vec<Neuron> {
        let neuron = |(uid, hotkey): (usize, &[u8; 32])| Neuron {
            hotkey: Hotkey(*hotkey),
            stake: self.total_stake.get(uid).copied().unwrap_or_default(),
            has_permit: self.validator_permit.get(uid).copied().unwrap_or_default(),
            incentive: self.incentives.get(uid).map_or(0.0, |share| f64::from(*share) / f64::from(u16::MAX)),
        };
        self.hotkeys.iter().enumerate().map(neuron).collect()
    }
}

impl Standing {
    /// What stops the hotkey from setting any weights at all, until a person acts.
    pub fn obstacle(&self, version_key: u64) -> Option<Obstacle> {
        let Some(own) = self.uid.and_then(|uid| self.neurons.get(usize::from(uid.0))) else {
            return Some(Obstacle::NotRegistered);
        };
        [
            (!self.has_mechanism, Obstacle::NoMechanism),
            (!self.is_exempt && own.stake < self.stake_threshold, Obstacle::TooLittleStake),
            (!self.is_exempt && !own.has_permit, Obstacle::NoPermit),
            (version_key < self.version_key, Obstacle::VersionKey(self.version_key)),
            (
                self.route != Route::Direct && self.reveal_version != REVEAL_VERSION,
                Obstacle::RevealVersion(self.reveal_version),
            ),
        ]
        .into_iter()
        .find_map(|(applies, obstacle)| applies.then_some(obstacle))
    }

    /// The last block in which the hotkey's weights still count.
    pub fn active_until(&self) -> Option<Block> {
        self.uid.map(|_| self.last_update + self.activity_cutoff)
    }

    /// How far the best block is behind this machine's clock.
    pub fn age(&self) -> Duration {
        (SystemTime::UNIX_EPOCH + self.now).elapsed().unwrap_or_default()
    }
}

impl Subtensor {
    /// At the best block, final or not.
    pub async fn standing(&self) -> Result<Standing> {
        let read = async |node: &Node| {
            let best = node.best().await?;
            self.standing_at(node, &node.runtime(best.hash).await?, best).await
        };
        self.0.endpoints.with(read).await
    }

    pub(crate) async fn metagraph(&self, node: &Node, runtime: &Runtime, at: Digest) -> Result<Metagraph> {
        let arguments = runtime.api_arguments(API, "get_metagraph", vec![self.netuid().into()])?;
        let answer = node.call(&format!("{API}_get_metagraph"), arguments, at).await?;
        let metagraph: Option<Metagraph> = runtime.api_answer(API, "get_metagraph", &answer)?;
        metagraph.with_context(|| format!("there is no subnet {}; check the netuid", self.netuid()))
    }

    pub(crate) async fn standing_at(&self, node: &Node, runtime: &Rc<Runtime>, best: Place) -> Result<Standing> {
        let of_subnet = [
            "Tempo",
            "LastEpochBlock",
            "PendingEpochAt",
            "SubnetEpochIndex",
            "RevealPeriodEpochs",
            "CommitRevealWeightsEnabled",
            "WeightsSetRateLimit",
            "WeightsVersionKey",
            "MinAllowedWeights",
            "MechanismCountCurrent",
            "ActivityCutoffFactorMilli",
        ];
        let (updates, threshold) = (subtensor("LastUpdate").at(self.index()), subtensor("StakeThreshold"));
        let reveal_version = subtensor("CommitRevealWeightsVersion");
        // Only newer runtimes have these.
        let [consensus, most_commits] =
            ["SubnetEpochConsensus", "MaxTimelockedCommitsPerHotkey"].map(|name| runtime.fit(self.of_subnet(name)));
        let items: Vec<_> = (of_subnet.map(|name| self.of_subnet(name)).into_iter())
            .chain([updates.clone(), threshold.clone(), reveal_version.clone(), items::now(), timelock::beacon()])
            .chain(consensus.iter().chain(&most_commits).cloned())
            .collect();
        let (values, metagraph) =
            try_join!(node.read(runtime, &items, best.hash), self.metagraph(node, runtime, best.hash))?;
        let number = |name| values.get::<u64>(&self.of_subnet(name));

        let neurons = metagraph.neurons();
        let place = neurons.iter().position(|neuron| neuron.hotkey == self.hotkey());
        let uid = place.map(|place| Uid(place as u16));
        let row = match uid {
            Some(uid) => self.row(node, runtime, uid, best.hash).await?,
            None => Row::new(),
        };

        let commits = [subtensor("TimelockedWeightCommits").at(self.index()).at(number("SubnetEpochIndex")?)];
        let commits: Vec<Value> = node.read(runtime, &commits, best.hash).await?.get(&commits[0])?;
        let own_commits = commits.iter().filter(|commit| fields::bytes(commit).starts_with(&self.hotkey().0)).count();
        let most_commits = most_commits.map(|item| values.optional::<u64>(&item)).transpose()?.flatten();
        let consensus = consensus.map(|item| values.optional::<Value>(&item)).transpose()?.flatten();
        let (tempo, reveal_period) = (number("Tempo")?, number("RevealPeriodEpochs")?);
        let is_timelocked = values.get(&self.of_subnet("CommitRevealWeightsEnabled"))?;
        let last_update = values.get::<Vec<u64>>(&updates)?.get(place.unwrap_or(usize::MAX)).copied();
        Ok(Standing {
            genesis: node.genesis,
            spec_version: runtime.spec_version(),
            epochs: Epochs {
                best: best.number,
                last_epoch_block: number("LastEpochBlock")?,
                pending_epoch_at: number("PendingEpochAt")?,
                tempo,
                reveal_period,
            },
            now: Duration::from_millis(values.get(&items::now())?),
            uid,
            row,
            last_update: Block(last_update.unwrap_or_default()),
            activity_cutoff: Blocks(number("ActivityCutoffFactorMilli")? * tempo / 1000),
            rate_limit: Blocks(number("WeightsSetRateLimit")?),
            route: if is_timelocked { Route::Timelock { epochs: reveal_period } } else { Route::Direct },
            least_weights: number("MinAllowedWeights")?.min(neurons.len() as u64) as u16,
            beacon_key: timelock::beacon_key(node, &values)?,
            may_commit: own_commits < most_commits.map_or(COMMITS_PER_EPOCH, |most| most as usize),
            is_exempt: Hotkey(metagraph.owner_hotkey) == self.hotkey()
                && consensus.is_none_or(|consensus| fields::variant(&consensus) != "Null"),
            stake_threshold: values.get(&threshold)?,
            version_key: number("WeightsVersionKey")?,
            reveal_version: values.get(&reveal_version)?,
            has_mechanism: u64::from(self.0.settings.mechanism) < number("MechanismCountCurrent")?,
            neurons,
        })
    }
}
