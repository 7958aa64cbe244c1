//! References: what is known of a generated clip, or what a model has labelled in a real one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    claims::{Claim, Modality},
    spans::Span,
};

/// Frames a second that a labeller or a reviewer is shown.
pub const SHOWN_FPS: u32 = 2;
const MAX_LABELS: usize = 256;

/// One fact of a reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub claim: Claim,
    pub salience: Salience,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Salience {
    Core,
    Detail,
}

/// Two passes, made apart.
pub type References = [Vec<Label>; 2];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Labelling {
    Known(Vec<Label>),
    /// What a model was given, and its two replies.
    ByModel {
        cues: Vec<Cue>,
        replies: [String; 2],
    },
}

/// A piece of evidence that a labeller can cite, by its place in their list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cue {
    pub kind: Sense,
    pub span: Span,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sense {
    Frame,
    Speech,
    Sound,
    Level,
}

impl Cue {
    fn reach(&self) -> Span {
        self.span.padded(if matches!(self.kind, Sense::Frame | Sense::Speech) { 0.5 } else { 0.25 })
    }

    fn backs(&self, modality: Modality) -> bool {
        match self.kind {
            Sense::Frame => modality.is_seen(),
            Sense::Speech => modality == Modality::Speech,
            Sense::Sound | Sense::Level => modality == Modality::Sound,
        }
    }
}

/// In order of start and modality, with new ids. `None` if there are none.
pub fn numbered(mut labels: Vec<Label>) -> Option<Vec<Label>> {
    labels.sort_by(|a, b| a.claim.start.total_cmp(&b.claim.start).then(a.claim.modality.cmp(&b.claim.modality)));
    labels.truncate(MAX_LABELS);
    labels.iter_mut().enumerate().for_each(|(index, label)| label.claim.id = format!("f{index:02}"));
    Some(labels).filter(|labels| !labels.is_empty())
}

/// The facts of a reply that are certain, and rest on what they cite. `None` if there are none.
pub fn read(reply: &str, cues: &[Cue], duration: f64) -> Option<Vec<Label>> {
    #[derive(Deserialize)]
    struct Proposal {
        start: f64,
        end: f64,
        subject: String,
        description: String,
        modality: Modality,
        salience: Salience,
        evidence: Vec<usize>,
        certainty: String,
    }
    let label = |proposal: &Value| {
        let Proposal { start, end, subject, description, modality, salience, evidence, certainty } =
            Proposal::deserialize(proposal).ok()?;
        let claim = Claim { id: "f".into(), start, end, subject, description, modality };
        let reach = |index: &usize| Some(cues.get(*index).filter(|cue| cue.backs(modality))?.reach());
        let cited: Vec<_> = evidence.iter().map(reach).collect::<Option<_>>()?;
        let extent = cited.iter().copied().reduce(|all, span| Span(all.0.min(span.0), all.1.max(span.1)))?;
        let is_backed = match modality.is_seen() {
            true => cited.iter().all(|span| span.overlap(claim.span()) > 0.0),
            false => extent.0 <= start && end <= extent.1,
        };
        (is_backed && certainty == "certain" && claim.validate(duration).is_ok()).then_some(Label { claim, salience })
    };
    numbered(serde_json::from_str::<Value>(reply).ok()?.get("facts")?.as_array()?.iter().filter_map(label).collect())
}

impl Labelling {
    /// Of a cut of a video whose facts are known. A fact of which too little is left is dropped.
    pub fn of_cut(labels: &[Label], cut: Span) -> Option<Self> {
        let inside = |label: &Label| {
            let span =
                Some(label.claim.span().within(cut)).filter(|span| span.length() >= 1.0 / f64::from(SHOWN_FPS))?;
            Some(Label { claim: Claim { start: span.0 - cut.0, end: span.1 - cut.0, ..label.claim.clone() }, ..*label })
        };
        numbered(labels.iter().filter_map(inside).collect()).map(Self::Known)
    }

    pub fn references(&self, duration: f64) -> Option<References> {
        match self {
            Self::Known(labels) => Some([labels.clone(), labels.clone()]),
            Self::ByModel { cues, replies: [first, second] } => {
                Some([read(first, cues, duration)?, read(second, cues, duration)?])
            }
        }
    }
}
