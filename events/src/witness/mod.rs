//! The rulebook of Witness, subnet 20: models that make timestamped claims about video clips.
//!
//! Every node replays the chain's commitments into windows and a king (`ledger`, `window`). A node
//! with a catalogue also evaluates (`evaluator`, `session`, `evaluation`), and its results count
//! only once they come back to it from the chain, like anyone else's.

pub mod canonical;
mod commitment;
pub mod evaluation;
mod evaluator;
mod events;
mod evidence;
mod jobs;
mod ledger;
pub mod manifest;
mod queue;
mod rules;
mod session;
mod story;
mod views;
mod window;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use serde::{Deserialize, Serialize};

pub use self::{
    commitment::{Commitment, Kind, Policy, Record, Scores, Submission},
    evaluation::reward::Marks,
    events::*,
    evidence::{
        Answer, Ask, Assessment, Batch, Clip, Replies, Video, identifiers_digest, mean_of, window_of_seal, window_seal,
    },
    jobs::{Fetch, Freeze, Grade, Prepare, Run, Terms},
    ledger::Ledger,
    manifest::{Architecture, Manifest},
    queue::Turns,
    rules::*,
    window::{Count, Electorate, Reservation, Stakes, Standing, Tally, Vote, Window},
};
use self::{evaluator::Evaluator, session::Session};
use crate::{
    Alarm, Block, Digest, Event, Hotkey, Names, Need, Observation, Reign, Role, Rulebook, Schedule, Time, Unfit,
    Waiting,
    audit::Remark,
    chain::{Chain, Change},
    codec,
    evidence::{Reader, Seal, Sealed},
    jobs::{JobKey, Owed},
    rulebook::require,
    weights::Payout,
};

pub const LANE: &str = "video";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    rules: Arc<Rules>,
    role: Role,
    ledger: Ledger,
    axons: Arc<BTreeMap<Hotkey, SocketAddr>>,
    evaluator: Evaluator,
    session: Option<Arc<Session>>,
    urged_at: Block,
}

impl Witness {
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// `None` for a follower.
    pub fn catalogue(&self) -> Option<Catalogue> {
        self.evaluator.catalogue
    }

    fn own(&self) -> Hotkey {
        self.role.validator.unwrap_or(Hotkey([0; 32]))
    }
}

impl Rulebook for Witness {
    const NAME: &'static str = "witness";
    const LANES: &[&str] = &[LANE];
    const MAY_ANCHOR: bool = false;
    const WATCHES_PEERS: bool = true;

    type Rules = Rules;
    type Fact = Fact;
    type Order = Order;
    type Verdict = Verdict;
    type Fetch = Fetch;
    type Freeze = Freeze;
    type Run = Run;

    fn validate(rules: &Rules) -> Result<(), Unfit> {
        rules.validate()
    }

    fn first_block(rules: &Rules) -> Option<Block> {
        Some(rules.windows.activation_block)
    }

    fn new(rules: Rules) -> Self {
        let (role, ledger, axons, evaluator, session, urged_at) = Default::default();
        Self { rules: rules.into(), role, ledger, axons, evaluator, session, urged_at }
    }

    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn check_change(&self, Rules { windows: new, .. }: &Rules) -> Result<(), Unfit> {
        let clock = |windows: &Windows| (windows.activation_block, windows.activation_epoch, windows.epochs);
        require!(
            clock(new) == clock(&self.rules.windows),
            "another activation or length of window needs a new history"
        );
        Ok(())
    }

    fn change_rules(&mut self, _: &Chain, rules: Rules) {
        self.rules = rules.into();
        self.evaluator.try_again();
    }

    fn schedule(&self) -> &Schedule {
        &self.rules.schedule
    }

    fn configure(&mut self, role: Role) {
        if (role.validator, role.shadow) != (self.role.validator, self.role.shadow) {
            self.evaluator.forget_rehearsals();
            // What was made in another role is not this one's to send.
            if let Some(session) = self.session_mut() {
                session.outbox.clear();
                session.sittings.values_mut().for_each(|sitting| sitting.result = None);
            }
        }
        self.role = role;
    }

    fn follow(&mut self, chain: &Chain, change: &Change) {
        self.ledger.follow(chain, change);
        match change {
            Change::Served { hotkey, address } => _ = Arc::make_mut(&mut self.axons).insert(*hotkey, *address),
            Change::Committed { hotkey, fields } if *hotkey == self.own() => {
                let sent = Commitment::parse(&fields.concat());
                self.session_mut()
                    .into_iter()
                    .for_each(|session| session.outbox.retain(|record| sent != Some(Commitment::Record(*record))));
            }
            Change::Registered { hotkey, .. } | Change::Deregistered(hotkey) | Change::Swapped { old: hotkey, .. }
                if self.ledger.king.is_some_and(|king| king.hotkey == *hotkey) =>
            {
                self.urged_at = chain.block();
            }
            _ => {}
        }
    }

    fn resume(&mut self, _: &Chain) {
        self.end_attempt(Ending::Restart);
        self.evaluator.try_again();
    }

    fn excuse(&mut self, chain: &Chain, job: &JobKey) {
        if self.owed(chain).iter().any(|owed| owed.key == *job) {
            self.end_attempt(Ending::OurFault);
        }
    }

    fn check(&self, fact: &Fact) -> Result<(), Unfit> {
        self.check_fact(fact)
    }

    fn observe(&mut self, chain: &Chain, fact: &Fact) {
        self.see_fact(chain, fact);
    }

    fn check_order(&self, _: &Chain, order: &Order) -> Result<(), Unfit> {
        let Order::Evaluate(Catalogue { videos, is_offline, .. }) = *order else {
            require!(self.evaluator.catalogue.is_some(), "the node only follows already");
            return Ok(());
        };
        let Rules { clips, judge, .. } = &*self.rules;
        require!(videos >= clips.videos, "the catalogue has {videos} videos, and a window draws {}", clips.videos);
        require!(
            is_offline == (judge.model == OFFLINE_JUDGE),
            "the backend `offline` goes with the rule judge.model = \"{OFFLINE_JUDGE}\", and no other does"
        );
        Ok(())
    }

    fn obey(&mut self, _: &Chain, order: &Order) {
        self.evaluator.catalogue = if let Order::Evaluate(catalogue) = order { Some(*catalogue) } else { None };
    }

    fn due(&self, chain: &Chain) -> Option<Verdict> {
        (self.due_ending(chain).or_else(|| self.ledger.due(chain, &self.rules)))
            .or_else(|| self.due_resubmission(chain))
            .or_else(|| self.due_work(chain))
    }

    fn apply(&mut self, chain: &Chain, verdict: &Verdict) {
        let paid = |ledger: &Ledger| (ledger.king, ledger.king.map(|_| ledger.king_share));
        let before = paid(&self.ledger);
        self.ledger.apply(chain, &self.rules, verdict);
        self.apply_to_evaluator(chain, verdict);
        if paid(&self.ledger) != before {
            self.urged_at = chain.block();
        }
    }

    fn appointment(&self, chain: &Chain) -> Option<Time> {
        let (window, session, catalogue) = self.evaluation().filter(|_| self.may_attempt(chain))?;
        let retries = || {
            self.waiting(chain)
                .into_iter()
                .filter_map(|miner| self.retry_at(&miner.hotkey))
                .filter(|time| *time > chain.time())
                .min()
        };
        if session.attempt.is_some() { session.deadline(window, catalogue) } else { retries() }
    }

    fn awaits_chain(&self, chain: &Chain) -> bool {
        let Some(window) = &self.ledger.window else { return false };
        let has_newcomer = self.ledger.reserved.values().any(|miner| miner.block >= window.opened_at);
        let is_king_gone = self.ledger.king.is_some_and(|king| chain.uid(&king.hotkey).is_none());
        has_newcomer || is_king_gone || window.heard().next().is_some()
    }

    fn weights_urged_at(&self) -> Block {
        self.urged_at
    }

    fn owed(&self, _: &Chain) -> Vec<Owed<Self>> {
        self.tasks().into_iter().filter_map(|task| self.job_of(task)).collect()
    }

    fn announcement(&self) -> Option<String> {
        self.session.as_ref()?.outbox.front().map(Record::to_string)
    }

    fn payout(&self, chain: &Chain) -> Payout {
        self.ledger.window.as_ref().map(|_| self.ledger.payout(chain)).unwrap_or_default()
    }

    fn reigns(&self) -> Vec<Reign> {
        self.ledger.reigns.to_vec()
    }

    fn queue(&self, chain: &Chain) -> Vec<Waiting> {
        self.line(chain)
    }

    fn alarms(&self, _: &Chain) -> Vec<Alarm> {
        self.open_alarms()
    }

    fn need(&self, chain: &Chain, challenge: &Digest) -> Need {
        self.need_of(chain, challenge)
    }

    fn evidence(&self, fact: &Fact) -> Vec<Sealed> {
        self.sealed(fact).into_iter().collect()
    }

    fn verify(&self, fact: &Fact, sealed: &Sealed, bytes: &[u8], _: &[u8]) -> Result<(), Unfit> {
        self.check_evidence(fact, sealed, bytes)
    }

    fn derive_again(&self, fact: &Fact, read: Reader) -> Result<(), Unfit> {
        self.regrade(fact, read)
    }

    fn samples(list: &[u8]) -> Vec<Digest> {
        codec::decode::<Batch>(list).map(|batch| batch.clips().map(|clip| clip.sha256).collect()).unwrap_or_default()
    }

    fn releases(&self, observation: &Observation<Self>) -> Vec<Seal> {
        let Observation::Block { header, .. } = observation else { return Vec::new() };
        let is_closing = |session: &&Arc<Session>| {
            session.batch.is_some() && self.ledger.window_of(&self.rules, header.epoch) > Some(session.window)
        };
        self.session.iter().filter(is_closing).map(|session| window_seal(session.window)).collect()
    }

    fn remark(&self, event: &Event<Self>) -> Option<Remark> {
        self.remark_on(event)
    }

    fn reason(&self, _: &Chain, event: &Event<Self>, hotkey: &Hotkey) -> Option<String> {
        self.reason_for(event, hotkey)
    }

    fn standing(&self, chain: &Chain, hotkey: &Hotkey) -> Vec<String> {
        self.standing_of(chain, hotkey)
    }

    fn subject(verdict: &Verdict) -> Option<Hotkey> {
        match *verdict {
            Verdict::Opened(_) => None,
            Verdict::Closed(ref closing) => closing.count.pick,
            Verdict::Reserved(Reservation { hotkey, .. })
            | Verdict::Readmitted(hotkey)
            | Verdict::Ignored(hotkey)
            | Verdict::Attempted(hotkey)
            | Verdict::Ended { hotkey, .. }
            | Verdict::Voted { miner: hotkey, .. }
            | Verdict::Scored { miner: hotkey, .. } => Some(hotkey),
        }
    }

    fn tell(&self, verdict: &Verdict, names: Names) -> String {
        self.sentence(verdict, names)
    }

    fn tell_order(&self, order: &Order, _: Names) -> String {
        match order {
            Order::Evaluate(Catalogue { videos, is_offline: true, .. }) => {
                format!(
                    "has the node evaluate on {videos} generated videos, whose scores are not comparable with mainnet's"
                )
            }
            Order::Evaluate(Catalogue { videos, digest, .. }) => {
                format!("has the node evaluate on the catalogue {digest:.12}, of {videos} videos")
            }
            Order::Follow => "has the node only follow".into(),
        }
    }
}
