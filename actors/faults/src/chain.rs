//! A chain with a pool, late finality and timelocks, which keeps a record of what it was sent.

use fastrand::Rng;
use regnal_events::{
    Block, Blocks, Digest, Hotkey, Uid,
    chain::{Change, Header},
    codec,
    sending::{Obstacle, Postponement, Route, Transaction},
    weights::{Row, Weight},
};

use crate::{
    game::Game,
    script::{Deed, Script, hotkey},
};

const TEMPO: u64 = 16;
const ERA: Blocks = Blocks(12);
const RATE_LIMIT: Blocks = Blocks(4);

pub struct Chain {
    pub blocks: Vec<(Header, Vec<Change>)>,
    /// By uid, at each block.
    pub metagraphs: Vec<Vec<Hotkey>>,
    pub finalized: Block,
    /// The block, miner and model of each.
    pub commitments: Vec<(Block, Hotkey, usize)>,
    /// Each transaction that reached the pool, and whether another was then still alive.
    pub received: Vec<(Transaction, bool)>,
    pub applied: Row,
    pool: Option<Transaction>,
    included: Vec<Digest>,
    /// Each with the epoch in which it opens.
    timelocked: Vec<(u64, Row)>,
    is_timelocked: bool,
    last_update: Block,
    signatures: u64,
}

impl Chain {
    /// The owner has uid 0, and the validator uid 1.
    pub fn new<G: Game>(rng: &mut Rng) -> Self {
        let neurons: Vec<_> = [hotkey(0), hotkey(1)].into_iter().chain(Script::miners::<G>()).collect();
        let registered = (0..).map(Uid).zip(&neurons).map(|(uid, &hotkey)| Change::Registered { hotkey, uid });
        let stakes = G::WATCHES_PEERS.then(|| Change::Staked(vec![(hotkey(1), 1)]));
        Self {
            blocks: vec![(header(Block(0)), registered.chain([Change::Owner(hotkey(0))]).chain(stakes).collect())],
            metagraphs: vec![neurons],
            finalized: Block(0),
            commitments: Vec::new(),
            received: Vec::new(),
            applied: Row::new(),
            pool: None,
            included: Vec::new(),
            timelocked: Vec::new(),
            is_timelocked: rng.bool(),
            last_update: Block(0),
            signatures: 0,
        }
    }

    pub fn best(&self) -> Block {
        Block(self.blocks.len() as u64 - 1)
    }

    pub fn neurons(&self) -> &[Hotkey] {
        &self.metagraphs[self.blocks.len() - 1]
    }

    pub fn grow<G: Game>(&mut self, rng: &mut Rng, deed: Option<&Deed<G>>, is_faulty: bool) {
        let (header, mut neurons, mut changes) = (header(self.best() + Blocks(1)), self.neurons().to_vec(), Vec::new());
        let uid_of = |miner: &Hotkey| {
            neurons.iter().position(|neuron| neuron == miner).expect("the script picks registered miners")
        };
        let newcomer = hotkey(1000 + header.number.0 as u32);
        match deed {
            Some(&Deed::Commit { miner, model }) => {
                let text = G::commitment(model, &miner, header.number);
                changes.push(Change::Committed { hotkey: miner, fields: text.lines().map(Into::into).collect() });
                self.commitments.push((header.number, miner, model));
            }
            Some(Deed::Evict(miner)) => {
                let uid = uid_of(miner);
                neurons[uid] = newcomer;
                changes.extend([
                    Change::Deregistered(*miner),
                    Change::Registered { hotkey: newcomer, uid: Uid(uid as u16) },
                ]);
            }
            Some(Deed::Swap(miner)) => {
                let uid = uid_of(miner);
                neurons[uid] = newcomer;
                changes.push(Change::Swapped { old: *miner, new: newcomer });
            }
            _ => {}
        }
        let mut is_unlucky = |one_in: u8| is_faulty && rng.u8(..one_in) == 0;
        self.is_timelocked ^= is_unlucky(100);
        let mut opened = self
            .timelocked
            .extract_if(.., |(epoch, _)| *epoch <= header.epoch)
            .last()
            .filter(|_| !is_unlucky(5))
            .map(|(_, row)| row);
        self.pool.take_if(|waiting| waiting.last_block < header.number || is_unlucky(10));
        if let Some(transaction) = self.pool.take_if(|_| !is_unlucky(2)) {
            let (_, row, text): (u64, Option<Row>, Option<Vec<u8>>) =
                codec::decode(&transaction.bytes).expect("the chain made these bytes");
            let is_wrong_route = row.is_some() && self.is_timelocked == (transaction.route == Route::Direct);
            changes.push(Change::Included {
                hash: transaction.hash(),
                failure: is_wrong_route.then(|| "CommitRevealEnabled".into()),
            });
            changes.extend(text.map(|text| Change::Committed { hotkey: hotkey(1), fields: vec![text] }));
            self.included.push(transaction.hash());
            if let Some(row) = row.filter(|_| !is_wrong_route) {
                self.last_update = header.number;
                if self.is_timelocked { self.timelocked.push((header.epoch + 1, row)) } else { opened = Some(row) }
            }
        }
        if let Some(row) = opened {
            self.applied.clone_from(&row);
            changes.push(Change::WeightsApplied(row));
        }
        self.blocks.push((header, changes));
        self.metagraphs.push(neurons);
    }

    pub fn postponement(&self, row: &[Weight]) -> Option<Postponement> {
        if row.iter().any(|weight| self.neurons()[usize::from(weight.uid.0)] != weight.hotkey) {
            return Some(Postponement { until: self.best() + Blocks(1), obstacle: Obstacle::UidMoved });
        }
        let until = self.last_update + RATE_LIMIT;
        (self.best() < until).then_some(Postponement { until, obstacle: Obstacle::RateLimit })
    }

    /// With neither a row nor a text, it is an anchor.
    pub fn sign(&mut self, row: Option<Row>, text: Option<String>) -> Transaction {
        self.signatures += 1;
        let route = if self.is_timelocked && row.is_some() { Route::Timelock { epochs: 1 } } else { Route::Direct };
        Transaction { bytes: codec::encode(&(self.signatures, row, text)), last_block: self.best() + ERA, route }
    }

    pub fn submit(&mut self, transaction: &Transaction) -> Result<(), String> {
        let is_alive = |other: &Transaction| other.last_block > self.best() && !self.included.contains(&other.hash());
        if !is_alive(transaction) {
            return Err("the transaction is outdated".into());
        }
        // One that the pool dropped may still be in some other node's.
        let has_twin = self.received.iter().rev().take(4).any(|(other, _)| other != transaction && is_alive(other));
        self.received.push((transaction.clone(), has_twin));
        self.pool = Some(transaction.clone());
        Ok(())
    }
}

fn header(number: Block) -> Header {
    Header { number, hash: Digest::default(), unix_ms: 12_000 * number.0, epoch: number.0 / TEMPO }
}
