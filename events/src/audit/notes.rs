//! What the rules permit, and a cheat would use.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    Block, Blocks, Decision, Event, Hotkey, Observation, Rulebook, State,
    weights::{Payout, Row},
};

/// A day. A gain is put down to an action only if it comes within this long.
const AFTERMATH: Blocks = Blocks(7200);
const UNUSUAL_WAIT: Blocks = Blocks(7200);
/// An hour. Restarts are shorter.
const UNUSUAL_OUTAGE: Blocks = Blocks(300);

/// A rulebook's own note on an event.
pub struct Remark {
    pub kind: &'static str,
    pub text: String,
    /// Who stands to gain, if that is plain from the event.
    pub favours: Option<Hotkey>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Note {
    pub event: u64,
    pub block: Block,
    pub kind: &'static str,
    pub text: String,
    pub gained: Vec<Hotkey>,
}

#[derive(Default)]
pub(super) struct Notes {
    all: Vec<Note>,
    /// Notes that wait for the next change of pay, each with the pay before it.
    unsettled: Vec<(usize, Payout)>,
    long_waits: BTreeSet<(Block, Hotkey)>,
    queue_seen_at: Block,
}

impl Notes {
    pub fn see<R: Rulebook>(&mut self, index: u64, state: &State<R>, event: &Event<R>) {
        let now = state.chain().block();
        let told = || state.tell(event, &ToString::to_string).unwrap_or_default();
        match event {
            Event::Observed(Observation::Ordered { .. }) => {
                self.add(index, state, Remark { kind: "order", text: told(), favours: None })
            }
            Event::Observed(Observation::Configured(role)) if state.chain().head().is_some() => {
                let (mode, hotkey) =
                    (if role.shadow { "a shadow" } else { "live" }, role.validator.map(|hotkey| hotkey.to_string()));
                let anchors = if role.anchors { "with" } else { "without" };
                let text = format!("The node is now {mode}, as {}, {anchors} anchors", hotkey.unwrap_or_default());
                self.add(index, state, Remark { kind: "role", text, favours: None });
            }
            Event::Observed(Observation::Restored { .. }) => {
                self.add(index, state, Remark { kind: "restore", text: told(), favours: None })
            }
            Event::Observed(Observation::Outvoted(_)) => {
                self.add(index, state, Remark { kind: "worker", text: told(), favours: None })
            }
            Event::Observed(Observation::Published(publication)) if !publication.lost.is_empty() => {
                self.add_for_kings("lost evidence", index, state, told());
            }
            Event::Observed(Observation::Resumed { head }) if state.chain().head().is_some() => {
                let outage = head.since(state.chain().caught_up_at());
                if outage > UNUSUAL_OUTAGE {
                    self.add_wait(
                        index,
                        state,
                        format!("The node was down for {outage} blocks, which stops all deadlines"),
                    );
                }
            }
            Event::Decided(Decision::Parked(key))
                if state
                    .trouble(key)
                    .is_some_and(|trouble| trouble.failures == state.rulebook().schedule().attempts) =>
            {
                self.add_wait(index, state, told());
            }
            Event::Observed(Observation::Block { header, .. }) if state.chain().head().is_none() => {
                let lag = state.chain().caught_up_at().since(header.number);
                if lag > UNUSUAL_OUTAGE {
                    let text = format!("The node began {lag} blocks behind the chain, in which no deadline runs");
                    self.add_wait(index, state, text);
                }
            }
            Event::Observed(Observation::Block { .. }) if now.since(self.queue_seen_at) >= UNUSUAL_OUTAGE => {
                self.queue_seen_at = now;
                let overdue = state.queue().into_iter().filter(|waiting| now.since(waiting.block) > UNUSUAL_WAIT);
                for waiting in overdue {
                    if self.long_waits.insert((waiting.block, waiting.hotkey)) {
                        let text = format!(
                            "The submission of {} at block {} is still at the stage `{}`",
                            waiting.hotkey, waiting.block, waiting.stage
                        );
                        self.add_wait(index, state, text);
                    }
                }
            }
            _ => {}
        }
        if let Some(remark) = state.rulebook().remark(event) {
            self.add(index, state, remark);
        }
    }

    fn add<R: Rulebook>(&mut self, event: u64, state: &State<R>, Remark { kind, text, favours }: Remark) {
        if favours.is_none() {
            self.unsettled.push((self.all.len(), state.payout()));
        }
        self.all.push(Note { event, block: state.chain().block(), kind, text, gained: favours.into_iter().collect() });
    }

    /// A long reveal period can do this, and the length is the validator's word.
    pub fn add_stale_row<R: Rulebook>(&mut self, event: u64, state: &State<R>, row: &Row) {
        let text = format!("The timelocked row {row:?} applied long after another was chosen");
        self.all.push(Note { event, block: state.chain().block(), kind: "weights", text, gained: Vec::new() });
    }

    /// While others wait, the kings go on being paid.
    fn add_wait<R: Rulebook>(&mut self, event: u64, state: &State<R>, text: String) {
        self.add_for_kings("wait", event, state, text);
    }

    fn add_for_kings<R: Rulebook>(&mut self, kind: &'static str, event: u64, state: &State<R>, text: String) {
        let kings = state.kings();
        self.all.push(Note {
            event,
            block: state.chain().block(),
            kind,
            text,
            gained: kings.map(|reign| reign.hotkey).collect(),
        });
    }

    /// Called between batches.
    pub fn settle<R: Rulebook>(&mut self, state: &State<R>) {
        if self.unsettled.is_empty() || state.chain().head().is_none() {
            return;
        }
        let (now, after) = (state.chain().block(), state.payout());
        self.unsettled.retain(|(index, before)| {
            let Some(note) = self.all.get_mut(*index) else { return false };
            let has_risen =
                |(hotkey, share): &(&Hotkey, &f64)| **share > before.shares.get(hotkey).unwrap_or(&0.0) + 1e-12;
            // What was ordered before the first block takes effect in it.
            let is_recent = now.since(note.block) <= AFTERMATH || note.block == Block(0);
            if is_recent {
                note.gained = after.shares.iter().filter(has_risen).map(|(hotkey, _)| *hotkey).collect();
            }
            is_recent && note.block > Block(0) && after == *before
        });
    }

    pub fn finish<R: Rulebook>(mut self, last_event: u64, state: &State<R>) -> Vec<Note> {
        self.settle(state);
        let (chain, sending) = (state.chain(), state.sending());
        let unpublished = state
            .unpublished()
            .iter()
            .map(|seal| format!("The evidence {seal} is due for release, and is not yet published"));
        let is_unapplied = sending.applied.as_ref().is_none_or(|(block, _)| chain.block().since(*block) > UNUSUAL_WAIT);
        let unapplied = (!state.role().shadow && is_unapplied && chain.working().0 > UNUSUAL_WAIT.0)
            .then(|| format!("No weights have been applied for over {UNUSUAL_WAIT} blocks"));
        let behind = (chain.caught_up_at().since(chain.block()) > UNUSUAL_OUTAGE).then(|| {
            format!(
                "The log ends before the node has caught up with block {}, so no weights fall due",
                chain.caught_up_at()
            )
        });
        unpublished.chain(unapplied).chain(behind).for_each(|text| self.add_wait(last_event, state, text));
        self.all
    }
}
