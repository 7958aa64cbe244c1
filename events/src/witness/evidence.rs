//! A window's clips, answers and replies, which are released when it closes, and the marks that follow from them.

use serde::{Deserialize, Serialize};

use super::{
    Fact, Freeze, Grade, Marks, Outcome, Prepare, Rules, Witness,
    evaluation::{
        claims::{self, Claim},
        clips::{self, Cut},
        hearing::Question,
        labels::Labelling,
        quality::{Case, Quality},
    },
};
use crate::{
    Digest, Unfit, codec,
    evidence::{Content, Reader, Seal, Sealed, decode},
    jobs::Job,
    rulebook::require,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub salt: Digest,
    /// The whole catalogue's, in order.
    pub identifiers: Vec<String>,
    /// As it names itself.
    pub ffmpeg: String,
    pub videos: Vec<Video>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Video {
    pub identifier: String,
    /// In seconds.
    pub length: f64,
    pub clips: Vec<Clip>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clip {
    pub cut: Cut,
    pub sha256: Digest,
    /// As many as it decodes to, which can be one off its cut.
    pub frames: u32,
    pub labelling: Labelling,
    /// The judge's replies on an answer that fits every clip.
    pub control: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub salt: Digest,
    pub text: String,
    pub elapsed_ms: u64,
}

/// The judge's and the reviewer's on one video, in the order in which they were asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replies {
    pub salt: Digest,
    pub replies: Vec<String>,
}

/// How one answer fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Assessment {
    pub marks: Marks,
    pub detail: Quality,
    pub claims: usize,
    pub elapsed_s: Option<f64>,
    pub time_score: f64,
    /// Why it scores 0 unread.
    pub flaw: Option<String>,
}

/// Gives a reply to a question on a clip.
pub type Ask<'a, E> = &'a mut dyn FnMut(&Clip, Question) -> Result<String, E>;

pub fn window_seal(window: u32) -> Seal {
    Seal(format!("window/{window}"))
}

pub fn window_of_seal(seal: &Seal) -> Option<u32> {
    seal.0.strip_prefix("window/")?.parse().ok()
}

pub fn identifiers_digest(sorted: &[String]) -> Digest {
    Digest::of(codec::encode(&sorted))
}

fn recorded(replies: &[String]) -> impl FnMut(&Clip, Question) -> Result<String, Unfit> {
    let mut replies = replies.iter();
    move |_, _| replies.next().cloned().ok_or(Unfit("a reply of the judge is missing".into()))
}

impl Clip {
    fn quality<E: From<Unfit>>(&self, rules: &Rules, claims: &[Claim], ask: Ask<E>) -> Result<Quality, E> {
        let duration = self.cut.duration();
        let references = &self.labelling.references(duration).ok_or(Unfit("a clip's reference has no fact".into()))?;
        Case { clip: self.sha256, duration, references, reviews: rules.judge.reviews }
            .assess(claims, &mut |question| ask(self, question))
    }

    /// An empty answer is the other control, and scores 0 with no judge asked.
    pub fn control<E: From<Unfit>>(&self, rules: &Rules, ask: Ask<E>) -> Result<f64, E> {
        Ok(self.quality(rules, &claims::generic(self.cut.duration()), ask)?.quality)
    }

    pub fn assess<E: From<Unfit>>(&self, rules: &Rules, answer: Option<&Answer>, ask: Ask<E>) -> Result<Assessment, E> {
        let (duration, elapsed_s) = (self.cut.duration(), answer.map(|answer| answer.elapsed_ms as f64 / 1000.0));
        let flawed = |flaw: String| Ok(Assessment { elapsed_s, flaw: Some(flaw), ..Assessment::default() });
        let Some((answer, time_score)) =
            answer.zip(elapsed_s.and_then(|elapsed| rules.score.time_score(duration, elapsed)))
        else {
            return flawed("there is no answer in time".into());
        };
        let claims = match claims::parse(&answer.text, duration) {
            Ok(claims) => claims,
            Err(Unfit(flaw)) => return flawed(format!("the answer is invalid: {flaw}")),
        };
        let detail = self.quality(rules, &claims, ask)?;
        Ok(Assessment {
            marks: rules.score.marks(detail.quality, time_score),
            detail,
            claims: claims.len(),
            elapsed_s,
            time_score,
            flaw: None,
        })
    }
}

impl Batch {
    pub fn clips(&self) -> impl Iterator<Item = &Clip> {
        self.videos.iter().flat_map(|video| &video.clips)
    }

    pub fn control(&self, rules: &Rules) -> Result<f64, Unfit> {
        let qualities = self.clips().map(|clip| clip.control(rules, &mut recorded(&clip.control)));
        Ok(qualities.sum::<Result<f64, _>>()? / rules.clips.count() as f64)
    }

    /// Whether it is the draw that its salt gives.
    fn check(&self, job: &Prepare, banned: &[String]) -> Result<(), Unfit> {
        let rules = &job.terms.rules.clips;
        require!(
            identifiers_digest(&self.identifiers) == job.terms.catalogue.identifiers,
            "the clips are not from the installed catalogue"
        );
        let order = clips::order(&self.salt, self.identifiers.iter().filter(|video| !job.banned.contains(*video)));
        let drawn = clips::fill(order, rules.videos, |video| {
            Ok::<_, Unfit>(Some(video).filter(|video| !banned.contains(video)))
        })?;
        require!(
            drawn.is_some_and(|(taken, passed)| passed == banned
                && taken.into_iter().eq(self.videos.iter().map(|video| &video.identifier))),
            "the videos are not those that the salt draws"
        );
        for Video { identifier, length, clips } in &self.videos {
            let is_due = clips.iter().map(|clip| clip.cut).eq(clips::cuts(rules, &self.salt, identifier, *length));
            require!(is_due && !clips.is_empty(), "the clips of {identifier} are not those that the salt gives");
            require!(
                clips
                    .iter()
                    .all(|clip| matches!(clip.labelling, Labelling::Known(_)) == job.terms.catalogue.is_offline),
                "the references of {identifier} were not made as the log says"
            );
        }
        Ok(())
    }
}

impl Grade {
    pub fn assess<E: From<Unfit>>(
        &self,
        batch: &Batch,
        answers: &[Option<Answer>],
        ask: Ask<E>,
    ) -> Result<Vec<Assessment>, E> {
        let clips = batch.videos.get(self.video).into_iter().flat_map(|video| &video.clips);
        clips.zip(answers).map(|(clip, answer)| clip.assess(&self.terms.rules, answer.as_ref(), ask)).collect()
    }

    /// From the evidence alone. `None` if some is not at hand.
    pub fn assess_again(&self, replies: &Digest, read: Reader) -> Option<Result<(Batch, Vec<Assessment>), Unfit>> {
        fn open<T: serde::de::DeserializeOwned>(
            job: &Grade,
            digest: &Digest,
            read: Reader,
        ) -> Option<Result<T, Unfit>> {
            Some(decode(&read(&window_seal(job.terms.window), digest)?, digest))
        }
        let answer = |digest: &Option<Digest>| {
            digest.map_or(Some(Ok(None)), |digest| Some(open(self, &digest, read)?.map(Some)))
        };
        let answers: Result<Vec<_>, _> = self.answers.iter().map(answer).collect::<Option<_>>()?;
        let (batch, replies) = (open::<Batch>(self, &self.batch, read)?, open::<Replies>(self, replies, read)?);
        Some(batch.and_then(|batch| {
            let assessments = self.assess(&batch, &answers?, &mut recorded(&replies?.replies))?;
            Ok((batch, assessments))
        }))
    }
}

pub fn mean_of(assessments: &[Assessment]) -> Marks {
    Marks::mean(&assessments.iter().map(|assessment| assessment.marks).collect::<Vec<_>>())
}

impl Witness {
    pub(super) fn sealed(&self, fact: &Fact) -> Option<Sealed> {
        let seal = window_seal(self.session.as_ref()?.window);
        let (digest, content) = match (fact, self.job_behind(fact)?) {
            (&Fact::Prepared { batch, .. }, _) => (batch, Content::Samples),
            (&Fact::Ran { outcome: Outcome::Answered(answer), .. }, Job::Run(run)) => {
                (answer, Content::Outputs { samples: run.batch, count: 1, package: run.miner.submission.manifest })
            }
            (&Fact::Graded { replies, .. }, _) => (replies, Content::Other),
            _ => return None,
        };
        Some(Sealed { seal, digest, content })
    }

    pub(super) fn check_evidence(&self, fact: &Fact, sealed: &Sealed, bytes: &[u8]) -> Result<(), Unfit> {
        let (Fact::Prepared { control, banned, .. }, Some(Job::Freeze(Freeze::Prepare(job)))) =
            (fact, self.job_behind(fact))
        else {
            return decode::<Answer>(bytes, &sealed.digest).map(drop);
        };
        let batch: Batch = decode(bytes, &sealed.digest)?;
        batch.check(&job, banned)?;
        let due = batch.control(&job.terms.rules)?;
        require!(due == *control, "recorded a control of {control}, but the evidence gives {due}");
        Ok(())
    }

    pub(super) fn regrade(&self, fact: &Fact, read: Reader) -> Result<(), Unfit> {
        let (Fact::Graded { replies, marks, video, .. }, Some(Job::Freeze(Freeze::Grade(job)))) =
            (fact, self.job_behind(fact))
        else {
            return Ok(());
        };
        let due = job.assess_again(replies, read).transpose()?.map_or(*marks, |(_, assessments)| mean_of(&assessments));
        require!(due == *marks, "for video {}, recorded {marks:?}, but the evidence gives {due:?}", video + 1);
        Ok(())
    }
}
