//! What a miner writes on chain.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Digest;

const MAX_FIELD_BYTES: usize = 128;
pub const POOLS: [&str; 4] = ["s1-fast", "s1-pro", "s1-lite", "s1-cpu"];
/// The one track of models that is open.
pub const GENERALIST: &str = "generalist";
/// The one track of engines that is measured.
pub const ENGINES: &str = "dm-all";

/// A hotkey's roles.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Commitment {
    /// The manifest that it serves in each pool.
    pub inference: Option<BTreeMap<String, String>>,
    pub element: Option<Element>,
}

/// A hotkey's one entry in a competition.
#[derive(Clone, Debug, PartialEq)]
pub enum Element {
    Model { track: String, model: Revision },
    Engine { track: String, image: Image },
}

/// A container image, by the digest of its manifest or its index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub digest: Digest,
}

/// A repository on the Hugging Face hub, at one commit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision {
    pub repo: String,
    pub commit: String,
}

fn is_made_of(text: &str, most: usize, is_first: fn(&u8) -> bool, is_other: impl Fn(&u8) -> bool) -> bool {
    text.len() <= most
        && text.as_bytes().split_first().is_some_and(|(first, rest)| is_first(first) && rest.iter().all(is_other))
}

fn is_lower(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// `OWNER/NAME`.
pub fn is_repo(text: &str) -> bool {
    let is_name = |name: &str| {
        is_made_of(name, 96, u8::is_ascii_alphanumeric, |byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
            && !(name.contains("..") || name.contains("--") || name.ends_with(['.', '-']))
    };
    text.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

fn is_image(text: &str) -> bool {
    let is_path = |byte: &u8| is_lower(byte) || b"._/-".contains(byte);
    let is_port_and_path = |(port, path): (&str, &str)| {
        is_made_of(port, 5, u8::is_ascii_digit, u8::is_ascii_digit)
            && (1..=60).contains(&path.len())
            && path.as_bytes().iter().all(is_path)
    };
    let (host, rest) = text.split_once(':').map_or((text, None), |(host, rest)| (host, Some(rest)));
    is_made_of(host, 80, is_lower, is_path)
        && rest.is_none_or(|rest| rest.split_once('/').is_some_and(is_port_and_path))
        && !(text.contains("..") || text.contains("//"))
}

fn pools(list: &str, counts: std::ops::RangeInclusive<usize>) -> Option<BTreeMap<String, String>> {
    let mut pools = BTreeMap::new();
    for part in list.split(',') {
        let (pool, manifest) = part.split_once(':').filter(|(pool, id)| POOLS.contains(pool) && is_hex(id, 16))?;
        pools.insert(pool.to_owned(), manifest.to_owned()).is_none().then_some(())?;
    }
    counts.contains(&pools.len()).then_some(pools)
}

impl Commitment {
    /// `None` means that the hotkey has no role at all.
    pub fn parse(fields: &[Vec<u8>]) -> Option<Self> {
        let mut commitment = Self::default();
        for field in fields {
            let text = str::from_utf8(field).ok().filter(|text| text.len() <= MAX_FIELD_BYTES)?.trim();
            let is_repeated = match text.split_once(':')? {
                ("reax-s1/1", list) => commitment.inference.replace(pools(list, 1..=1)?).is_some(),
                ("reax-s1m/1", list) => commitment.inference.replace(pools(list, 2..=4)?).is_some(),
                (kind, rest) => commitment.element.replace(Element::parse(kind, rest)?).is_some(),
            };
            (!is_repeated).then_some(())?;
        }
        (!fields.is_empty()).then_some(commitment)
    }

    pub fn generalist(&self) -> Option<Revision> {
        match self.element.as_ref()? {
            Element::Model { track, model } if track == GENERALIST => Some(model.clone()),
            _ => None,
        }
    }

    pub fn engine(&self) -> Option<Image> {
        match self.element.as_ref()? {
            Element::Engine { track, image } if track == ENGINES => Some(image.clone()),
            _ => None,
        }
    }

    /// The field that says which manifest a hotkey serves in each pool.
    pub fn serving(manifests: &BTreeMap<String, String>) -> String {
        let pools: Vec<_> = manifests.iter().map(|(pool, manifest)| format!("{pool}:{manifest}")).collect();
        format!("reax-s1{}/1:{}", if pools.len() > 1 { "m" } else { "" }, pools.join(","))
    }

    /// The fields to write so that `field` takes the place of its own kind, and the other role is kept.
    pub fn beside(standing: &[Vec<u8>], field: &str) -> Vec<Vec<u8>> {
        let fields = |old: &Vec<u8>| vec![old.clone(), field.into()];
        let kept = standing.iter().map(fields).find(|fields| Self::parse(fields).is_some());
        kept.unwrap_or_else(|| vec![field.into()])
    }
}

impl Element {
    fn parse(kind: &str, rest: &str) -> Option<Self> {
        let (track, rest) = rest.split_once(':')?;
        match kind {
            "reax-spec/1" => {
                let is_track = is_made_of(track, 48, u8::is_ascii_lowercase, |byte| is_lower(byte) || *byte == b'_');
                let model = rest.parse().ok().filter(|_| is_track && track.len() > 1)?;
                Some(Self::Model { track: track.into(), model })
            }
            "reax-eng/1" => {
                let is_track = is_made_of(track, 16, is_lower, |byte| is_lower(byte) || *byte == b'-');
                Some(Self::Engine { track: track.into(), image: rest.parse().ok().filter(|_| is_track)? })
            }
            _ => None,
        }
    }
}

impl Revision {
    /// What a miner commits to enter it.
    pub fn commitment(&self) -> String {
        format!("reax-spec/1:{GENERALIST}:{self}")
    }

    /// Names its folder in a cache.
    pub fn key(&self) -> Digest {
        Digest::of(self.to_string())
    }

    /// The hub ignores letter case.
    pub fn account(&self) -> String {
        self.repo.split('/').next().unwrap_or_default().to_lowercase()
    }

    pub fn shares_repo_with(&self, other: &Self) -> bool {
        self.repo.eq_ignore_ascii_case(&other.repo)
    }
}

impl FromStr for Revision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('@').filter(|(repo, commit)| is_repo(repo) && is_hex(commit, 40));
        let (repo, commit) =
            parts.ok_or("write OWNER/NAME@COMMIT, with all 40 hex digits of the commit in lower case")?;
        Ok(Self { repo: repo.into(), commit: commit.into() })
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.repo, self.commit)
    }
}

impl Image {
    /// What a miner commits to enter it.
    pub fn commitment(&self) -> String {
        format!("reax-eng/1:{ENGINES}:{self}")
    }

    /// As an approval names it.
    pub fn submission_id(&self) -> String {
        format!("sha256:{}", self.digest)
    }

    /// Its registry and its repository there, by Docker's rule.
    pub fn place(&self) -> (&str, String) {
        let named = self.name.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
        match named.unwrap_or(("docker.io", &self.name)) {
            (host @ "docker.io", path) if !path.contains('/') => (host, format!("library/{path}")),
            (host, path) => (host, path.into()),
        }
    }
}

impl FromStr for Image {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once("@sha256:").filter(|(name, digest)| is_image(name) && is_hex(digest, 64));
        let (name, digest) = parts.ok_or("write REGISTRY/NAME@sha256:DIGEST, in lower case and with no tag")?;
        Ok(Self { name: name.into(), digest: digest.parse()? })
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.submission_id())
    }
}
