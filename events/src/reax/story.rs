//! Verdicts as sentences.

use super::{Abandonment, Closure, Deferral, EntryId, Exit, Gain, Judgement, Reax, Step, Verdict, Wait};
use crate::{Names, story::list};

fn figures(gain: &Gain) -> String {
    format!("{:+.2} ± {:.2} (z {:.2})", gain.gain, gain.se, gain.z())
}

impl Reax {
    pub(super) fn sentence(&self, verdict: &Verdict, names: Names) -> String {
        let name = |id: &EntryId| names(&id.hotkey);
        let all = |ids: &[EntryId]| list(ids.iter().map(name));
        match verdict {
            Verdict::Entered(entry) => format!("{} enters the competition", name(entry)),
            Verdict::Closed { entry, closure } => {
                format!("The entry of {} {}", name(entry), self.ending(closure, names))
            }
            Verdict::Waits { entry, wait } => format!("The entry of {} {}", name(entry), wait.phrase()),
            Verdict::Inspecting(entry) => format!("The model of {} is fetched and checked", name(entry)),
            Verdict::Admitted { entry, parents, children, carried } => {
                let holds = self.entries.get(entry).map(|entry| entry.holds.join("; ")).unwrap_or_default();
                let remarks = [
                    (!parents.is_empty()).then(|| format!(". It is derived from {}", all(parents))),
                    (!children.is_empty())
                        .then(|| format!(". Derived from it, and so judged again: {}", all(children))),
                    carried.map(|former| format!(". It keeps the first draw of the pruned {}", name(&former))),
                    (!holds.is_empty()).then(|| format!(". It is held for review: {holds}")),
                ];
                format!(
                    "The model of {} passes the checks{}",
                    name(entry),
                    remarks.into_iter().flatten().collect::<String>()
                )
            }
            Verdict::DrawCalled { draw, challengers, is_playoff: false } => {
                format!("Draw {draw} is called, for {}", all(challengers))
            }
            Verdict::DrawCalled { draw, challengers, .. } => {
                let round = self.slot.as_ref().map_or(0, |slot| slot.playoff.rounds.len()) + 1;
                format!("Draw {draw} is round {round} of the playoff between {}", all(challengers))
            }
            Verdict::Deferred { entry, cause } => {
                let cause = match cause {
                    Deferral::OwnFailure => "its model could not be fetched or run".into(),
                    Deferral::BaseFailure => "its base could not be fetched or run".into(),
                    Deferral::Parent(parent) => {
                        format!("its parent, of {}, could not be fetched or run; it is held for review", name(parent))
                    }
                    Deferral::OurFault => "of the node's own fault, which costs it nothing".into(),
                };
                format!("{} must have another draw, because {cause}", name(entry))
            }
            Verdict::Judged(judgement) => self.judgement(judgement, names),
            Verdict::Concluded(draw) => {
                let round = self.draw.iter().filter(|draw| draw.is_playoff).flat_map(|draw| {
                    draw.challengers.iter().filter_map(move |id| {
                        Some(format!("{} {:.2}", name(id), draw.score(&self.identity(id)?.model)?))
                    })
                });
                let scores: Vec<_> = round.collect();
                format!("Draw {draw} is over{}{}", if scores.is_empty() { "" } else { ": " }, scores.join(", "))
            }
            Verdict::Abandoned { draw, cause } => {
                let cause = match cause {
                    Abandonment::PoolExhausted => "the pool has too few items left",
                    Abandonment::ChampionFailed => "a champion could not be fetched or run",
                    Abandonment::NobodyLeft => "nobody is left to judge on it",
                    Abandonment::OurFault => "of the node's own fault",
                    Abandonment::SlotEnded => "the slot's time has run out",
                };
                format!("Draw {draw} is abandoned, because {cause}")
            }
            Verdict::SlotOpened { at, players, awaited } => {
                let awaited = if awaited.is_empty() {
                    String::new()
                } else {
                    format!(", and waits for the confirmation of {}", all(awaited))
                };
                format!("The slot of {at} opens with {}{awaited}", all(players))
            }
            Verdict::Crowned { winners, .. } => {
                let title = if winners.len() > 1 { "are co-champions" } else { "is champion" };
                format!(
                    "CROWNED: {} {title}",
                    list(winners.iter().map(|(id, score)| format!("{} ({score:.2})", name(id))))
                )
            }
            Verdict::SlotVoid(at) => {
                let players: Vec<_> = self.slot.iter().flat_map(|slot| slot.playoff.players.iter().copied()).collect();
                let again = if players.is_empty() {
                    String::new()
                } else {
                    format!(". A new confirmation is needed by {}", all(&players))
                };
                format!("The slot of {at} crowns nobody{again}")
            }
            Verdict::Disclosed { entry, is_public: true } => {
                format!("The private entry of {} is revealed", name(entry))
            }
            Verdict::Disclosed { entry, .. } => {
                format!("The entry of {} is not public any more, and must be revealed again", name(entry))
            }
            Verdict::Engine(verdict) => self.engine_sentence(verdict, names),
            Verdict::Inference(verdict) => verdict.sentence(names),
            Verdict::Voided(entry) => format!(
                "The private entry of {} was not revealed in time. Its coldkey may not submit privately for {} slots",
                name(entry),
                self.rules.reveal.ban_slots
            ),
        }
    }

    fn judgement(&self, judgement: &Judgement, names: Names) -> String {
        let Judgement { entry, draw, score, reference, gain, pooled, step, too_like, gap, .. } = judgement;
        let outcome = match (step, too_like) {
            (_, Some(parent)) => format!("it misses the copy margin over {}", names(&parent.hotkey)),
            (Step::CloseCall, _) => "a close call, so it gets another draw".into(),
            (Step::Passed, _) => "it passes, and awaits confirmation".into(),
            (Step::Extra, _) => "it gets an extra confirmation draw".into(),
            (Step::Confirmed, _) => "it is confirmed, and awaits a slot".into(),
            (Step::NotBetter, _) => "not better".into(),
        };
        let pooled = if pooled == gain { String::new() } else { format!(", pooled {}", figures(pooled)) };
        let gap =
            gap.map(|gap| format!(". It gains {gap:.2} more on public items, which the award review must look at"));
        let (name, gap) = (names(&entry.hotkey), gap.unwrap_or_default());
        format!(
            "{name} scores {score:.2} on draw {draw}, {} over {}{pooled}: {outcome}{gap}",
            figures(gain),
            reference.repo
        )
    }

    pub(super) fn ending(&self, closure: &Closure, names: Names) -> String {
        let rules = &self.rules.entries;
        match closure {
            Closure::TooManyOpen => format!("is refused: its coldkey already has {} open entries; commit again when one is decided", rules.open_per_coldkey),
            Closure::TooManyNew => {
                format!("is refused: its coldkey has made {} in {} hours; commit again later", rules.new_per_coldkey, rules.new_seconds.0 / 3600)
            }
            Closure::PrivateBan => "is refused: its coldkey may not submit privately just now; make the repository public, and commit again".into(),
            Closure::Withdrawn => "is withdrawn".into(),
            Closure::Pruned => "ends with its registration".into(),
            Closure::NoRevision => "is refused: the repository has no such revision".into(),
            Closure::Broken { violations, .. } => format!("is refused: {}", violations.join("; ")),
            Closure::SameAsBase => "is refused: its weights are those of its declared base".into(),
            Closure::Copy(original) => format!("is refused as a copy of what {} committed at block {}", names(&original.hotkey), original.block),
            Closure::KeepsFailing => format!("is rejected: it failed in {} of its last {} runs", rules.failures, rules.failures_among),
            Closure::Unobtainable => format!("is rejected: the hub refused its files {} times", rules.denials),
            Closure::Changed => "is rejected: its revision now gives other tensors".into(),
            Closure::NotBetter => "is closed".into(),
            Closure::LeftSlot(Exit::Failed) => "leaves the playoff: it could not be fetched or run, and others could".into(),
            Closure::LeftSlot(Exit::TooLike(parent)) => format!("leaves the playoff: it misses the copy margin over {}", names(&parent.hotkey)),
            Closure::LeftSlot(Exit::Holder(best)) => format!("leaves the playoff: its holder has the better entry of {}", names(&best.hotkey)),
            Closure::LeftSlot(Exit::Separated { behind, margin }) => {
                format!("leaves the playoff: it is {:.2} ± {:.2} behind the leader, and the margin is {margin:.2}", behind.gain, behind.se)
            }
            Closure::LeftSlot(Exit::Behind(gap)) => format!("leaves the playoff: it ends {gap:.2} behind the leader, too far to share the title"),
            Closure::Void => "is void".into(),
            Closure::Blocked => "is refused: the hotkey is blocked".into(),
            Closure::RejectedOnReview => "is rejected on review".into(),
            Closure::PushedOut => "loses its place to newer titles".into(),
        }
    }
}

impl Wait {
    pub(super) fn phrase(&self) -> String {
        match self {
            Self::Repo => {
                "waits for its repository, which must be public, or gated with access for the validator".into()
            }
            Self::Access => "waits for its owner to give the validator's account access".into(),
            Self::Base(base) => format!("waits for its declared base, {base}, which cannot be fetched"),
            Self::Release(reason) => format!("waits for a release that can run it, at no cost to it: {reason}"),
            Self::Unverified => {
                "waits for review, since too few of its tensors can be compared with its declared base's".into()
            }
        }
    }
}
