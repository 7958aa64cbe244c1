//! A chain in memory, with one subnet, that makes a block when it is told to.
//!
//! Everything in it follows from what it is told, except the validator's transactions. It keeps those in
//! files, so telling it the same again rebuilds the same chain.

use std::{cell::RefCell, collections::BTreeMap, fs, ops::RangeInclusive, path::PathBuf, rc::Rc};

use anyhow::{Context, Result};
use regnal_events::{
    Block, Blocks, Digest, Hotkey, Seconds, Time, Uid,
    chain::{self, Change, Header, Tenure},
    codec,
    sending::{Obstacle, Postponement, Route, Transaction, extrinsic_hash},
    weights::{Row, Weight, on_chain},
};
use regnal_storage::durable::{self, Access};
use serde::{Deserialize, Serialize};

use super::{Chain, dev_hotkey};

const ERA: Blocks = Blocks(32);
const STAKE_RAO: u64 = 1_000_000_000_000_000;
const TEMPO: u64 = 360;
/// 2027-01-01T00:00:00Z.
const GENESIS: Time = Time(1_798_761_600);

#[derive(Clone)]
pub struct Embedded(Rc<RefCell<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// The block being built. All before it are final.
    building: Block,
    pending: Vec<Change>,
    remarks: Vec<Digest>,
    /// The blocks in which something happened, each with a hash of everything so far.
    eventful: BTreeMap<Block, (Digest, Vec<Change>)>,
    /// By uid.
    neurons: Vec<Option<Hotkey>>,
    /// Each with its hash, by the last block that was final when it was taken.
    calls: BTreeMap<Block, (Digest, Call)>,
    dir: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
enum Call {
    SetWeights(Row),
    Commit(Vec<u8>),
}

impl Embedded {
    /// The name of the validator's development key.
    pub const VALIDATOR: &str = "subnet validator";

    pub fn open(dir: PathBuf) -> Result<Self> {
        durable::create_dir(&dir)?;
        let mut calls = BTreeMap::new();
        for entry in fs::read_dir(&dir)? {
            let entry = entry?;
            if let Ok(block) = entry.file_name().to_string_lossy().parse() {
                let bytes = fs::read(entry.path())?;
                let call = call_of(&bytes).with_context(|| format!("cannot read {}", entry.path().display()))?;
                calls.insert(Block(block), (extrinsic_hash(&bytes), call));
            }
        }
        let chain = Self(Rc::new(RefCell::new(Ledger { calls, dir, ..Ledger::default() })));
        let owner = dev_hotkey("subnet owner");
        chain.register(owner, owner);
        let validator = dev_hotkey(Self::VALIDATOR);
        chain.register(validator, validator);
        chain.0.borrow_mut().pending.push(Change::Owner(owner));
        Ok(chain)
    }

    pub fn time_of(block: Block) -> Time {
        GENESIS + Seconds(block.0 * Seconds::BLOCK.0)
    }

    pub fn header(&self, number: Block) -> Header {
        self.0.borrow().header(number)
    }

    /// The block being built.
    pub fn building(&self) -> Block {
        self.0.borrow().building
    }

    /// The last block that was final when a transaction was taken.
    pub fn last_send(&self) -> Option<Block> {
        self.0.borrow().calls.keys().next_back().copied()
    }

    /// Gives the hotkey the lowest free uid, unless it has one.
    pub fn register(&self, hotkey: Hotkey, coldkey: Hotkey) {
        let ledger = &mut *self.0.borrow_mut();
        if ledger.uid(&hotkey).is_none() {
            let uid = ledger.neurons.iter().position(Option::is_none).unwrap_or(ledger.neurons.len());
            ledger.neurons.resize(ledger.neurons.len().max(uid + 1), None);
            ledger.neurons[uid] = Some(hotkey);
            ledger.pending.push(Change::Registered { hotkey, uid: Uid(uid as u16) });
            ledger.pending.push(Change::Held { hotkey, tenure: Tenure { coldkey, registered_at: ledger.building } });
        }
    }

    pub fn deregister(&self, hotkey: Hotkey) {
        let ledger = &mut *self.0.borrow_mut();
        if let Some(Uid(uid)) = ledger.uid(&hotkey) {
            ledger.neurons[usize::from(uid)] = None;
            ledger.pending.push(Change::Deregistered(hotkey));
        }
    }

    pub fn commit(&self, hotkey: Hotkey, text: Vec<u8>) {
        self.0.borrow_mut().pending.push(Change::Committed { hotkey, fields: vec![text] });
    }

    /// Makes the validator the only one with a permit.
    pub fn stake_validator(&self) {
        self.0.borrow_mut().pending.push(Change::Staked(vec![(dev_hotkey(Self::VALIDATOR), STAKE_RAO)]));
    }

    /// Changes the hash of this block and of all later ones, and nothing else.
    pub fn remark(&self, remark: Digest) {
        self.0.borrow_mut().remarks.push(remark);
    }

    /// Finalizes the block being built. A transaction applies in the block after it was taken.
    pub fn seal(&self) {
        let ledger = &mut *self.0.borrow_mut();
        let number = ledger.building;
        if let Some((hash, call)) = number.0.checked_sub(1).and_then(|before| ledger.calls.get(&Block(before))).cloned()
        {
            let effect = match call {
                Call::SetWeights(row) => Change::WeightsApplied(row),
                Call::Commit(text) => Change::Committed { hotkey: dev_hotkey(Self::VALIDATOR), fields: vec![text] },
            };
            ledger.pending.extend([Change::Included { hash, failure: None }, effect]);
        }
        if !ledger.pending.is_empty() || !ledger.remarks.is_empty() {
            let content = (ledger.header(number).hash, std::mem::take(&mut ledger.remarks), &ledger.pending);
            let hash = Digest::of(codec::encode(&content));
            ledger.eventful.insert(number, (hash, std::mem::take(&mut ledger.pending)));
        }
        ledger.building = number + Blocks(1);
    }
}

impl Ledger {
    fn uid(&self, hotkey: &Hotkey) -> Option<Uid> {
        self.neurons.iter().position(|holder| *holder == Some(*hotkey)).map(|uid| Uid(uid as u16))
    }

    fn header(&self, number: Block) -> Header {
        let past = self.eventful.range(..=number).next_back().map(|(_, (hash, _))| *hash).unwrap_or_default();
        let hash = Digest::of_parts(&[&past.0, &number.0.to_le_bytes()]);
        Header { number, hash, unix_ms: Embedded::time_of(number).0 * 1000, epoch: number.0 / TEMPO }
    }

    fn sign(&self, call: Call) -> Transaction {
        Transaction {
            bytes: codec::encode(&(self.building, call)),
            last_block: self.building + ERA,
            route: Route::Direct,
        }
    }

    fn finalized(&self) -> Result<Block> {
        self.building.0.checked_sub(1).map(Block).context("the chain has no block yet")
    }
}

impl Chain for Embedded {
    async fn finalized(&self, _: Block) -> Result<Block> {
        self.0.borrow().finalized()
    }

    async fn follow(
        &self,
        known: &mut chain::Chain,
        blocks: RangeInclusive<Block>,
        mut report: impl AsyncFnMut(Header, Vec<Change>) -> Result<()>,
    ) -> Result<()> {
        for number in known.head().map_or(blocks.start().0, |head| head.number.0 + 1)..=blocks.end().0 {
            let header = self.header(Block(number));
            let changes =
                self.0.borrow().eventful.get(&header.number).map(|(_, changes)| changes.clone()).unwrap_or_default();
            report(header, changes.clone()).await?;
            known.take(header, &changes);
        }
        Ok(())
    }

    async fn sign(&self, row: &[Weight]) -> Result<Result<Transaction, Postponement>> {
        let ledger = self.0.borrow();
        if row.iter().any(|weight| ledger.uid(&weight.hotkey) != Some(weight.uid)) {
            return Ok(Err(Postponement { until: ledger.building, obstacle: Obstacle::UidMoved }));
        }
        Ok(Ok(ledger.sign(Call::SetWeights(on_chain(row)))))
    }

    async fn sign_commitment(&self, text: &[u8]) -> Result<Transaction> {
        Ok(self.0.borrow().sign(Call::Commit(text.into())))
    }

    async fn send(&self, transaction: &Transaction) -> Result<Result<(), String>> {
        let (ledger, call) = (&mut *self.0.borrow_mut(), call_of(&transaction.bytes)?);
        let is_valid = |row: &Row| {
            row.is_sorted_by(|a, b| a.0 < b.0)
                && row.last().is_some_and(|(uid, _)| usize::from(uid.0) < ledger.neurons.len())
        };
        if matches!(&call, Call::SetWeights(row) if !is_valid(row)) {
            return Ok(Err("the row is empty, or names a uid twice or one that does not exist".into()));
        }
        let block = ledger.finalized()?;
        durable::write(&ledger.dir.join(block.to_string()), &transaction.bytes, Access::Everyone)?;
        ledger.calls.insert(block, (extrinsic_hash(&transaction.bytes), call));
        Ok(Ok(()))
    }
}

fn call_of(transaction: &[u8]) -> Result<Call> {
    Ok(codec::decode::<(Block, Call)>(transaction)?.1)
}
