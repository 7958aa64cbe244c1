//! What draws, runs, sketches, sessions and rounds commit to. Later draws use the same items, so none of it is released.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;

use super::{
    EntryId, Fact, Inspection, Outcome, Part, Pick, Reax, Responses, Sheet, distance::Transcript, engines,
    evaluation::marks::questions, inference,
};
use crate::{
    Digest, Unfit,
    evidence::{Content, Reader, Seal, Sealed, decode},
    rulebook::require,
};

pub fn draw_seal(draw: u32) -> Seal {
    Seal(format!("draw/{draw}"))
}

fn sketch_seal(entry: EntryId) -> Seal {
    Seal(format!("sketch/{entry}"))
}

fn image_seal(entry: EntryId) -> Seal {
    Seal(format!("image/{entry}"))
}

/// Where the answers behind a session's or a round's comparisons are.
fn transcript_of(fact: &Fact) -> Option<(Seal, Digest)> {
    match *fact {
        Fact::Engine(engines::Fact::Measured { session, transcript, .. }) => {
            Some((Seal(format!("session/{session}")), transcript))
        }
        Fact::Inference(inference::Fact::Tested { round, transcript, .. }) => {
            Some((Seal(format!("round/{round}")), transcript))
        }
        _ => None,
    }
}

/// A file that cannot be read is reported at the event that commits to it.
fn open<T: DeserializeOwned>(read: Reader, seal: &Seal, digest: &Digest) -> Option<T> {
    decode(&read(seal, digest)?, digest).ok()
}

impl Reax {
    pub(super) fn sealed(&self, fact: &Fact) -> Option<Sealed> {
        match fact {
            &Fact::Drawn { draw, sheet, .. } => {
                Some(Sealed { seal: draw_seal(draw), digest: sheet, content: Content::Samples })
            }
            &Fact::Ran { draw, seat, outcome: Outcome::Answered(digest), .. } => {
                let under_way = self.draw.as_ref()?;
                let ((samples, count), package) = (under_way.sheet?, under_way.seats.get(seat)?.hashes.named);
                Some(Sealed { seal: draw_seal(draw), digest, content: Content::Outputs { samples, count, package } })
            }
            Fact::Inspected { entry, inspection: Inspection::Sound { checked, .. } } => {
                Some(Sealed { seal: sketch_seal(*entry), digest: checked.sketch?, content: Content::Other })
            }
            Fact::Engine(engines::Fact::Screened { entry, finding: engines::Finding::Sound(dossier) }) => {
                Some(Sealed { seal: image_seal(*entry), digest: dossier.contents, content: Content::Other })
            }
            _ => transcript_of(fact).map(|(seal, digest)| Sealed { seal, digest, content: Content::Other }),
        }
    }

    pub(super) fn check_evidence(&self, fact: &Fact, sealed: &Sealed, bytes: &[u8]) -> Result<(), Unfit> {
        match (fact, sealed.content, &self.draw) {
            (Fact::Drawn { questions: count, .. }, _, Some(draw)) => {
                let (Sheet { items, .. }, sizes) = (decode(bytes, &sealed.digest)?, &draw.plan.sizes);
                let size = |part| items.iter().filter(|item| item.kind.part == part).count();
                require!(
                    (size(Part::SameSkill), size(Part::NewDomain)) == (sizes.same_skill, sizes.new_domain)
                        && size(Part::Public) <= sizes.public
                        && items.is_sorted_by(|a, b| a.id < b.id)
                        && questions(&items).count() as u64 == *count,
                    "the items of {} are not as many as the rules and the event say",
                    sealed.seal
                );
            }
            (_, Content::Outputs { count, .. }, _) => {
                let Responses { letters, .. } = decode(bytes, &sealed.digest)?;
                require!(letters.len() as u64 == count, "a run of {} does not answer each question once", sealed.seal);
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` if some of the evidence is not at hand.
    pub(super) fn rederive(&self, fact: &Fact, read: Reader) -> Option<Result<(), Unfit>> {
        let transcribed = |comparisons: &mut dyn Iterator<Item = _>| {
            let (seal, digest) = transcript_of(fact)?;
            let is_true = open::<Transcript>(read, &seal, &digest)?.gives(comparisons);
            Some((!is_true).then(|| format!("the distances of {seal} are not those that its evidence gives")))
        };
        let problem = match fact {
            Fact::Inference(round) => transcribed(&mut round.comparisons())?,
            Fact::Engine(engines::Fact::Measured { legs, .. }) => {
                transcribed(&mut legs.iter().flat_map(|leg| &leg.readings).filter_map(engines::Reading::comparison))?
            }
            Fact::Engine(engines::Fact::Screened { entry, finding: engines::Finding::Sound(dossier) }) => {
                let contents = |&(entry, ref digest): &(EntryId, Digest)| {
                    open(read, &image_seal(entry), digest).map(|contents| (entry, contents)).ok_or(())
                };
                let (job, (_, own)): (_, (_, engines::Contents)) =
                    (self.screening()?, contents(&(*entry, dossier.contents)).ok()?);
                let is_true = own.offenders(&job.rules.images).is_empty()
                    && own.reuse(&job.rules.images, job.earlier.iter().map(contents)).ok()? == dossier.reuse;
                (!is_true).then(|| format!("the screening of {entry} is not what its list of files gives"))
            }
            Fact::Drawn { draw, sheet, .. } => {
                let (sheet, pick) = (open(read, &draw_seal(*draw), sheet)?, self.pick(self.draw.as_ref()?));
                flaw_of_pick(&pick, &sheet, read)?.map(|flaw| format!("draw {draw} {flaw}"))
            }
            Fact::Measured { draw, measurement } => {
                let (job, seal) = (self.draw.as_ref()?.measure()?, draw_seal(*draw));
                let responses: Option<Vec<_>> = job.responses.iter().map(|digest| open(read, &seal, digest)).collect();
                let due = job.of(&open(read, &seal, &job.sheet)?, &responses?);
                (due != *measurement)
                    .then(|| format!("for draw {draw}, recorded {measurement:?}, but the evidence gives {due:?}"))
            }
            Fact::Inspected { entry, inspection: Inspection::Sound { checked, close } } => {
                let own = open(read, &sketch_seal(*entry), &checked.sketch?)?;
                let other = |entry, digest: &Digest| open(read, &sketch_seal(entry), digest).map(Some).ok_or(());
                let due = self.inspection()?.compare(&checked.base_hashes, &own, other).ok()?;
                (due != *close)
                    .then(|| format!("for the sketch of {entry}, recorded {close:?}, but the evidence gives {due:?}"))
            }
            _ => None,
        };
        Some(problem.map_or(Ok(()), |problem| Err(Unfit(problem))))
    }
}

fn flaw_of_pick(pick: &Pick, sheet: &Sheet, read: Reader) -> Option<Option<&'static str>> {
    let earlier = |(draw, digest): &(u32, Digest)| open::<Sheet>(read, &draw_seal(*draw), digest);
    let private = || sheet.items.iter().filter(|item| item.kind.part != Part::Public);
    let ids: BTreeSet<_> = private().map(|item| &item.id).collect();
    for avoided in &pick.avoided {
        if earlier(avoided)?.items.iter().any(|item| ids.contains(&item.id)) {
            return Some(Some("shares an item with a draw that it had to avoid"));
        }
    }
    let before = pick.previous.as_ref().map_or(Some(Default::default()), |previous| Some(earlier(previous)?.uses))?;
    let is_worn = private().any(|item| before.of(item) >= pick.plan.sizes.uses);
    Some(if is_worn {
        Some("has an item that was used up")
    } else {
        (sheet.uses != before.after(&sheet.items)).then_some("does not count the uses of its items")
    })
}
