//! Blocks, and storage as it was at each.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use regnal_chain::{
    Runtime,
    items::{self, Item, subtensor, system},
    timelock::round_at,
    wallet::Signer,
};
use regnal_events::{Digest, Hotkey};
use subxt::{
    events::Phase,
    ext::{
        codec::{Compact, Encode},
        frame_decode::storage::StorageTypeInfo,
        scale_decode::DecodeAsType,
        scale_encode::EncodeAsType,
        scale_value::{self, Composite, Value, ValueDef},
    },
};

use crate::{beacon, neurons::Neuron, pool::Pending};

pub const NETUID: u16 = 34;
const SPEC_VERSION: u32 = 461;

/// A value from each block in which it changed.
type Past = Vec<(u64, Option<Arc<[u8]>>)>;

pub struct Ledger {
    pub(crate) blocks: Vec<Block>,
    pub(crate) numbers: HashMap<Digest, u64>,
    storage: BTreeMap<Vec<u8>, Past>,
    /// What makes the next block.
    pub(crate) code: Code,
    pub(crate) next_code: Option<Code>,
    pub(crate) events: Vec<Vec<u8>>,
    pub(crate) phase: Phase,
    pub(crate) neurons: Vec<Neuron>,
    /// Commitments under timelock: who, the ciphertext and its round.
    pub(crate) sealed: Vec<(Hotkey, Vec<u8>, u64)>,
    pub(crate) pool: Vec<Pending>,
    /// Every transaction that the pool was offered, taken or not.
    pub offered: Vec<Vec<u8>>,
    pub finality_lag: u64,
    /// Transactions stay in the pool while this is set.
    pub is_congested: bool,
    /// No pulse reaches the chain while this is set.
    pub is_beacon_down: bool,
    /// Other subnets' events, in every block.
    pub noise: usize,
    started: Duration,
}

#[derive(Clone)]
pub(crate) struct Code {
    pub metadata: Arc<[u8]>,
    pub runtime: Arc<Runtime>,
}

pub(crate) struct Block {
    pub hash: Digest,
    pub extrinsics: Vec<Vec<u8>>,
    /// In its final state.
    pub code: Code,
    pub neurons: Arc<[Neuron]>,
}

impl Code {
    pub fn new(metadata: Vec<u8>, spec_version: u32) -> Self {
        let runtime = Runtime::new(&metadata, spec_version, 1, Digest::default()).expect("the metadata is sound");
        Self { metadata: metadata.into(), runtime: runtime.into() }
    }

    /// The value whose every byte is zero, with some fields set.
    pub fn blank(&self, ty: u32, fields: Vec<(&str, Value)>) -> Value {
        let mut value = Value::decode_as_type(&mut [0; 4096].as_slice(), ty, self.runtime.metadata().types())
            .expect("zeros decode");
        if let ValueDef::Composite(Composite::Named(all)) = &mut value.value {
            for (name, field) in fields {
                all.iter_mut().find(|(known, _)| known == name).expect("the type has the field").1 = field;
            }
        }
        value
    }
}

impl Ledger {
    pub(crate) fn new(metadata: Vec<u8>, name: &str) -> Self {
        let mut ledger = Self {
            blocks: Vec::new(),
            numbers: HashMap::new(),
            storage: BTreeMap::new(),
            code: Code::new(metadata, SPEC_VERSION),
            next_code: None,
            events: Vec::new(),
            phase: Phase::Initialization,
            neurons: Vec::new(),
            sealed: Vec::new(),
            pool: Vec::new(),
            offered: Vec::new(),
            finality_lag: 0,
            is_congested: false,
            is_beacon_down: false,
            noise: 0,
            started: SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970"),
        };
        let owner = Signer::development("owner").hotkey();
        for (name, value) in
            [("Tempo", 360), ("MinAllowedWeights", 1), ("WeightsSetRateLimit", 100), ("RevealPeriodEpochs", 1)]
        {
            ledger.set_subnet(name, value);
        }
        ledger.set(&subtensor("NetworksAdded").at(NETUID), true);
        ledger.set(&subtensor("SubnetOwnerHotkey").at(NETUID), owner.0);
        let key = hex::decode(beacon::PUBLIC_KEY).expect("it is hex");
        ledger.set_fields(&Item::new("Drand", "BeaconConfig"), vec![("public_key", Value::from_bytes(key))]);
        ledger.register(owner);
        ledger.close(Digest::of(name), Vec::new());
        ledger.seal(1);
        ledger
    }

    pub fn best(&self) -> u64 {
        self.blocks.len() as u64 - 1
    }

    pub fn finalized(&self) -> u64 {
        self.best().saturating_sub(self.finality_lag)
    }

    /// The block being built.
    pub(crate) fn number(&self) -> u64 {
        self.blocks.len() as u64
    }

    fn now(&self) -> Duration {
        self.started + self.code.runtime.block_time().expect("the runtime has a block time") * self.number() as u32
    }

    /// Makes blocks. Inside each: reveals, then the epoch, then the pool's transactions.
    pub fn seal(&mut self, blocks: u64) {
        for _ in 0..blocks {
            let number = self.number();
            if !self.is_beacon_down {
                self.set(&Item::new("Drand", "LastStoredRound"), round_at(self.now()));
            }
            if number - self.subnet("LastEpochBlock") >= self.subnet("Tempo") {
                self.set_subnet("LastEpochBlock", number);
                self.set_subnet("SubnetEpochIndex", self.subnet("SubnetEpochIndex") + 1);
            }
            self.reveal_weights();
            self.reveal_commitments();
            if self.noise > 0 {
                let stranger = Value::from_bytes([7; 32]);
                self.emit(
                    "SubtensorModule",
                    "AutoStakeAdded",
                    vec![(NETUID + 1).into(), stranger.clone(), stranger.clone(), stranger, 1_u64.into()],
                );
                let event = self.events.last().cloned().expect("it was just emitted");
                self.events.extend(vec![event; self.noise - 1]);
            }
            let extrinsics = self.include();
            self.close(
                Digest::of_parts(&[&self.blocks[self.best() as usize].hash.0, &extrinsics.concat()]),
                extrinsics,
            );
        }
    }

    fn close(&mut self, hash: Digest, extrinsics: Vec<Vec<u8>>) {
        self.set(&items::now(), self.now().as_millis() as u64);
        self.put(
            &system("LastRuntimeUpgrade"),
            Some((Compact(self.code.runtime.spec_version()), "node-subtensor").encode()),
        );
        let events = std::mem::take(&mut self.events);
        self.put(&system("Events"), Some([Compact(events.len() as u32).encode(), events.concat()].concat()));
        self.code = self.next_code.take().unwrap_or_else(|| self.code.clone());
        self.numbers.insert(hash, self.number());
        let unchanged =
            self.blocks.last().map(|block| block.neurons.clone()).filter(|neurons| **neurons == *self.neurons);
        let neurons = unchanged.unwrap_or_else(|| self.neurons.as_slice().into());
        self.blocks.push(Block { hash, extrinsics, code: self.code.clone(), neurons });
        self.phase = Phase::Initialization;
    }

    pub(crate) fn raw(&self, key: &[u8], at: u64) -> Option<&[u8]> {
        let history = self.storage.get(key)?;
        history[..history.partition_point(|(from, _)| *from <= at)].last()?.1.as_deref()
    }

    /// As the block being built has it.
    pub fn get<T: DecodeAsType>(&self, item: &Item) -> Option<T> {
        let runtime = &self.code.runtime;
        runtime
            .value(item, self.raw(&runtime.key(item).expect("the item exists"), u64::MAX))
            .expect("the value has that type")
    }

    pub fn subnet(&self, name: &str) -> u64 {
        self.get(&subtensor(name).at(NETUID)).expect("the item has a default")
    }

    pub fn set_subnet(&mut self, name: &str, value: u64) {
        self.set(&subtensor(name).at(NETUID), value);
    }

    pub fn set(&mut self, item: &Item, value: impl EncodeAsType) {
        let bytes = value.encode_as_type(self.type_of(item), self.code.runtime.metadata().types());
        self.put(item, Some(bytes.unwrap_or_else(|error| panic!("{item}: {error}"))));
    }

    pub(crate) fn set_fields(&mut self, item: &Item, fields: Vec<(&str, Value)>) {
        self.set(item, self.code.blank(self.type_of(item), fields));
    }

    fn type_of(&self, item: &Item) -> u32 {
        self.code.runtime.metadata().storage_info(&item.pallet, &item.name).expect("the item exists").value_id
    }

    pub(crate) fn put(&mut self, item: &Item, bytes: Option<Vec<u8>>) {
        let (key, number) = (self.code.runtime.key(item).expect("the item exists"), self.number());
        self.storage.entry(key).or_default().push((number, bytes.map(Into::into)));
    }

    /// Fields that are left out are blank.
    pub(crate) fn emit(&mut self, pallet: &str, name: &str, fields: Vec<Value>) {
        let metadata = self.code.runtime.metadata();
        let pallet = metadata.pallet_by_name(pallet).expect("the pallet exists");
        let variant = pallet
            .event_variants()
            .into_iter()
            .flatten()
            .find(|variant| variant.name == name)
            .expect("the event exists");
        let (mut bytes, mut fields) = ((self.phase, pallet.event_index(), variant.index).encode(), fields.into_iter());
        for field in &variant.fields {
            let value = fields.next().unwrap_or_else(|| self.code.blank(field.ty.id, Vec::new()));
            scale_value::scale::encode_as_type(&value, field.ty.id, metadata.types(), &mut bytes)
                .unwrap_or_else(|error| panic!("{name}: {error}"));
        }
        // No topics.
        bytes.push(0);
        self.events.push(bytes);
    }
}

pub(crate) fn account(hotkey: Hotkey) -> Value {
    Value::from_bytes(hotkey.0)
}
