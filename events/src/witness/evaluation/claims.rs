//! A model's answer. Any flaw makes all of it invalid, and nothing is repaired.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use unicode_general_category::get_general_category;

use super::spans::Span;
use crate::{Unfit, rulebook::require};

pub const MAX_ANSWER_BYTES: usize = 65_536;
const SCHEMA: &str = "witness-native-2";
const MAX_CLAIMS: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    pub id: String,
    pub start: f64,
    pub end: f64,
    pub subject: String,
    pub description: String,
    pub modality: Modality,
}

/// In the order of their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Modality {
    Sound,
    Speech,
    Text,
    Visual,
}

impl Modality {
    pub fn is_seen(self) -> bool {
        matches!(self, Self::Text | Self::Visual)
    }
}

/// Text as it is compared: case folded, with one space between its words.
pub fn key(text: &str) -> String {
    let is_of_a_word = |c: char| c == '_' || get_general_category(c).abbreviation().starts_with(['L', 'N']);
    let folded = caseless::default_case_fold_str(text);
    folded.split(|c| !is_of_a_word(c)).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

impl Claim {
    pub fn span(&self) -> Span {
        Span(self.start, self.end)
    }

    pub fn validate(&self, duration: f64) -> Result<(), Unfit> {
        let Self { id, start, end, .. } = self;
        require!(
            (1..=64).contains(&id.len())
                && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)),
            "an id must have 1 to 64 letters, digits, `_` and `-`"
        );
        require!(
            0.0 <= *start && start < end && *end <= duration,
            "claim {id} must lie within the clip's {duration} s, and end after its start"
        );
        // Python counts the four separators of ASCII as whitespace too.
        let is_filler = |c: char| c.is_whitespace() || ".…_-\x1c\x1d\x1e\x1f".contains(c);
        for (field, text, most) in [("subject", &self.subject, 160), ("description", &self.description, 600)] {
            require!(
                text.chars().count() <= most && !text.chars().all(is_filler),
                "the {field} of claim {id} must say something, in at most {most} characters"
            );
        }
        Ok(())
    }
}

/// serde would also take a list for a struct.
fn object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Unfit> {
    require!(text.trim_start().starts_with('{'), "it must be a bare JSON object, and so must each claim");
    serde_json::from_str(text).map_err(|error| Unfit(error.to_string()))
}

pub fn parse(text: &str, duration: f64) -> Result<Vec<Claim>, Unfit> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Answer<'a> {
        schema_version: String,
        #[serde(borrow)]
        claims: Vec<&'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Named {
        #[serde(rename = "modality")]
        _word: String,
    }
    require!(text.len() <= MAX_ANSWER_BYTES, "it has more than {MAX_ANSWER_BYTES} bytes");
    let Answer { schema_version, claims } = object(text)?;
    require!(schema_version == SCHEMA, "its `schema_version` must be {SCHEMA}");
    require!(claims.len() <= MAX_CLAIMS, "it has more than {MAX_CLAIMS} claims");
    // An enum alone would take `{"visual": null}` too.
    let read = |claim: &&RawValue| object::<Named>(claim.get()).and_then(|_| object::<Claim>(claim.get()));
    let claims = claims.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    claims.iter().try_for_each(|claim| claim.validate(duration))?;
    require!(
        claims.iter().map(|claim| &claim.id).collect::<BTreeSet<_>>().len() == claims.len(),
        "two claims have one id"
    );
    require!(claims.is_sorted_by(|a, b| a.start <= b.start), "its claims must be in the order of their starts");
    Ok(claims)
}

/// An answer that fits every clip, and so must earn next to nothing.
pub fn generic(duration: f64) -> Vec<Claim> {
    let verbs = [
        (Modality::Visual, "seen"),
        (Modality::Speech, "said"),
        (Modality::Text, "written"),
        (Modality::Sound, "heard"),
    ];
    let claim = |(modality, verb): (Modality, &str)| Claim {
        id: verb.into(),
        start: 0.0,
        end: duration,
        subject: "something".into(),
        description: format!("is {verb}"),
        modality,
    };
    verbs.map(claim).into()
}

impl fmt::Display for Modality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
