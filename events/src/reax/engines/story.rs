//! The engine track in words.

use super::{Bar, Closure, Entry, Finding, Lineage, Reuse, Role, Stage, Verdict, contest::Outlook};
use crate::{
    Alarm, Hotkey, Names, Waiting,
    chain::Chain,
    reax::{EntryId, Reax},
    story::list,
    weights::percent,
};

impl Lineage {
    fn remarks(&self, names: Names) -> String {
        let parents: Vec<_> = self.declared.iter().chain(&self.detected).map(names).collect();
        let derived = (!parents.is_empty()).then(|| format!(". It must beat {} by the margin", parents.join(", ")));
        let shared = self.undeclared.iter().map(|Reuse { origin, files, examples, .. }| {
            format!(
                ". It has {files} undeclared files that {} had first, such as {}",
                names(&origin.hotkey),
                examples.join(", ")
            )
        });
        derived.into_iter().chain(shared).collect()
    }
}

impl Reax {
    pub(in crate::reax) fn engine_sentence(&self, verdict: &Verdict, names: Names) -> String {
        let name = names(&verdict.entry().hotkey);
        match verdict {
            Verdict::Entered(_) => format!("{name} enters the engine track"),
            Verdict::Closed { closure, .. } => format!("The image of {name} {}", self.image_ending(closure, names)),
            Verdict::Passed { entry, .. } if self.engines.entries.get(entry).is_some_and(|entry| !entry.is_open()) => {
                format!("The image of {name} passes its screening")
            }
            Verdict::Passed { lineage, .. } => {
                format!("The image of {name} passes its screening, and awaits review{}", lineage.remarks(names))
            }
            Verdict::Called { session, role, .. } => {
                let role = match role {
                    Role::Challenger => String::new(),
                    Role::Champion => ", the champion, again".into(),
                    Role::Parent(child) => format!(", on the items of its child {}", names(&child.hotkey)),
                };
                format!("Session {session} measures {name}{role}")
            }
            Verdict::Measured { session, outcome, .. } => {
                format!("In session {session}, the image of {name} {outcome}")
            }
            Verdict::Confirmed(_) => format!("The image of {name} is confirmed, and awaits a slot"),
            Verdict::Crowned { score, .. } => format!("CROWNED: {name} ({score:.3}) has the fastest engine"),
        }
    }

    fn image_ending(&self, closure: &Closure, names: Names) -> String {
        match closure {
            Closure::Common(closure) => self.ending(closure, names),
            Closure::Paused(until) => format!("is refused: the hotkey has copied twice, and is paused until {until}"),
            Closure::Copy => "is refused as a copy".into(),
            Closure::Invalid => "is refused, since its session was not valid".into(),
            Closure::Short { score, bar, line } => {
                let bar = match bar {
                    Bar::Reference => "the reference".into(),
                    Bar::Champion => "the champion".into(),
                    Bar::Parent(parent) => format!("its parent {}", names(parent)),
                };
                format!(
                    "is closed: it has {score:.3}, and needs {line:.3} to beat {bar} by the margin of {}",
                    percent(self.rules.engines.margin())
                )
            }
            Closure::Vacated => {
                format!("loses the title after {} invalid sessions in a row", self.rules.engines.title.invalid_sessions)
            }
        }
    }

    /// A few words, and the rest of a sentence.
    pub fn image_stage(&self, chain: &Chain, id: EntryId, entry: &Entry) -> (&'static str, String) {
        let (track, rules) = (&self.engines, &self.rules.engines);
        let deferred =
            ("deferred", "waits, at no cost to it, until this validator can run engines on its models".into());
        match (entry.stage, track.outlook(rules, id, entry)) {
            (Stage::Seated, _) => {
                let is_champion = track.champion().is_some_and(|(champion, _)| champion == id);
                let hold = match (entry.is_source_held, self.is_image_approved(chain, &id, entry)) {
                    (true, _) => ", and is not paid until its source is published".into(),
                    (_, false) => format!(
                        ", and is not paid until the owner signs an approval of {}",
                        entry.image.submission_id()
                    ),
                    _ => String::new(),
                };
                let (stage, place) = if is_champion {
                    ("champion", "the engine title")
                } else {
                    ("former champion", "a former champion's place")
                };
                (stage, format!("holds {place} at {:.3}{hold}", entry.lowest().unwrap_or_default()))
            }
            _ if track.references.is_empty() => deferred,
            _ if entry.finding == Some(Finding::Unreachable) => {
                ("waiting for image", "cannot be pulled; make it public".into())
            }
            (Stage::Committed | Stage::Screening, _) => ("download", "waits to be screened".into()),
            (Stage::Held, _) if entry.attempts > 0 => {
                ("held for review", "waits for a person, since its sessions keep being inconclusive".into())
            }
            (Stage::Held, _) => (
                "held for review",
                format!("waits for a person's review{}", entry.lineage.remarks(&ToString::to_string)),
            ),
            (_, Outlook::Unscored(parent)) => {
                ("waiting for parent", format!("waits until its parent {parent} has a valid score"))
            }
            (Stage::Confirmed(_), _) => {
                let slot = track.slot_after(rules, chain.time());
                (
                    "confirmed",
                    slot.map_or("is confirmed, and no slot is set".into(), |slot| {
                        format!("is confirmed, for the slot of {slot}")
                    }),
                )
            }
            _ if !track.can_run(entry.build.as_ref()) => deferred,
            _ if entry.trials.is_empty() => ("first session", "waits for the end of its first session".into()),
            _ => (
                "confirmation",
                format!(
                    "has scored {}, and awaits confirmation",
                    list(entry.trials.iter().map(|trial| format!("{:.3}", trial.score)))
                ),
            ),
        }
    }

    pub(in crate::reax) fn waiting_images(&self, chain: &Chain) -> impl Iterator<Item = Waiting> {
        self.engines.entries.iter().filter(|(_, entry)| entry.is_open()).map(|(id, entry)| Waiting {
            hotkey: id.hotkey,
            block: id.block,
            model: Some(entry.image.name.clone()),
            stage: self.image_stage(chain, *id, entry).0.into(),
        })
    }

    pub(in crate::reax) fn engine_standing(&self, chain: &Chain, hotkey: &Hotkey) -> Option<String> {
        let (id, entry) = self.engines.entry_of(hotkey)?;
        Some(format!("Its image {}", self.image_stage(chain, *id, entry).1))
    }

    pub(in crate::reax) fn engine_alarms(&self, chain: &Chain) -> impl Iterator<Item = Alarm> {
        self.engines.entries.iter().filter_map(|(id @ EntryId { hotkey, .. }, entry)| {
            let (kind, text) = match self.image_stage(chain, *id, entry).0 {
                _ if entry.screen_at.is_some() && entry.attempts >= self.rules.schedule.attempts => {
                    ("parked", format!("the screening of the image of {hotkey} keeps failing by the node's own fault; see the node's log for the cause"))
                }
                "held for review" => ("review", format!("the image {} of {hotkey} is held; look at it, and run `regnal order review`", entry.image)),
                "deferred" => ("deferred", format!("the image of {hotkey} waits until [engines] is configured for its models")),
                "champion" if !self.is_image_approved(chain, id, entry) => ("award", format!("the engine champion {hotkey} is not paid without the owner's approval")),
                _ => return None,
            };
            Some(Alarm::new(format!("{kind}/{id}"), text))
        })
    }
}
