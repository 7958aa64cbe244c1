//! An image's review by machine: its manifest, its settings, its labels and every file of every layer.

use std::{collections::BTreeMap, io::Read};

use anyhow::{Result, bail, ensure};
use regnal_events::{
    Digest, Hotkey,
    reax::{
        Image,
        engines::{Build, Contents, File, Rules, labels},
    },
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, value::RawValue};

use super::registry::{Object, Registry};
use crate::{
    reax::decisions::Members,
    worker::{Listed, Sandbox},
};

const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// More than a runtime can mount.
const MAX_LAYERS: usize = 256;
const MAX_FILES: usize = 1_000_000;
/// Of the files that look like weights, so many are named.
const NAMED: usize = 5;

/// Why a screening ends early.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("the registry does not give that image to strangers; check its name and digest, and make it public")]
    Unreachable,
    #[error("{}", .0.join("; "))]
    Refused(Vec<String>),
}

/// An image that keeps every rule.
pub struct Screened {
    pub build: Build,
    pub contents: Contents,
    pub proofs: Vec<labels::Proof>,
}

pub struct Screener<'a> {
    pub registry: &'a dyn Registry,
    pub sandbox: &'a Sandbox,
    pub rules: &'a Rules,
    pub is_owed: &'a dyn Fn() -> bool,
}

// Go's decoder, which the runtimes use, takes a key in any case and merges one that is there twice.
// Either could show us one image and them another, so a manifest may have only the standard's own
// keys, and the settings no key twice in any case.

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(dead_code, reason = "the other keys are named so that they are allowed")]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
    schema_version: Option<IgnoredAny>,
    media_type: Option<IgnoredAny>,
    artifact_type: Option<IgnoredAny>,
    subject: Option<IgnoredAny>,
    annotations: Option<IgnoredAny>,
}

/// It has no `urls`, which would let a part come from elsewhere.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(dead_code, reason = "the other keys are named so that they are allowed")]
struct Descriptor {
    digest: String,
    size: u64,
    platform: Option<Platform>,
    media_type: Option<IgnoredAny>,
    artifact_type: Option<IgnoredAny>,
    annotations: Option<IgnoredAny>,
    data: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

fn refuse<T>(violation: impl Into<String>) -> Result<T> {
    bail!(Stop::Refused(vec![violation.into()]))
}

/// As images name it.
pub fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }
}

impl Platform {
    fn is_allowed(&self) -> bool {
        self.os == "linux" && ["amd64", "arm64"].contains(&self.architecture.as_str())
    }
}

impl Descriptor {
    fn hash(&self) -> Result<Digest> {
        let hash = self.digest.strip_prefix("sha256:").and_then(|hex| hex.parse().ok());
        hash.map_or_else(|| refuse("each of its parts must have a SHA-256 digest"), Ok)
    }
}

/// Of an object, and of its `config`.
fn has_twin_keys(object: &RawValue) -> bool {
    let Ok(Members(members)) = serde_json::from_str::<Members<&RawValue>>(object.get()) else { return true };
    let folded: BTreeMap<_, _> = members.iter().map(|(key, value)| (key.to_uppercase(), value)).collect();
    folded.len() < members.len() || folded.get("CONFIG").is_some_and(|inner| has_twin_keys(inner))
}

fn member<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut members = object.as_object().into_iter().flatten();
    members.find(|(key, _)| key.to_uppercase() == name.to_uppercase()).map_or(&Value::Null, |(_, value)| value)
}

fn violations_of(settings: &Value) -> impl Iterator<Item = String> {
    let has = |name| match member(settings, name) {
        Value::Object(members) => !members.is_empty(),
        Value::Array(values) => !values.is_empty(),
        _ => false,
    };
    let user = member(settings, "User").as_str().unwrap_or_default();
    let is_root = user.split(':').any(|name| ["", "root"].contains(&name.trim()) || name.trim().parse() == Ok(0_i64));
    let variables =
        member(settings, "Env").as_array().into_iter().flatten().filter_map(|line| line.as_str()?.split('=').next());
    let banned =
        variables.filter(|name| ["LD_PRELOAD", "LD_AUDIT"].contains(name) || name.to_lowercase().ends_with("_proxy"));
    let rules = [
        (is_root, "it runs as root; give it a USER, and no root group"),
        (has("ExposedPorts"), "it exposes ports; remove EXPOSE"),
        (has("Volumes"), "it declares volumes; remove VOLUME"),
        (!has("Entrypoint") && !has("Cmd"), "it has no ENTRYPOINT or CMD"),
    ];
    let broken = rules.into_iter().filter(|(is_broken, _)| *is_broken).map(|(_, rule)| rule.to_owned());
    broken.chain(banned.map(|name| format!("it sets {name}; remove that")))
}

impl Screener<'_> {
    fn open(&self, image: &Image, object: Object, digest: &Digest) -> Result<Box<dyn Read>> {
        Ok(self.registry.open(image, object, digest)?.ok_or(Stop::Unreachable)?)
    }

    fn document<T: DeserializeOwned>(&self, image: &Image, object: Object, digest: &Digest) -> Result<T> {
        let mut bytes = Vec::new();
        self.open(image, object, digest)?.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
            return refuse("its manifest or its settings are over 4 MiB");
        }
        ensure!(Digest::of(&bytes) == *digest, "the registry sent other bytes than those of {digest}");
        serde_json::from_slice(&bytes)
            .or_else(|error| refuse(format!("its manifest or its settings are malformed: {error}")))
    }

    fn settings(&self, image: &Image, config: &Descriptor) -> Result<Value> {
        let text: Box<RawValue> = self.document(image, Object::Blob, &config.hash()?)?;
        let settings = text.get().parse().ok().filter(|_| !has_twin_keys(&text));
        settings.map_or_else(|| refuse("its settings are malformed, or have a key twice"), Ok)
    }

    /// The image by the digest of one platform's manifest, so that no runtime can choose another.
    fn resolve(&self, image: &Image) -> Result<(Image, Descriptor, Vec<Descriptor>)> {
        let (mut image, rules) = (image.clone(), &self.rules.images);
        let (host, repository) = image.place();
        if !rules.registries.iter().any(|allowed| allowed == host) {
            return refuse(format!("its registry must be one of {}", rules.registries.join(", ")));
        }
        image.name = format!("{host}/{repository}");
        let mut manifest: Manifest = self.document(&image, Object::Manifest, &image.digest)?;
        if let Some(platforms) = manifest.manifests {
            let allowed = platforms
                .iter()
                .filter_map(|it| Some((it, it.platform.as_ref().filter(|platform| platform.is_allowed())?)));
            let Some((chosen, _)) = allowed.min_by_key(|(_, platform)| platform.architecture != architecture()) else {
                return refuse("it has no build for Linux on amd64 or arm64");
            };
            image.digest = chosen.hash()?;
            manifest = self.document(&image, Object::Manifest, &image.digest)?;
        }
        let Manifest { manifests: None, config: Some(config), layers, .. } = manifest else {
            return refuse("it is not a container image");
        };
        if layers.len() > MAX_LAYERS
            || layers.iter().map(|layer| layer.size as f64).sum::<f64>() > rules.compressed_gb * 1e9
        {
            return refuse(format!(
                "it is over {} GB compressed, or has over {MAX_LAYERS} layers",
                rules.compressed_gb
            ));
        }
        Ok((image, config, layers))
    }

    /// Of each layer that is not stock, from the lowest.
    fn files(&self, image: &Image, layers: &[Descriptor], config: &Value) -> Result<Vec<File>> {
        let (rules, mut files) = (&self.rules.images, Vec::new());
        let (mut room, unpacked) = ((rules.unpacked_gb * 1e9) as u64, member(member(config, "rootfs"), "diff_ids"));
        for (index, layer) in layers.iter().enumerate() {
            let digest = layer.hash()?;
            if rules.stock_layers.contains(&digest) {
                continue;
            }
            let stream = self.open(image, Object::Blob, &digest)?.take(layer.size);
            let (listed, read) = self.sandbox.list_layer(stream, room, MAX_FILES - files.len(), self.is_owed)?;
            match listed {
                Ok(Listed { files: own, bytes, hash })
                    if read == digest && unpacked[index] == format!("sha256:{hash}") =>
                {
                    room -= bytes;
                    files.extend(own);
                }
                // Only a registry's fault could give other bytes, unless the manifest lies about their number.
                _ if read != digest
                    && self.open(image, Object::Blob, &digest).is_ok_and(|stream| is_longer(stream, layer.size)) =>
                {
                    return refuse(format!("layer {} is larger than its manifest says", index + 1));
                }
                _ if read != digest => bail!("the registry sent other bytes than those of {digest}"),
                Ok(_) => return refuse(format!("layer {} is not the one that its settings name", index + 1)),
                Err(problem) => return refuse(format!("layer {} {problem}", index + 1)),
            }
        }
        Ok(files)
    }

    /// Every file that is not in a stock layer, with no rule applied to them.
    pub fn list(&self, image: &Image) -> Result<Vec<File>> {
        let (image, config, layers) = self.resolve(image)?;
        self.files(&image, &layers, &self.settings(&image, &config)?)
    }

    /// An error that is a [`Stop`] is the miner's. With no hotkey, that in the label is taken on trust.
    pub fn screen(&self, image: &Image, hotkey: Option<Hotkey>) -> Result<Screened> {
        let (image, config, layers) = self.resolve(image)?;
        let config = self.settings(&image, &config)?;
        let settings = member(&config, "config");
        let all: BTreeMap<String, String> = Deserialize::deserialize(member(settings, "Labels")).unwrap_or_default();
        let label = |name: &str| all.get(name).map(String::as_str);
        let owner = label(labels::HOTKEY)
            .and_then(|text| text.trim().parse().ok())
            .filter(|owner| hotkey.is_none_or(|hotkey| hotkey == *owner));
        let mut violations = Vec::from_iter(violations_of(settings));
        if !Platform::deserialize(&config).is_ok_and(|platform| platform.is_allowed()) {
            violations.push("it is not built for Linux on amd64 or arm64".into());
        }
        violations.extend(
            owner.is_none().then(|| format!("the label {} must be the hotkey that commits it", labels::HOTKEY)),
        );
        let models = labels::models(label(labels::MODELS), self.rules).map_err(|defect| violations.push(defect));
        let parents = labels::parents(label(labels::PARENTS)).map_err(|defect| violations.push(defect));
        let proofs = owner
            .map(|owner| labels::proofs(label(labels::OWNERSHIP), owner).map_err(|defect| violations.push(defect)));
        // Someone else's image is not worth its download.
        let files = if owner.is_some() { self.files(&image, &layers, &config)? } else { Vec::new() };
        let contents = Contents { files, parents: parents.unwrap_or_default() };
        let offenders = contents.offenders(&self.rules.images);
        if !offenders.is_empty() {
            let named = Vec::from_iter(offenders.iter().take(NAMED).copied()).join(", ");
            violations.push(format!(
                "{} of the files in its layers, deleted or not, look like weights: {named}",
                offenders.len()
            ));
        }
        match (models, proofs) {
            (Ok(models), Some(Ok(proofs))) if violations.is_empty() => {
                Ok(Screened { build: Build { image, models }, contents, proofs })
            }
            _ => bail!(Stop::Refused(violations)),
        }
    }
}

fn is_longer(stream: impl Read, size: u64) -> bool {
    std::io::copy(&mut stream.take(size + 1), &mut std::io::sink()).is_ok_and(|length| length > size)
}
