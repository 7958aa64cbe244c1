//! From finalized blocks to the changes that concern the subnet.
//!
//! Many blocks are read at once, each on its own. They are then compared, in order, with what is
//! known so far.

use std::{collections::BTreeSet, ops::RangeInclusive, pin::pin, rc::Rc};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt, stream, try_join};
use regnal_events::{
    Block, Digest, Hotkey, Uid,
    chain::{Chain, Change, Header, Subnet, Tenure},
    sending::extrinsic_hash,
    weights::Row,
};
use subxt::ext::{
    codec::{Compact, Decode},
    scale_decode::DecodeAsType,
};

use crate::{
    Runtime, Subtensor,
    items::{self, Item, subtensor, system},
    node::{Node, Place, Values},
    runtime::Event,
};

pub(crate) const PIPELINE: usize = 64;
/// A migration can change the metagraph with no event, so it is also read this often.
const CENSUS_EVERY: u64 = 360;

/// What storage gives for a hotkey with no owner on record.
const NOBODY: Hotkey = Hotkey([0; 32]);

const EVENTS: &[(&str, &str)] = &[
    ("Commitments", "Commitment"),
    ("Commitments", "TimelockCommitment"),
    ("Commitments", "CommitmentRevealed"),
    ("SubtensorModule", "AxonServed"),
    ("SubtensorModule", "NeuronRegistered"),
    ("SubtensorModule", "HotkeySwapped"),
    ("SubtensorModule", "HotkeySwappedOnSubnet"),
    ("SubtensorModule", "WeightsSet"),
    ("SubtensorModule", "TimelockedWeightsRevealed"),
];

#[derive(DecodeAsType)]
#[decode_as_type(crate_path = "subxt::ext::scale_decode")]
struct Account {
    nonce: u64,
}

/// All that one block says by itself.
struct Reading {
    place: Place,
    values: Values,
    activity: Activity,
    /// By uid, if there was reason to read them.
    neurons: Option<Vec<(Hotkey, Tenure)>>,
    commitments: Vec<Change>,
    applied: Option<Row>,
}

/// The subnet's events in one block.
#[derive(Default)]
pub(crate) struct Activity {
    registered: BTreeSet<Hotkey>,
    swaps: Vec<(Hotkey, Hotkey)>,
    /// In the order of each hotkey's last event, since only its last commitment is on record.
    pub committed: Vec<Hotkey>,
    pub revealed: Vec<Hotkey>,
    served: BTreeSet<Hotkey>,
    is_applied: bool,
}

impl Subtensor {
    /// Reports each of these blocks that is final, once and in order, and takes it into `known`.
    /// With nothing known, the first block also gives the whole metagraph.
    pub async fn follow(
        &self,
        known: &mut Chain,
        blocks: RangeInclusive<Block>,
        mut report: impl AsyncFnMut(Header, Vec<Change>) -> Result<()>,
    ) -> Result<()> {
        let pipeline = &self.0.pipeline;
        let work = async |node: &Node| {
            let first = known.head().map_or(blocks.start().0, |head| head.number.0 + 1);
            let last = node.finalized().await?.number.min(*blocks.end()).0;
            // An endpoint that limits its rate gets half the load after each failure.
            let width = pipeline.replace((pipeline.get() / 2).max(1));
            let read = |number| self.read(node, Block(number)).map(move |read| read.context(format!("block {number}")));
            let mut readings = pin!(stream::iter(first..=last).map(read).buffered(width));
            while let Some(reading) = readings.next().await {
                let (header, changes) = self.compare(node, known, reading?).await?;
                if let Err(refusal) = report(header, changes.clone()).await {
                    // That is no fault of the endpoint.
                    pipeline.set(width);
                    return Ok(Err(refusal));
                }
                known.take(header, &changes);
            }
            pipeline.set((width * 2).min(PIPELINE));
            Ok(Ok(()))
        };
        self.0.endpoints.with(work).await?
    }

    fn account(&self) -> Item {
        system("Account").of(self.hotkey())
    }

    fn own_uid(&self) -> Item {
        subtensor("Uids").at(self.netuid()).of(self.hotkey())
    }

    pub(crate) fn of_subnet(&self, name: &str) -> Item {
        subtensor(name).at(self.netuid())
    }

    pub(crate) async fn nonce_at(&self, node: &Node, runtime: &Rc<Runtime>, at: Digest) -> Result<u64> {
        Ok(node.read(runtime, &[self.account()], at).await?.get::<Account>(&self.account())?.nonce)
    }

    /// Reads items with the runtime that made the block. In an upgrade block, that is the parent's.
    pub(crate) async fn read_as_made(&self, node: &Node, number: Block, items: &[Item]) -> Result<(Place, Values)> {
        let (hash, upgrade) = (node.hash(number).await?, system("LastRuntimeUpgrade"));
        let items = [items, &[upgrade.clone(), items::now()]].concat();
        let guess = match node.runtimes().latest() {
            Some(runtime) => runtime,
            None => node.runtime(hash).await?,
        };
        let (place, mut values) = try_join!(node.place(hash), node.read(&guess, &items, hash))?;
        ensure!(
            number == Block(0) || values.raw(&items::now())?.is_some(),
            "there is a gap, since this node has no state for the block; add an archive node to the endpoints"
        );
        let made_by = values.raw(&upgrade)?.map(|mut bytes| Compact::<u32>::decode(&mut bytes)).transpose()?;
        let runtime = match made_by.and_then(|spec_version| node.runtimes().get(spec_version.0)) {
            Some(runtime) => runtime,
            None => node.runtime(if number == Block(0) { hash } else { place.parent }).await?,
        };
        if !Rc::ptr_eq(&runtime, &guess) {
            values = node.read(&runtime, &items, hash).await?;
        }
        Ok((place, values))
    }

    async fn read(&self, node: &Node, number: Block) -> Result<Reading> {
        let subnet = ["NetworksAdded", "NetworkRegisteredAt", "SubnetworkN", "SubnetOwnerHotkey", "SubnetEpochIndex"];
        let own = [system("Events"), self.account(), self.own_uid()];
        let items = [&subnet.map(|name| self.of_subnet(name))[..], &own].concat();
        let (place, values) = self.read_as_made(node, number, &items).await?;

        let uid = values.optional::<u16>(&self.own_uid())?;
        let events = values.runtime.events(values.raw(&system("Events"))?.unwrap_or_default(), EVENTS)?;
        let activity = self.activity(&events, uid)?;
        let is_changed = !activity.registered.is_empty() || !activity.swaps.is_empty();
        let neurons = async {
            if is_changed || number.0.is_multiple_of(CENSUS_EVERY) {
                return self.neurons(node, &values, place.hash).await.map(Some);
            }
            Ok(None)
        };
        let applied = async {
            match uid.filter(|_| activity.is_applied) {
                Some(uid) => self.row(node, &values.runtime, Uid(uid), place.hash).await.map(Some),
                None => Ok(None),
            }
        };
        let (neurons, commitments, applied) =
            try_join!(neurons, self.commitments(node, &values.runtime, &activity, place), applied)?;
        Ok(Reading { place, values, activity, neurons, commitments, applied })
    }

    fn activity(&self, events: &[Event], own_uid: Option<u16>) -> Result<Activity> {
        let (netuid, index, mut activity) = (self.netuid().into(), self.index().into(), Activity::default());
        for Event { name, fields, .. } in events {
            match *name {
                "HotkeySwappedOnSubnet" if fields.number("netuid", 3)? != netuid => {}
                "HotkeySwapped" | "HotkeySwappedOnSubnet" => {
                    activity.swaps.push((fields.hotkey("old_hotkey", 1)?, fields.hotkey("new_hotkey", 2)?));
                }
                "WeightsSet" | "TimelockedWeightsRevealed" if fields.number("netuid", 0)? != index => {}
                "WeightsSet" => activity.is_applied |= Some(fields.number("uid", 1)?) == own_uid.map(Into::into),
                "TimelockedWeightsRevealed" => activity.is_applied |= fields.hotkey("who", 1)? == self.hotkey(),
                _ if fields.number("netuid", 0)? != netuid => {}
                "AxonServed" => _ = activity.served.insert(fields.hotkey("hotkey", 1)?),
                "NeuronRegistered" => _ = activity.registered.insert(fields.hotkey("hotkey", 2)?),
                _ => {
                    let who = fields.hotkey("who", 1)?;
                    let list =
                        if *name == "CommitmentRevealed" { &mut activity.revealed } else { &mut activity.committed };
                    list.retain(|earlier| *earlier != who);
                    list.push(who);
                }
            }
        }
        Ok(activity)
    }

    /// From storage, since a runtime call at an upgrade block would run new code on old state.
    async fn neurons(&self, node: &Node, values: &Values, at: Digest) -> Result<Vec<(Hotkey, Tenure)>> {
        let uids = 0..values.get::<u16>(&self.of_subnet("SubnetworkN"))?;
        let keys: Vec<_> = uids.clone().map(|uid| self.of_subnet("Keys").at(uid)).collect();
        let values = node.read(&values.runtime, &keys, at).await?;
        let hotkeys = keys.iter().map(|item| values.hotkey(item)).collect::<Result<Vec<_>>>()?;
        let of_tenure = |(uid, hotkey): (u16, &Hotkey)| {
            [subtensor("Owner").of(*hotkey), self.of_subnet("BlockAtRegistration").at(uid)]
        };
        let items: Vec<_> = uids.zip(&hotkeys).map(of_tenure).collect();
        let values = node.read(&values.runtime, items.as_flattened(), at).await?;
        let neuron = |(hotkey, [owner, block]): (Hotkey, &[Item; 2])| {
            Ok((hotkey, Tenure { coldkey: values.hotkey(owner)?, registered_at: Block(values.get(block)?) }))
        };
        hotkeys.into_iter().zip(&items).map(neuron).collect()
    }

    pub(crate) async fn row(&self, node: &Node, runtime: &Rc<Runtime>, uid: Uid, at: Digest) -> Result<Row> {
        let item = [subtensor("Weights").at(self.index()).at(uid.0)];
        let row: Vec<(u16, u16)> = node.read(runtime, &item, at).await?.get(&item[0])?;
        let mut row: Row = row.into_iter().map(|(uid, value)| (Uid(uid), value)).collect();
        row.sort_unstable();
        Ok(row)
    }

    async fn compare(&self, node: &Node, known: &Chain, reading: Reading) -> Result<(Header, Vec<Change>)> {
        let Reading { place: place @ Place { number, hash, parent }, values, activity, neurons, .. } = reading;
        ensure!(
            known.head().is_none_or(|head| head.hash == parent),
            "its block {number} does not follow the last block in the log, so it is on another chain"
        );
        let epoch = values.get(&self.of_subnet("SubnetEpochIndex"))?;
        let header = Header { number, hash, unix_ms: values.get(&items::now())?, epoch };
        let subnet = Subnet {
            genesis: node.genesis,
            netuid: self.netuid(),
            mechanism: self.0.settings.mechanism,
            registered_at: Block(values.get(&self.of_subnet("NetworkRegisteredAt"))?),
        };
        let exists = values.get::<bool>(&self.of_subnet("NetworksAdded"))?;

        let mut changes = Vec::new();
        match known.subnet() {
            None => {
                ensure!(exists, "there is no subnet {} at block {number}; check the netuid", subnet.netuid);
                let count = [self.of_subnet("MechanismCountCurrent")];
                let count = node.read(&values.runtime, &count, hash).await?.get::<u8>(&count[0])?;
                ensure!(
                    subnet.mechanism < count,
                    "the subnet has no mechanism {}; correct `chain.mechanism`",
                    subnet.mechanism
                );
                changes.push(Change::Subnet(subnet));
            }
            Some(_) if known.is_dissolved() => return Ok((Header { epoch: known.epoch(), ..header }, changes)),
            Some(ours) if !exists || ours != subnet => return Ok((header, vec![Change::Dissolved])),
            Some(_) => {}
        }
        let owner = values.hotkey(&self.of_subnet("SubnetOwnerHotkey"))?;
        changes.extend((known.owner() != Some(owner)).then_some(Change::Owner(owner)));
        let is_resized = usize::from(values.get::<u16>(&self.of_subnet("SubnetworkN"))?) != known.uids().len();
        match neurons {
            Some(neurons) => changes.extend(activity.differences(known, &neurons)),
            None if is_resized => {
                changes.extend(activity.differences(known, &self.neurons(node, &values, hash).await?))
            }
            None => {}
        }
        if self.0.settings.watches_peers {
            if known.head().is_none_or(|head| head.epoch != epoch) || !activity.committed.is_empty() {
                changes.push(self.stakes(node, hash).await?);
            }
            let hotkeys = Vec::from_iter(&activity.served | &activity.committed.iter().copied().collect());
            changes.extend(self.axons(node, &values.runtime, &hotkeys, hash).await?);
        }
        changes.extend(reading.commitments);
        if known.head().is_some() {
            changes.extend(self.own_transactions(node, &values, place).await?);
        }
        changes.extend(reading.applied.map(Change::WeightsApplied));
        Ok((header, changes))
    }

    /// A block's body is fetched only if the hotkey's nonce moved in it.
    async fn own_transactions(&self, node: &Node, values: &Values, place: Place) -> Result<Vec<Change>> {
        let nonce = values.get::<Account>(&self.account())?.nonce;
        let before = match self.0.nonce.replace(Some((place.hash, nonce))) {
            Some((hash, before)) if hash == place.parent => before,
            _ => self.nonce_at(node, &values.runtime, place.parent).await?,
        };
        if nonce == before {
            return Ok(Vec::new());
        }
        // After its length, a signed extrinsic has its version, the kind of address, and the key.
        let start = [&[0x84, 0], &self.hotkey().0[..]].concat();
        let is_ours = |mut bytes: &[u8]| Compact::<u32>::decode(&mut bytes).is_ok() && bytes.starts_with(&start);
        let events = values.raw(&system("Events"))?.unwrap_or_default();
        let extrinsics = node.extrinsics(place.hash).await?;
        let ours = extrinsics.iter().enumerate().filter(|(_, bytes)| is_ours(bytes));
        ours.map(|(index, bytes)| {
            Ok(Change::Included { hash: extrinsic_hash(bytes), failure: values.runtime.failure(events, index)? })
        })
        .collect()
    }
}

impl Activity {
    /// The changes that make the known metagraph into `neurons`.
    fn differences(&self, known: &Chain, neurons: &[(Hotkey, Tenure)]) -> Vec<Change> {
        let hotkeys = neurons.iter().map(|(hotkey, _)| hotkey);
        let now: BTreeSet<&Hotkey> = hotkeys.clone().collect();
        let (mut uids, mut changes) = (known.uids().clone(), Vec::new());
        for &old in known.uids().keys() {
            let new = self.swaps.iter().fold(old, |hotkey, &(from, to)| if from == hotkey { to } else { hotkey });
            let has_left = !now.contains(&old) || self.registered.contains(&old);
            if new != old && now.contains(&new) && has_left && !uids.contains_key(&new) {
                let uid = uids.remove(&old);
                uids.extend(uid.map(|uid| (new, uid)));
                changes.push(Change::Swapped { old, new });
            } else if has_left {
                uids.remove(&old);
                changes.push(Change::Deregistered(old));
            }
        }
        let placed = (0..).map(Uid).zip(hotkeys).filter(|(uid, hotkey)| uids.get(hotkey) != Some(uid));
        changes.extend(placed.map(|(uid, &hotkey)| Change::Registered { hotkey, uid }));
        let is_news = |(hotkey, tenure): &&(Hotkey, Tenure)| {
            let stayed = known.tenure(hotkey).filter(|_| uids.contains_key(hotkey));
            tenure.coldkey != NOBODY && stayed != Some(*tenure)
        };
        changes.extend(neurons.iter().filter(is_news).map(|&(hotkey, tenure)| Change::Held { hotkey, tenure }));
        changes
    }
}
