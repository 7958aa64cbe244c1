//! Upstream's files carry keys that we have no use for, so unknown keys are allowed. But a slip in
//! one that we do use would silently change a score.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

const MAX_SLIPS: usize = 2;

#[derive(Default, Deserialize)]
pub struct OtherKeys(BTreeMap<String, IgnoredAny>);

impl OtherKeys {
    /// Takes the keys that matter, each with whether it was given. One in another section has that
    /// section's name in front, as in `preprocessing.resize`.
    pub fn check(&self, known: &[(&str, bool)]) -> Result<(), String> {
        for (path, _) in known.iter().filter(|(_, is_given)| !is_given) {
            let key = path.rsplit('.').next().unwrap_or(path);
            if let Some(other) =
                self.0.keys().find(|other| strsim::osa_distance(&other.to_lowercase(), key) <= MAX_SLIPS)
            {
                return Err(format!("the key {other:?} would be ignored; write `{path}`, or remove it"));
            }
        }
        Ok(())
    }
}
