//! From a commitment to an image that awaits its review, and an entry's end.

use std::{collections::BTreeSet, sync::Arc};

use super::{Bar, Closure, Dossier, Entry, Finding, Lineage, Origin, Role, Screen, Stage, Track, Verdict};
use crate::{
    Block, Hotkey, Seconds, Time,
    chain::Chain,
    jobs::JobKey,
    reax::{Closure as Common, EntryId, Image, Reax, Rules},
};

pub(super) fn key(id: EntryId, at: Time) -> String {
    format!("screen/{id}/{}", at.0)
}

fn refused(violations: Vec<String>) -> Closure {
    Closure::Common(Common::Broken { violations, has_weights: true })
}

impl Track {
    pub(in crate::reax) fn withdraw(&mut self, hotkey: Hotkey, closure: Common) {
        self.committed.remove(&hotkey);
        self.entries_of(hotkey).for_each(|entry| entry.condemn(Closure::Common(closure.clone())));
    }

    /// A pause is not shed by swapping the hotkey.
    pub(in crate::reax) fn swap(&mut self, old: Hotkey, new: Hotkey) {
        self.withdraw(old, Common::Withdrawn);
        self.copiers.extend(self.copiers.get(&old).map(|until| (new, *until)));
    }

    pub(in crate::reax) fn commit(&mut self, chain: &Chain, rules: &Rules, hotkey: Hotkey, image: Option<Image>) {
        if self.committed.get(&hotkey) == image.as_ref() {
            return;
        }
        self.withdraw(hotkey, Common::Withdrawn);
        let Some((image, uid)) = image.zip(chain.uid(&hotkey)) else { return };
        let (now, tenure) = (chain.time(), chain.tenure(&hotkey));
        let immunity = tenure.map_or(Block(0), |tenure| tenure.registered_at) + rules.entries.immunity_blocks;
        self.committed.insert(hotkey, image.clone());
        let entry = Entry {
            image,
            stage: Stage::Committed,
            trials: Vec::new(),
            lineage: Lineage::default(),
            is_source_held: false,
            coldkey: tenure.map_or(hotkey, |tenure| tenure.coldkey),
            committed_at: now,
            immune_until: now + Seconds::from(immunity.since(chain.block())),
            screen_at: Some(now),
            finding: None,
            build: None,
            last_session: 0,
            last_session_at: now,
            attempts: 0,
            invalid_in_a_row: 0,
            doom: None,
        };
        self.entries.insert(EntryId { block: chain.block(), uid, hotkey }, entry);
    }

    pub(super) fn enter(&mut self, chain: &Chain, rules: &Rules, id: EntryId) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.stage = Stage::Screening;
        self.entered.retain(|(_, at)| chain.time().since(*at) < rules.entries.new_seconds);
        self.entered.push((entry.coldkey, chain.time()));
    }

    /// Whether it must have its keep-alive in the very next weights.
    pub(in crate::reax) fn is_urgent(&self, chain: &Chain, rules: &Rules, verdict: &Verdict) -> bool {
        let immunity = self.entries.get(&verdict.entry()).map(|entry| entry.immune_until.since(chain.time()));
        matches!(verdict, Verdict::Entered(_)) && immunity <= Some(rules.entries.urgent_blocks.into())
    }

    pub(super) fn close(&mut self, chain: &Chain, rules: &super::Rules, id: EntryId, closure: &Closure) {
        self.end_reign(chain, id, matches!(closure, Closure::Copy | Closure::Common(Common::RejectedOnReview)));
        self.entries.remove(&id);
        let is_for_it = |role, entry| if let Role::Parent(child) = role { child == id } else { entry == id };
        if self.session.take_if(|session| is_for_it(session.role, session.entry)).is_some() {
            self.legs = None;
        }
        match closure {
            // Nothing was wrong with the image, so the same commitment may be made again.
            Closure::Paused(_) | Closure::Common(Common::TooManyOpen | Common::TooManyNew | Common::Blocked) => {
                self.committed.remove(&id.hotkey);
            }
            Closure::Short { bar: Bar::Champion, .. } => self.count_defence(),
            Closure::Copy => {
                let until = chain.time() + rules.title.pause_seconds;
                self.copiers.entry(id.hotkey).and_modify(|end| *end = until).or_default();
                // A copy owns no file, and sets no bar.
                Arc::make_mut(&mut self.origins).remove(&id);
                Arc::make_mut(&mut self.bests).retain(|_, best| best.entry != id);
            }
            _ => {}
        }
    }

    /// One at a time and first come first served, so that an original is known before its copies.
    pub(super) fn next_screened(&self) -> Option<(EntryId, Time)> {
        let waiting = self.entries.iter().filter_map(|(id, entry)| Some((entry.screen_at?, *id)));
        waiting.min().filter(|_| !self.references.is_empty()).map(|(at, id)| (id, at))
    }

    pub(super) fn see_screening(&mut self, chain: &Chain, rules: &Rules, id: EntryId, finding: &Finding) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let later = chain.time() + Seconds::from(rules.entries.look_every);
        (entry.screen_at, entry.attempts) = ((*finding == Finding::Unreachable).then_some(later), 0);
        match finding {
            // A title that was won elsewhere stands, though its image will not be run here.
            Finding::Refused(_) if entry.stage == Stage::Seated => {}
            Finding::Refused(violations) => entry.condemn(refused(violations.clone())),
            _ => entry.finding = Some(finding.clone()),
        }
    }

    /// A screening that keeps failing gives way to the next.
    pub(in crate::reax) fn excuse(&mut self, chain: &Chain, rules: &Rules, job: &JobKey) {
        let failed = self.next_screened().filter(|(id, at)| key(*id, *at) == job.0);
        let Some(entry) = failed.and_then(|(id, _)| self.entries.get_mut(&id)) else { return };
        entry.attempts = entry.attempts.saturating_add(1);
        if entry.attempts.is_multiple_of(rules.schedule.attempts) {
            entry.screen_at = Some(chain.time() + Seconds::from(rules.entries.look_every));
        }
    }

    fn lineage(&self, chain: &Chain, id: EntryId, entry: &Entry, dossier: &Dossier) -> Result<Lineage, String> {
        let proofs: Vec<_> = dossier.proofs.iter().filter(|proof| proof.holds_for(id.hotkey)).collect();
        let is_foreign = |hotkey: Hotkey, coldkey: Option<Hotkey>, digest| {
            hotkey != id.hotkey
                && coldkey != Some(entry.coldkey)
                && !proofs.iter().any(|proof| (proof.parent_hotkey, proof.parent_digest) == (hotkey, digest))
        };
        let mut declared = BTreeSet::new();
        for &(uid, digest) in &dossier.parents {
            let (hotkey, coldkey) = match self.origins.iter().find(|(_, origin)| origin.digest == digest) {
                Some((parent, origin)) if parent.uid == uid || chain.uid(&parent.hotkey) == Some(uid) => {
                    (parent.hotkey, Some(origin.coldkey))
                }
                Some((parent, _)) => {
                    return Err(format!("its parent {digest:.12} belongs to uid {}, and not to uid {uid}", parent.uid));
                }
                None => {
                    let hotkey = *chain
                        .holder(uid)
                        .ok_or_else(|| format!("nobody holds uid {uid}, which it names as a parent"))?;
                    (hotkey, chain.tenure(&hotkey).map(|tenure| tenure.coldkey))
                }
            };
            declared.extend(is_foreign(hotkey, coldkey, digest).then_some(hotkey));
        }
        let foreign = dossier.reuse.iter().filter(|reuse| {
            let origin = self.origins.get(&reuse.origin);
            origin.is_some_and(|origin| is_foreign(reuse.origin.hotkey, Some(origin.coldkey), origin.digest))
        });
        let (listed, undeclared): (Vec<_>, _) = foreign.cloned().partition(|reuse| reuse.is_declared);
        let detected = &listed.iter().map(|reuse| reuse.origin.hotkey).collect() - &declared;
        Ok(Lineage { declared: Vec::from_iter(declared), detected: Vec::from_iter(detected), undeclared })
    }

    pub(super) fn pass(&mut self, chain: &Chain, id: EntryId, lineage: &Lineage) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let Some(Finding::Sound(dossier)) = entry.finding.take() else { return };
        (entry.build, entry.lineage) = (Some(dossier.build), lineage.clone());
        entry.stage = if entry.stage == Stage::Seated { Stage::Seated } else { Stage::Held };
        let origin = Origin { digest: entry.image.digest, coldkey: entry.coldkey, contents: dossier.contents };
        if Arc::make_mut(&mut self.origins).insert(id, origin).is_none() {
            // Those that overtook it have not been compared with it.
            for (_, later) in self.entries.range_mut(id..).skip(1).filter(|(_, later)| later.stage == Stage::Held) {
                (later.stage, later.screen_at) = (Stage::Screening, Some(chain.time()));
            }
        }
    }
}

impl Reax {
    /// The one that is under way.
    pub fn screening(&self) -> Option<Screen> {
        let (track, (entry, _)) = (&self.engines, self.engines.next_screened()?);
        let earlier = track.origins.range(..entry).map(|(id, origin)| (*id, origin.contents)).collect();
        Some(Screen {
            entry,
            image: track.entries.get(&entry)?.image.clone(),
            rules: self.rules.engines.clone(),
            earlier,
        })
    }

    /// What is due for entries by themselves. Closures go first, since they make room under the limits.
    pub(super) fn due_for_images(&self, chain: &Chain) -> Option<Verdict> {
        let track = &self.engines;
        let closed = |(&id, entry): (&EntryId, &Entry)| {
            let blocked = self.blocked.contains(&id.hotkey).then_some(Closure::Common(Common::Blocked));
            Some(Verdict::Closed { entry: id, closure: entry.doom.clone().or(blocked)? })
        };
        let other = |(&id, entry): (&EntryId, &Entry)| {
            let verdict = match (&entry.finding, entry.stage) {
                (_, Stage::Committed) => self.refusal_of_image(chain, id, entry).map_or(Ok(Verdict::Entered(id)), Err),
                (Some(Finding::Sound(_)), Stage::Seated) => {
                    Ok(Verdict::Passed { entry: id, lineage: Lineage::default() })
                }
                (Some(Finding::Sound(dossier)), _) => {
                    let lineage = track.lineage(chain, id, entry, dossier).map_err(|defect| refused(vec![defect]));
                    lineage.map(|lineage| Verdict::Passed { entry: id, lineage })
                }
                _ => return None,
            };
            Some(verdict.unwrap_or_else(|closure| Verdict::Closed { entry: id, closure }))
        };
        track.entries.iter().find_map(closed).or_else(|| track.entries.iter().find_map(other))
    }

    fn refusal_of_image(&self, chain: &Chain, id: EntryId, entry: &Entry) -> Option<Closure> {
        let (track, rules, now) = (&self.engines, &self.rules.entries, chain.time());
        let open = track.entries.values().filter(|other| other.is_open() && other.coldkey == entry.coldkey).count();
        let recent = track
            .entered
            .iter()
            .filter(|(coldkey, at)| *coldkey == entry.coldkey && now.since(*at) < rules.new_seconds);
        let pause = track.copiers.get(&id.hotkey).filter(|until| now < **until);
        pause.copied().map(Closure::Paused).or_else(|| rules.refusal(open, recent.count()).map(Closure::Common))
    }
}
