//! What REAX shows of its state to miners, operators and auditors.

use super::{
    Abandonment, Closure, Commitment, Deferral, EntryId, Fact, Reax, Verdict, Wait, engines,
    entry::{Entry, Stage},
};
use crate::{
    Alarm, Decision, Event, Hotkey, Observation, Waiting,
    audit::Remark,
    chain::{Chain, Change},
    weights::percent,
};

impl Reax {
    pub(super) fn waiting(&self) -> Vec<Waiting> {
        let describe = |(id, entry): (&EntryId, &Entry)| Waiting {
            hotkey: id.hotkey,
            block: id.block,
            model: entry.access.filter(|access| !access.is_private).map(|_| entry.identity.model.repo.clone()),
            stage: match (entry.stage, &entry.wait) {
                (_, Some(Wait::Repo)) => "waiting for repo",
                (_, Some(Wait::Access)) => "waiting for access",
                (_, Some(Wait::Base(_))) => "waiting for base",
                (_, Some(Wait::Release(_))) => "deferred",
                (_, Some(Wait::Unverified)) => "held for review",
                _ if !entry.is_checked() => "download",
                (Stage::CloseCall, _) => "close call",
                (Stage::Pending | Stage::Extra, _) if !entry.holds.is_empty() => "held for review",
                (Stage::Pending | Stage::Extra, _) => "confirmation",
                (Stage::Confirmed(_), _) => "confirmed",
                _ => "first draw",
            }
            .into(),
        };
        self.entries.iter().filter(|(_, entry)| entry.is_open()).map(describe).collect()
    }

    pub(super) fn open_alarms(&self, chain: &Chain) -> Vec<Alarm> {
        let mut alarms = Vec::new();
        let pool = match &self.supply {
            None => Some("no pool of items is installed".into()),
            Some(supply) if supply.is_spent => Some("the pool has run out, so nothing is drawn".into()),
            Some(supply) => (supply.draws_left <= self.rules.draw.warn_at_draws)
                .then(|| format!("the pool has items for {} more draws", supply.draws_left)),
        };
        alarms.extend(
            pool.map(|text| Alarm::new("pool", text + "; install a new version with `regnal order open POOL`")),
        );
        if self.has_abandoned {
            alarms.push(Alarm::new(
                "draws",
                "the last draw was abandoned by the node's own fault; see the node's log for the cause",
            ));
        }
        for (id @ EntryId { hotkey, .. }, entry) in &self.entries {
            let mut raise = |kind: &str, text: String| alarms.push(Alarm::new(format!("{kind}/{id}"), text));
            if entry.is_open() && (!entry.holds.is_empty() || entry.wait == Some(Wait::Unverified)) {
                raise("review", format!("the entry of {hotkey} is held; look at it, and run `regnal order review`"));
            }
            if let Some(Wait::Release(reason)) = &entry.wait {
                raise("deferred", format!("the entry of {hotkey} waits for a release that can run it: {reason}"));
            }
            if entry.is_troubled {
                raise(
                    "parked",
                    format!(
                        "the work for {hotkey} keeps failing by the node's own fault; see the node's log for the cause"
                    ),
                );
            }
        }
        for (id, _) in self.champions(chain).filter(|(_, entry)| !entry.is_checked() && entry.wait.is_some()) {
            alarms.push(Alarm::new(
                format!("champion/{id}"),
                format!(
                    "nothing is drawn until the model of the champion {} can be checked, or it is blocked",
                    id.hotkey
                ),
            ));
        }
        for (id, entry) in self.champions(chain).filter(|(id, entry)| !self.is_approved(chain, id, entry)) {
            let flag = entry.flagged_at.map(|at| format!(", signed after it was flagged on {at}")).unwrap_or_default();
            alarms.push(Alarm::new(
                format!("award/{id}"),
                format!("the champion {} is not paid without the owner's approval{flag}", id.hotkey),
            ));
        }
        alarms.extend(self.engine_alarms(chain).chain(self.inference.alarms()));
        alarms
    }

    pub(super) fn reason_for(&self, event: &Event<Self>, hotkey: &Hotkey) -> Option<String> {
        let stages = &self.rules.stages;
        match event {
            Event::Observed(Observation::Block { changes, .. }) => changes.iter().find_map(|change| match change {
                Change::Committed { hotkey: by, fields } if by == hotkey => {
                    let Some(commitment) = Commitment::parse(fields) else {
                        return Some(
                            "Its commitment is malformed, so it has no role; `regnal pack --rules reax` gives the form"
                                .into(),
                        );
                    };
                    match (commitment.generalist(), commitment.engine(), commitment.inference) {
                        (.., Some(pools)) => {
                            Some(format!("It commits to serving {}", crate::story::list(pools.into_keys())))
                        }
                        (None, None, None) => Some("Its commitment has no entry for a track that is open".into()),
                        (model, ..) => (model.is_some() && model.as_ref() == self.committed.get(hotkey))
                            .then(|| "It commits the same entry again, which changes nothing".into()),
                    }
                }
                _ => None,
            }),
            Event::Observed(Observation::Reported(Fact::Ran { draw, seat, outcome, .. })) => {
                self.draw.as_ref()?.seats.get(*seat)?.entry.filter(|entry| entry.hotkey == *hotkey)?;
                match outcome {
                    super::Outcome::Answered(_) => None,
                    super::Outcome::Broken(reason) => Some(format!("Its run on draw {draw} fails: {reason}")),
                    super::Outcome::OutOfMemory => Some(format!("Its run on draw {draw} runs out of memory")),
                }
            }
            Event::Observed(Observation::Reported(Fact::Inference(fact))) => self.probe_of(fact, hotkey),
            Event::Decided(Decision::Ruled(Verdict::Judged(judgement))) if judgement.entry.hotkey == *hotkey => {
                let is_confirmation =
                    self.entries.get(&judgement.entry)?.has_passed() && judgement.pooled != judgement.gain;
                let (z, se) = (if is_confirmation { stages.confirm_z } else { stages.pass_z }, judgement.pooled.se);
                let own = if is_confirmation {
                    format!(", and a z of {} on its confirmation alone", stages.confirm_own_z)
                } else {
                    String::new()
                };
                Some(format!(
                    "It needs a gain of {} and of {z} × {se:.2} = {:.2}{own}. It has {:.2}",
                    stages.margin,
                    z * se,
                    judgement.pooled.gain
                ))
            }
            _ => None,
        }
    }

    pub(super) fn standing_of(&self, chain: &Chain, hotkey: &Hotkey) -> Vec<String> {
        let (claims, entry) = (self.claims(chain), self.entry_of(hotkey));
        let reveals = self.reveals.iter().filter(|(id, _)| id.hotkey == *hotkey).filter_map(|(_, reveal)| reveal.due);
        let sentences = [
            self.blocked.contains(hotkey).then(|| "The operator has blocked it".into()),
            entry
                .filter(|(_, entry)| entry.is_open())
                .map(|(id, entry)| format!("Its entry {}", self.wait_of(chain, id, entry))),
            entry.and_then(|(id, entry)| self.place_of(chain, id, entry)),
            reveals.min().map(|due| format!("Its repository must be public, with the same revision, by {due}")),
            claims.generalist.keep_alive.contains(hotkey).then(|| "It has the keep-alive of a waiting entry".into()),
            claims.generalist.provisional.contains(hotkey).then(|| "It has a provisional keep-alive".into()),
            self.engine_standing(chain, hotkey),
            match self
                .rules
                .emission
                .engine_places(&claims.engine.places, chain.time())
                .get(hotkey)
                .filter(|_| !self.rules.emission.engine.paused)
            {
                Some(share) => Some(format!(
                    "Its place earns {} of the emission, less its part of the track's keep-alives",
                    percent(*share)
                )),
                None => {
                    claims.engine.keep_alive.contains(hotkey).then(|| "It has the engine track's keep-alive".into())
                }
            },
        ];
        sentences.into_iter().flatten().chain(self.serving_standing(chain, hotkey)).collect()
    }

    fn wait_of(&self, chain: &Chain, id: &EntryId, entry: &Entry) -> String {
        let now = chain.time();
        match (entry.stage, &entry.wait) {
            (_, Some(wait)) => wait.phrase(),
            _ if !entry.is_checked() => "waits to be fetched and checked".into(),
            _ if self.draw.as_ref().is_some_and(|draw| draw.challengers.contains(id)) => {
                format!("is in draw {}", self.draws)
            }
            _ if self.slot.as_ref().is_some_and(|slot| slot.playoff.players.contains(id)) => {
                "is in the slot that is being decided".into()
            }
            (Stage::Confirmed(_), _) => {
                let mut slots = std::iter::successors(self.slot_after(now), |slot| self.slot_after(*slot)).take(100);
                let slot = slots.find(|slot| self.makes_cutoff(entry, *slot, &self.rules.slots));
                slot.map_or("is confirmed, and no slot is set".into(), |slot| {
                    format!("is confirmed, and plays the slot of {slot}")
                })
            }
            _ if entry.has_passed() && !entry.holds.is_empty() => {
                format!("is not confirmed until a person has looked at it: {}", entry.holds.join("; "))
            }
            _ if !self.has_pool() => "waits for a pool of items".into(),
            _ => {
                let (line, draw) = (self.in_line(chain), if entry.has_passed() { "confirmation" } else { "next draw" });
                match line.iter().enumerate().find(|(_, (other, ..))| other == id) {
                    Some((ahead, (.., from))) => {
                        format!("waits for its {draw}, from {}, behind {ahead} others", now.max(*from))
                    }
                    None => format!("waits for its {draw}, after the slot that is being decided"),
                }
            }
        }
    }

    fn place_of(&self, chain: &Chain, id: &EntryId, entry: &Entry) -> Option<String> {
        let emission = &self.rules.emission;
        let (rank, title) = self.titles.places.iter().enumerate().find(|(_, title)| title.members.contains(id))?;
        let name = if rank == 0 { "the title".into() } else { format!("place {}", rank + 1) };
        let holds = if title.members.len() > 1 {
            format!("It shares {name} among {}", title.members.len())
        } else {
            format!("It holds {name}")
        };
        let part =
            emission.generalist_places(&self.claims(chain).generalist.places, chain.time()).get(&id.hotkey).copied();
        Some(match part {
            _ if !title.lasts(chain.time()) => format!("Its time in {name} has ended"),
            _ if emission.generalist.paused => format!("{holds}, and the track's pay is paused"),
            Some(part) => format!(
                "{holds}, and earns {} of what keep-alives leave of the track's {}",
                percent(part),
                percent(emission.generalist.share)
            ),
            None if self.is_approved(chain, id, entry) => {
                format!("{holds}, and is not paid for that until it is revealed")
            }
            None => {
                format!("{holds}, and its award is held until the owner signs an approval of {}", entry.identity.model)
            }
        })
    }

    /// No evidence stands behind these, so they rest on the validator's word.
    pub(super) fn remark_on(&self, event: &Event<Self>) -> Option<Remark> {
        let Event::Decided(Decision::Ruled(verdict)) = event else { return None };
        let kind = match verdict {
            Verdict::Closed {
                closure:
                    Closure::NoRevision
                    | Closure::Broken { .. }
                    | Closure::KeepsFailing
                    | Closure::Unobtainable
                    | Closure::Changed,
                ..
            }
            | Verdict::Closed { closure: Closure::LeftSlot(super::Exit::Failed), .. }
            | Verdict::Engine(
                engines::Verdict::Closed { closure: engines::Closure::Common(Closure::Broken { .. }), .. }
                | engines::Verdict::Measured {
                    outcome: engines::Outcome::Invalid { flaw: engines::Flaw::Failed(_), .. },
                    ..
                },
            )
            | Verdict::Voided(_) => "failure",
            Verdict::Abandoned { cause: Abandonment::NobodyLeft, .. }
            | Verdict::Deferred { cause: Deferral::Parent(_), .. } => return None,
            Verdict::Abandoned { .. } | Verdict::Deferred { .. } | Verdict::Waits { .. } | Verdict::SlotVoid(_) => {
                "wait"
            }
            _ => return None,
        };
        let champion = match verdict {
            Verdict::Engine(_) => self.engines.champion().map(|(id, _)| id),
            _ => self.titles.places.first().and_then(|title| title.members.first().copied()),
        };
        let favours = champion.map(|id| id.hotkey);
        Some(Remark { kind, text: self.sentence(verdict, &ToString::to_string), favours })
    }
}
