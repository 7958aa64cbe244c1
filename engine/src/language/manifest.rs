//! `reax-specialist.json`, in which a repository claims its hotkey and declares its base.

use std::path::Path;

use regnal_events::{
    Hotkey,
    reax::{GENERALIST, Revision},
};
use serde_json::json;

use super::checkpoint::{Refusal, read_json};

pub const MANIFEST: &str = "reax-specialist.json";
const SCHEMA: &str = "reax-specialist/1";
const LICENCES: [&str; 4] = ["apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause"];

pub struct Manifest {
    pub hotkey: Hotkey,
    pub base: Revision,
}

impl Manifest {
    /// It must name the hotkey, if one is given.
    pub fn read(dir: &Path, committer: Option<Hotkey>) -> Result<Self, Refusal> {
        let file = read_json(dir, MANIFEST)?;
        let text = |key: &str| file[key].as_str().unwrap_or_default();
        let hotkey = text("hotkey").parse().ok().filter(|named| committer.is_none_or(|committer| committer == *named));
        let base = text("base_model").parse::<Revision>().ok();
        let committer = committer.map_or("the committing hotkey's address".into(), |hotkey| hotkey.to_string());
        let rules = [
            (text("schema") == SCHEMA, "schema", format!("{SCHEMA:?}")),
            (text("category") == GENERALIST, "category", format!("{GENERALIST:?}")),
            (hotkey.is_some(), "hotkey", committer),
            (base.is_some(), "base_model", "OWNER/NAME@COMMIT, with all 40 hex digits of the commit".into()),
            (
                LICENCES.contains(&&*text("licence").trim().to_lowercase()),
                "licence",
                format!("one of {}", LICENCES.join(", ")),
            ),
        ];
        let broken = rules.into_iter().filter(|(holds, ..)| !holds);
        let violations: Vec<_> =
            broken.map(|(_, key, wanted)| format!("`{key}` in {MANIFEST} must be {wanted}")).collect();
        let sound = hotkey.zip(base).filter(|_| violations.is_empty());
        sound.map(|(hotkey, base)| Self { hotkey, base }).ok_or(Refusal::Violations(violations))
    }

    /// The file, for a model under the MIT licence.
    pub fn text(&self) -> String {
        let (hotkey, base) = (self.hotkey, self.base.to_string());
        format!(
            "{:#}\n",
            json!({"schema": SCHEMA, "category": GENERALIST, "hotkey": hotkey, "base_model": base, "licence": "mit"})
        )
    }
}
