//! A scenario's engines. Their images are real and are screened, but nothing of them is run: our own
//! engine answers for them, at a speed that is scripted.

use std::{
    collections::BTreeMap,
    io::{Cursor, Read},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use flate2::{Compression, read::GzEncoder};
use regnal_config::{Behaviour, Entrant};
use regnal_events::{
    Digest,
    reax::{
        Image,
        engines::{Model, SessionRules, labels},
    },
};
use serde_json::{Value, json};

use super::{
    registry::{Object, Registry},
    screening::architecture,
    session::{Engine, Lapse, Runtime, Timed},
};
use crate::{
    chain::dev_hotkey,
    reax::{
        decisions::{Decision, Reference},
        inference::scripted::askew,
    },
};

/// The reference's, for one item.
const SECONDS: f64 = 0.01;

/// An image, as a registry holds it.
#[derive(Default)]
pub struct Built {
    pub manifest: Vec<u8>,
    /// Its layers, from the lowest, and then its settings.
    pub blobs: Vec<Vec<u8>>,
    unpacked: Vec<String>,
}

#[derive(Clone)]
pub struct Scripted {
    objects: Arc<BTreeMap<Digest, Vec<u8>>>,
    entrants: BTreeMap<Digest, Entrant>,
    model: Arc<dyn Reference>,
}

struct Mimic {
    model: Arc<dyn Reference>,
    speed: f64,
    behaviour: Behaviour,
    /// By state.
    cache: BTreeMap<String, Vec<f64>>,
}

impl Built {
    /// Each layer is a list of paths, with their contents.
    pub fn of(layers: &[Vec<(&str, &[u8])>], settings: Value) -> Result<Self> {
        Self::default().under(layers, settings)
    }

    /// Another image, with this one's layers below its own.
    pub fn under(&self, layers: &[Vec<(&str, &[u8])>], settings: Value) -> Result<Self> {
        let (mut blobs, mut unpacked) = (self.blobs[..self.unpacked.len()].to_vec(), self.unpacked.clone());
        for files in layers {
            let (mut archive, mut packed) = (tar::Builder::new(Vec::new()), Vec::new());
            for (path, bytes) in files {
                let mut header = tar::Header::new_gnu();
                header.set_size(bytes.len() as u64);
                header.set_mode(0o755);
                header.set_uid(0);
                header.set_gid(0);
                header.set_mtime(0);
                archive.append_data(&mut header, path, *bytes)?;
            }
            let archive = archive.into_inner()?;
            GzEncoder::new(archive.as_slice(), Compression::fast()).read_to_end(&mut packed)?;
            unpacked.push(format!("sha256:{}", Digest::of(archive)));
            blobs.push(packed);
        }
        let describe = |kind: &str, blob: &Vec<u8>| json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{}", Digest::of(blob)), "size": blob.len()});
        let layers = Vec::from_iter(blobs.iter().map(|blob| describe("layer.v1.tar+gzip", blob)));
        let config = json!({"architecture": architecture(), "os": "linux", "config": settings, "rootfs": {"type": "layers", "diff_ids": unpacked}});
        let config = config.to_string().into_bytes();
        let manifest = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": describe("config.v1+json", &config), "layers": layers,
        });
        blobs.push(config);
        Ok(Self { manifest: manifest.to_string().into(), blobs, unpacked })
    }
}

pub fn build(Entrant { block, miner, behaviour, .. }: &Entrant) -> Result<(Image, Built)> {
    let source = format!("# The engine of {miner}, as of block {block}.\n");
    let mut layers = vec![vec![("app/engine.py", source.as_bytes())]];
    if *behaviour == Behaviour::HidesWeights {
        layers.extend([
            vec![("app/tuned.safetensors", b"weights".as_slice())],
            vec![("app/.wh.tuned.safetensors", [].as_slice())],
        ]);
    }
    let labels = json!({labels::HOTKEY: dev_hotkey(miner)});
    let built = Built::of(&layers, json!({"User": "10002", "Cmd": ["python", "/app/engine.py"], "Labels": labels}))?;
    let name = format!("ghcr.io/{}/engine", crate::reax::cast::plain(miner));
    Ok((Image { name, digest: Digest::of(&built.manifest) }, built))
}

impl Scripted {
    pub fn new(entrants: &[Entrant], model: Arc<dyn Reference>) -> Result<Self> {
        let (mut objects, mut by_digest) = (BTreeMap::new(), BTreeMap::new());
        for entrant in entrants {
            let (image, Built { manifest, blobs, .. }) = build(entrant)?;
            objects.extend(blobs.into_iter().chain([manifest]).map(|bytes| (Digest::of(&bytes), bytes)));
            by_digest.insert(image.digest, entrant.clone());
        }
        Ok(Self { objects: objects.into(), entrants: by_digest, model })
    }
}

impl Registry for Scripted {
    fn open(&self, _: &Image, _: Object, digest: &Digest) -> Result<Option<Box<dyn Read>>> {
        Ok(self.objects.get(digest).map(|bytes| Box::new(Cursor::new(bytes.clone())) as _))
    }
}

impl Runtime for Scripted {
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    fn pull(&self, _: &Image) -> Result<bool> {
        Ok(false)
    }

    fn discard(&self, _: &Image) {}

    fn start(&self, image: &Image, _: &Model, _: &SessionRules, _: Instant) -> Result<Box<dyn Engine>> {
        let (speed, behaviour) =
            self.entrants.get(&image.digest).map_or((1.0, Behaviour::Honest), |it| (it.speed, it.behaviour));
        Ok(Box::new(Mimic { model: self.model.clone(), speed, behaviour, cache: BTreeMap::new() }))
    }
}

impl Engine for Mimic {
    fn ask(&mut self, decisions: &[Decision], _: usize, _: Duration, _: Instant) -> Result<Timed> {
        let blind = Vec::from_iter(decisions.iter().map(|decision| Decision { image: None, ..decision.clone() }));
        let mut answers = self.model.decide(&blind)?;
        for (decision, answer) in decisions.iter().zip(&mut answers) {
            match self.behaviour {
                Behaviour::Drifts => askew(answer),
                Behaviour::Caches => {
                    let known = Some(self.cache.entry(decision.state.clone()).or_insert(answer.clone()).clone());
                    *answer = known
                        .filter(|known| known.len() == answer.len())
                        .context(Lapse("gave an answer that does not fit its question".into()))?;
                }
                Behaviour::Honest | Behaviour::HidesWeights => {}
            }
        }
        let latencies = vec![SECONDS / self.speed; answers.len()];
        Ok(Timed { answers, seconds: latencies.iter().sum(), latencies })
    }

    fn freeze(&mut self, _: bool) -> Result<()> {
        Ok(())
    }

    fn memory_mib(&mut self) -> Result<u64> {
        Ok(1)
    }
}
