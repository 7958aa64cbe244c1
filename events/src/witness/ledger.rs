//! What every node derives from the chain alone: reservations, windows, consumption and the king.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Closing, Commitment, Count, Crown, Electorate, Kind, LANE, Opening, Record, Reservation, Rules, Stakes, Standing,
    Verdict, Window, queue, window::stake_of,
};
use crate::{
    Block, Hotkey, Reign,
    chain::{Chain, Change},
    weights::Payout,
};

/// What grows with the history is behind an `Arc`, since the state is copied for each observation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The block and epoch at which the log began.
    began: Option<(Block, u64)>,
    pub stakes: Arc<Stakes>,
    /// Commitments, with their block. They are taken once it has closed and opened what it must.
    inbox: (Block, BTreeMap<Hotkey, Commitment>),
    pub reserved: Arc<BTreeMap<Hotkey, Reservation>>,
    /// By voter, then miner: the window.
    pub consumed: Arc<BTreeMap<Hotkey, BTreeMap<Hotkey, u32>>>,
    pub retired: Arc<BTreeSet<Hotkey>>,
    /// Of the latest pair.
    second: Option<Hotkey>,
    /// The window and block of each voter's latest valid record.
    pub heard: Arc<BTreeMap<Hotkey, (u32, Block)>>,
    /// `None` between a closing and the next opening.
    pub window: Option<Arc<Window>>,
    pub last: Option<Arc<Closing>>,
    pub king: Option<Reservation>,
    pub king_share: f64,
    pub reigns: Arc<Vec<Reign>>,
}

impl Ledger {
    pub(super) fn follow(&mut self, chain: &Chain, change: &Change) {
        self.began.get_or_insert((chain.block(), chain.epoch()));
        match change {
            Change::Staked(stakes) => {
                self.stakes = Arc::new(stakes.iter().copied().filter(|(_, stake)| *stake > 0).collect())
            }
            Change::Committed { hotkey, fields } => {
                if self.inbox.0 != chain.block() {
                    self.inbox = (chain.block(), BTreeMap::new());
                }
                if let [text] = fields.as_slice() {
                    self.inbox.1.extend(Commitment::parse(text).map(|commitment| (*hotkey, commitment)));
                }
            }
            _ => {}
        }
    }

    /// The block at which the log began, unless that was the activation. Its king could not then be trusted.
    pub fn false_start(&self, rules: &Rules) -> Option<Block> {
        self.began.map(|(block, _)| block).filter(|block| *block != rules.windows.activation_block)
    }

    pub fn first_epoch(&self, rules: &Rules) -> Option<u64> {
        let (_, epoch) = self.began.filter(|_| self.false_start(rules).is_none())?;
        Some(Some(rules.windows.activation_epoch).filter(|epoch| *epoch > 0).unwrap_or(epoch))
    }

    pub(super) fn window_of(&self, rules: &Rules, epoch: u64) -> Option<u32> {
        (epoch.checked_sub(self.first_epoch(rules)?)?.checked_div(rules.windows.epochs)?).try_into().ok()
    }

    pub fn payout_to(king: Option<Hotkey>, share: f64) -> Payout {
        let mut payout = Payout { burn: if king.is_some() { 1.0 - share } else { 1.0 }, ..Payout::default() };
        king.into_iter().for_each(|king| payout.pay(king, share));
        payout
    }

    pub fn payout(&self, chain: &Chain) -> Payout {
        Self::payout_to(self.king.map(|king| king.hotkey).filter(|king| chain.uid(king).is_some()), self.king_share)
    }

    pub fn consumed_in(&self, voter: &Hotkey, miner: &Hotkey) -> Option<u32> {
        self.consumed.get(voter)?.get(miner).copied()
    }

    pub(super) fn commitments(&self, chain: &Chain) -> impl Iterator<Item = (&Hotkey, &Commitment)> {
        self.inbox.1.iter().filter(move |_| self.inbox.0 == chain.block())
    }

    fn lately_heard(&self, rules: &Crown, window: u32) -> BTreeSet<Hotkey> {
        let lately = self.heard.iter().filter(|(_, (last, _))| last.saturating_add(rules.quorum_windows) >= window);
        lately.map(|(voter, _)| *voter).collect()
    }

    /// As if the window closed now.
    pub fn count(&self, chain: &Chain, rules: &Crown) -> Count {
        let Some(window) = &self.window else { return Count::default() };
        let (lately_heard, is_registered) =
            (self.lately_heard(rules, window.number), &|hotkey: &Hotkey| chain.uid(hotkey).is_some());
        window.count(rules, Electorate { stakes: &self.stakes, lately_heard, is_registered })
    }

    /// Whether so many evaluators have consumed it that the rest make no quorum.
    fn is_spent(&self, rules: &Crown, window: u32, miner: &Hotkey) -> bool {
        let evaluators = self.lately_heard(rules, window);
        let (done, others): (Vec<_>, Vec<_>) =
            evaluators.iter().partition(|voter| self.consumed_in(voter, miner).is_some());
        stake_of(&self.stakes, done) > 0
            && !rules.is_quorum(stake_of(&self.stakes, others), stake_of(&self.stakes, &evaluators))
    }

    pub(super) fn due(&self, chain: &Chain, rules: &Rules) -> Option<Verdict> {
        let number = self.window_of(rules, chain.epoch())?;
        match &self.window {
            None => Some(Verdict::Opened(self.opening(chain, rules, number))),
            Some(window) if window.number < number => Some(Verdict::Closed(self.closing(chain, &rules.crown, window))),
            Some(window) => self.commitments(chain).find_map(|(hotkey, commitment)| match *commitment {
                Commitment::Record(record) => self.admits(window, *hotkey, record),
                Commitment::Submission(submission) => {
                    chain.uid(hotkey).filter(|_| !self.reserved.contains_key(hotkey))?;
                    let coldkey = chain.tenure(hotkey).map_or(*hotkey, |tenure| tenure.coldkey);
                    let (block, challenge) = (chain.block(), submission.challenge(hotkey));
                    Some(Verdict::Reserved(Reservation { hotkey: *hotkey, coldkey, block, submission, challenge }))
                }
            }),
        }
    }

    fn admits(&self, window: &Window, voter: Hotkey, record: Record) -> Option<Verdict> {
        let miner = window.subject(voter, &record)?;
        let is_fresh = self.consumed_in(&voter, &miner).is_none_or(|consumed| consumed == window.number);
        let counts = match record.kind() {
            Kind::Baseline => true,
            Kind::Bound => is_fresh,
            Kind::Final => is_fresh && self.stakes.contains_key(&voter),
        };
        counts.then_some(Verdict::Voted { voter, miner, record })
    }

    fn opening(&self, chain: &Chain, rules: &Rules, number: u32) -> Opening {
        let closed = self.last.as_ref().map(|last| last.window);
        let is_reset =
            rules.windows.resets.iter().any(|reset| closed.is_some_and(|closed| closed < *reset) && *reset <= number);
        let king = self.king.map(|king| king.hotkey).filter(|king| chain.uid(king).is_some());
        let stands = |hotkey: &Hotkey| {
            !is_reset && Some(*hotkey) != king && chain.uid(hotkey).is_some() && !self.retired.contains(hotkey)
        };
        let mut candidates: Vec<_> = self.reserved.values().filter(|reservation| stands(&reservation.hotkey)).collect();
        if king.is_none() {
            candidates.retain(|candidate| {
                !rules.crown.skips_consumed || !self.is_spent(&rules.crown, number, &candidate.hotkey)
            });
            candidates = queue::deal(queue::groups(candidates));
            let after = candidates
                .iter()
                .position(|candidate| Some(candidate.hotkey) == self.second)
                .map_or(0, |place| place + 1);
            candidates.rotate_left(after);
            candidates.truncate(if candidates.len() < 2 { 0 } else { 2 });
        }
        Opening {
            window: number,
            is_reset,
            king,
            candidates: candidates.iter().map(|candidate| candidate.hotkey).collect(),
        }
    }

    fn closing(&self, chain: &Chain, rules: &Crown, window: &Window) -> Closing {
        let count = self.count(chain, rules);
        let king = window.king_after(&count, chain);
        let pair = || window.candidates.iter().map(|(candidate, _)| candidate.hotkey);
        let is_judged = self.consumed.values().any(|miners| pair().all(|miner| miners.contains_key(&miner)));
        // With a quorum, a small voter must not be able to retire a pair by itself.
        let is_agreed = rules.quorum == 0.0 || pair().all(|miner| self.is_spent(rules, window.number, &miner));
        let retired = pair().filter(|_| window.king.is_none() && king.is_none() && is_judged && is_agreed).collect();
        Closing { window: window.number, count, king, retired }
    }

    pub(super) fn apply(&mut self, chain: &Chain, rules: &Rules, verdict: &Verdict) {
        match *verdict {
            Verdict::Opened(ref opening) => self.open(chain, rules, opening),
            Verdict::Closed(ref closing) => self.close(chain, closing),
            Verdict::Reserved(reservation) => {
                self.inbox.1.remove(&reservation.hotkey);
                Arc::make_mut(&mut self.reserved).insert(reservation.hotkey, reservation);
            }
            Verdict::Voted { voter, miner, record } => self.hear(chain, voter, miner, record),
            Verdict::Readmitted(hotkey) | Verdict::Ignored(hotkey) => _ = self.inbox.1.remove(&hotkey),
            _ => {}
        }
    }

    fn open(&mut self, chain: &Chain, rules: &Rules, Opening { window, is_reset, king, candidates }: &Opening) {
        if *is_reset {
            (self.reserved, self.consumed, self.retired, self.second) = Default::default();
        }
        let with_uid = |reservation: &Reservation| Some((*reservation, chain.uid(&reservation.hotkey)?));
        self.second = candidates.last().copied().filter(|_| king.is_none()).or(self.second);
        self.window = Some(Arc::new(Window {
            number: *window,
            opened_at: chain.block(),
            era: rules.era(*window),
            king: self.king.as_ref().filter(|_| king.is_some()).and_then(with_uid),
            candidates: candidates.iter().filter_map(|hotkey| with_uid(self.reserved.get(hotkey)?)).collect(),
            baselines: BTreeMap::new(),
            votes: BTreeMap::new(),
        }));
    }

    fn hear(&mut self, chain: &Chain, voter: Hotkey, miner: Hotkey, record: Record) {
        self.inbox.1.remove(&voter);
        let Some(window) = self.window.as_mut().map(Arc::make_mut) else { return };
        window.hear(voter, miner, record);
        Arc::make_mut(&mut self.heard).insert(voter, (window.number, chain.block()));
        let judged = match window.king {
            Some(_) => vec![miner],
            None => window.candidates.iter().map(|(candidate, _)| candidate.hotkey).collect(),
        };
        if judged.iter().all(|miner| window.vote(*miner, voter).is_spent) {
            judged.into_iter().for_each(|miner| self.consume(voter, miner, record.window));
        }
    }

    fn consume(&mut self, voter: Hotkey, miner: Hotkey, window: u32) {
        Arc::make_mut(&mut self.consumed).entry(voter).or_default().entry(miner).or_insert(window);
    }

    fn close(&mut self, chain: &Chain, closing: &Closing) {
        let (Some(window), Closing { count, king, retired, .. }) = (self.window.take(), closing) else { return };
        for tally in &count.tallies {
            tally.early_losses().for_each(|voter| self.consume(voter, tally.hotkey, window.number));
        }
        Arc::make_mut(&mut self.retired).extend(retired);
        let contenders = window.candidates.iter().chain(&window.king);
        self.king = contenders.map(|(contender, _)| *contender).find(|contender| Some(contender.hotkey) == *king);
        (self.king_share, self.last) = (window.era.king_share, Some(closing.clone().into()));

        let reigns = Arc::make_mut(&mut self.reigns);
        match reigns.last_mut().filter(|reign| reign.to_block.is_none()) {
            Some(reign) if Some(reign.hotkey) == *king => {
                let beaten = count
                    .tallies
                    .iter()
                    .filter(|tally| matches!(tally.standing, Standing::UnderFloor | Standing::WithinMargin));
                reign.defences = reign.defences.saturating_add(beaten.count() as u32);
            }
            Some(reign) => reign.to_block = Some(chain.block()),
            None => {}
        }
        let crowned = self.king.zip(count.tallies.iter().find(|tally| Some(tally.hotkey) == count.pick));
        reigns.extend(crowned.map(|(king, tally)| Reign {
            lane: LANE.into(),
            hotkey: king.hotkey,
            model: king.model(),
            score: tally.reward,
            from_block: chain.block(),
            to_block: None,
            file_hash: king.submission.manifest,
            window: window.number,
            defences: 0,
            adopted: false,
            voided: false,
        }));
    }
}

impl Reservation {
    /// A package has no name of its own.
    pub fn model(&self) -> String {
        format!("{:.12}", self.submission.manifest)
    }
}
