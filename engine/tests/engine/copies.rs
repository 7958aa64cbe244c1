//! Copies in disguise, made here from the fixtures' weights.

use std::{collections::BTreeMap, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use regnal_engine::{
    DeviceId, Fault,
    language::{Answering, Checkpoint, TextEngine, hashes, open_shards, sketch},
};
use regnal_events::{
    Digest,
    reax::{Closeness, Hashes},
};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    common::{fixture, write},
    language::{folder, rules},
    read::{get, vectors},
};

#[derive(Clone)]
struct Weights(BTreeMap<String, (Vec<usize>, Vec<f32>)>);

impl Weights {
    fn of(dir: &Path) -> Self {
        let tensors = open_shards(dir).unwrap().tensors.into_iter();
        Self(
            tensors
                .map(|(name, tensor)| (name, (tensor.shape.clone(), tensor.read(0..tensor.elements()).unwrap())))
                .collect(),
        )
    }

    /// A fine-tune: every weight moves by about this share of its tensor's size.
    fn tuned(mut self, seed: u64, by: f32) -> Self {
        let mut rng = Rng::with_seed(seed);
        for (_, values) in self.0.values_mut() {
            let size = (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt();
            values.iter_mut().for_each(|value| *value += by * size * (rng.f32() * 2.0 - 1.0));
        }
        self
    }

    /// In each tensor whose name has one of the parts, gives the change each value's row and column.
    fn change(mut self, parts: &[&str], change: impl Fn(&dyn Fn(usize, usize) -> f32, usize, usize) -> f32) -> Self {
        let changed = self
            .0
            .iter_mut()
            .filter(|(name, _)| parts.iter().any(|part| name.contains(part)) && !name.ends_with("bias"))
            .map(|(_, (shape, values))| {
                let (columns, old) = (*shape.last().unwrap(), values.clone());
                values.iter_mut().enumerate().for_each(|(index, value)| {
                    *value = change(&|row, column| old[row * columns + column], index / columns, index % columns)
                });
            });
        assert!(changed.count() > 0, "{parts:?}");
        self
    }

    fn rows(self, parts: &[&str], factor: impl Fn(usize) -> f32) -> Self {
        self.change(parts, |at, row, column| at(row, column) * factor(row))
    }

    fn columns(self, parts: &[&str], factor: impl Fn(usize) -> f32) -> Self {
        self.change(parts, |at, row, column| at(row, column) * factor(column))
    }

    /// As a model of that family, in so many shards.
    fn save(&self, family: &str, shards: usize) -> TempDir {
        let dir = folder(family);
        let old = std::fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().path());
        old.filter(|path| path.to_string_lossy().contains("safetensors"))
            .for_each(|path| std::fs::remove_file(path).unwrap());
        let bytes: Vec<Vec<u8>> =
            self.0.values().map(|(_, values)| values.iter().flat_map(|value| value.to_le_bytes()).collect()).collect();
        for shard in 0..shards {
            let own = self.0.iter().zip(&bytes).skip(shard).step_by(shards);
            let views = own
                .map(|((name, (shape, _)), bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
            write(dir.path().join(format!("part/{shard}.safetensors")), safetensors::serialize(views, None).unwrap());
        }
        dir
    }
}

fn hashes_of(dir: &TempDir) -> Hashes {
    hashes::of(&open_shards(dir.path()).unwrap()).unwrap()
}

fn sketch_of(dir: &TempDir, base: &TempDir) -> sketch::Sketched {
    let (base, config) = Checkpoint::open_weights(base.path()).unwrap();
    sketch::of(&open_shards(dir.path()).unwrap(), &base, &config, &Digest([7; 32])).unwrap()
}

fn logits(dir: &TempDir) -> Vec<f32> {
    let (checkpoint, rules) = (Checkpoint::open(dir.path(), &rules().limits).unwrap(), rules());
    let items = regnal_config::read_items(&fixture("language/items.jsonl")).unwrap();
    let how = Answering { rules: &rules.run, fingerprint: None, progress: &|_| {} };
    TextEngine::open(DeviceId::Cpu, dir.path())
        .unwrap()
        .answer(&checkpoint, &items[..1], how)
        .unwrap()
        .remove(0)
        .unwrap()
}

/// Whether the disguise of a fine-tune is found to be derived from it, and what is held against it.
fn unmask(family: &str, disguise: impl Fn(Weights) -> Weights) -> (bool, String) {
    let weights = Weights::of(folder(family).path());
    let (base, tuned) = (weights.save(family, 1), weights.tuned(1, 0.05));
    let (original, copy) = (tuned.save(family, 1), disguise(tuned).save(family, 2));
    assert!(!hashes_of(&copy).is_copy_of(&hashes_of(&original)));
    let (before, after) = (logits(&original), logits(&copy));
    assert!(
        before.iter().zip(&after).all(|(a, b)| (a - b).abs() < 1e-3),
        "the disguise changes what {family} computes: {before:?} {after:?}"
    );
    let [original, copy] = [original, copy].map(|dir| sketch_of(&dir, &base));
    assert_eq!(original.suspicions, [""; 0]);
    (
        Closeness::of(&original.sketch.unwrap(), &copy.sketch.unwrap()).is_derived(&rules().copies),
        copy.suspicions.join("; "),
    )
}

fn power(unit: usize) -> f32 {
    [2.0, -1.0, 0.25, 1.0, -8.0][unit % 5]
}

fn scaled_units(weights: Weights, factor: impl Fn(usize) -> f32) -> Weights {
    weights.rows(&["up_proj"], &factor).columns(&["down_proj"], |unit| factor(unit).recip())
}

/// The fixtures have two heads of values, each 8 wide and read by two heads.
fn scaled_values(weights: Weights) -> Weights {
    weights.rows(&["v_proj"], power).columns(&["o_proj"], |column| power(column / 16 * 8 + column % 8).recip())
}

fn scaled_norms(weights: Weights, norm: &str, offset: f32) -> Weights {
    let readers = ["q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"];
    let weights = weights
        .change(&["input_layernorm", norm], |at, row, column| (at(row, column) + offset) * power(column) - offset);
    weights.columns(&readers, |column| power(column).recip())
}

fn permuted(weights: Weights) -> Weights {
    let from = |unit: usize| (unit * 5 + 3) % 27;
    weights
        .change(&["gate_proj", "up_proj"], |at, row, column| at(from(row), column))
        .change(&["down_proj"], |at, row, column| at(row, from(column)))
}

#[test]
fn tensor_hash_vectors() {
    for case in vectors("reax/tensor_hash.json").0 {
        let dir = TempDir::new().unwrap();
        for (name, text) in get::<BTreeMap<String, String>>(&case["files_base64"]) {
            write(dir.path().join(name), BASE64_STANDARD.decode(text).unwrap());
        }
        let shown = match open_shards(dir.path()) {
            Err(Fault::Broken(_)) => None,
            shards => shards.map(|shards| {
                let Hashes { named, unnamed, backbone } = hashes::of(&shards).unwrap();
                Some(json!({"named": named, "unnamed": unnamed, "backbone": backbone, "params": shards.elements(), "weight_bytes": shards.bytes()}))
            }).unwrap(),
        };
        assert_eq!(json!(shown), case["expected"], "{}", case["name"]);
    }
}

#[test]
fn a_resharded_renamed_or_reheaded_copy_has_a_hash_of_its_original() {
    let weights = Weights::of(folder("llama").path()).tuned(1, 0.05);
    let original = hashes_of(&weights.save("llama", 1));
    let renamed =
        Weights(weights.0.iter().map(|(name, tensor)| (name.replace("layers", "blocks"), tensor.clone())).collect());
    // A head that is scaled changes the model's calibration, and none of its choices.
    for copy in [weights.clone(), renamed, weights.clone().rows(&["lm_head"], |_| 1.7)] {
        assert!(hashes_of(&copy.save("llama", 3)).is_copy_of(&original));
    }
    assert!(!hashes_of(&weights.tuned(2, 1e-4).save("llama", 1)).is_copy_of(&original));
}

#[test]
fn rescaled_and_permuted_copies_are_derived_and_held() {
    let all =
        |weights| permuted(scaled_values(scaled_norms(scaled_units(weights, power), "post_attention_layernorm", 0.0)));
    type Disguise<'a> = &'a dyn Fn(Weights) -> Weights;
    let disguises: [(&str, Disguise, &str); 6] = [
        ("qwen3", &|weights| scaled_units(weights, power), "powers of two"),
        ("qwen3", &scaled_values, "powers of two"),
        ("qwen3", &|weights| scaled_norms(weights, "post_attention_layernorm", 0.0), "powers of two"),
        ("gemma3", &|weights| scaled_norms(weights, "pre_feedforward_layernorm", 1.0), "powers of two"),
        ("qwen3", &permuted, "changed places"),
        ("qwen3", &all, "changed places"),
    ];
    for (index, (family, disguise, sign)) in disguises.into_iter().enumerate() {
        let (is_derived, suspicions) = unmask(family, disguise);
        assert!(is_derived && suspicions.contains(sign), "disguise {index}: {is_derived}, {suspicions}");
    }
    let (_, suspicions) = unmask("qwen3", |weights| scaled_units(weights, |unit| 1.3 + unit as f32 / 100.0));
    assert!(suspicions.contains("scales that cancel"), "{suspicions}");
}

#[test]
fn a_rescaled_copy_of_stacked_experts_is_derived() {
    // Each expert has 9 rows of its gate and then 9 of its up, and 20 rows of its down.
    let disguise = |weights: Weights| {
        let weights = weights.rows(&["gate_up_proj"], |row| if row % 18 < 9 { 1.0 } else { power(row / 18 + row % 9) });
        weights.change(&["experts.down_proj"], |at, row, column| at(row, column) / power(row / 20 + column))
    };
    assert!(unmask("gemma4-moe", disguise).0);
}

#[test]
fn independent_fine_tunes_are_not_derived_and_a_copy_with_noise_is() {
    for family in ["llama", "qwen3-moe", "qwen3.5-moe", "gemma4"] {
        let weights = Weights::of(folder(family).path());
        let (base, first) = (weights.save(family, 1), weights.clone().tuned(1, 0.05));
        let [first, noisy, second] = [first.clone(), first.tuned(3, 0.002), weights.tuned(2, 0.05)]
            .map(|tuned| sketch_of(&tuned.save(family, 1), &base));
        assert!(
            [&first, &noisy, &second].iter().all(|sketched| sketched.suspicions.is_empty()),
            "{family}: {:?}",
            second.suspicions
        );
        let to_first =
            |other: &sketch::Sketched| Closeness::of(first.sketch.as_ref().unwrap(), other.sketch.as_ref().unwrap());
        assert!(
            to_first(&noisy).is_derived(&rules().copies) && to_first(&second).cosine.abs() < Closeness::NOTABLE,
            "{family}"
        );
    }
}

#[test]
fn weights_that_are_far_from_their_base_or_not_finite_are_held_and_those_of_another_shape_are_unverified() {
    let weights = Weights::of(folder("llama").path());
    let base = weights.save("llama", 1);
    let suspicions = |weights: Weights| sketch_of(&weights.save("llama", 1), &base).suspicions.join("; ");
    assert!(suspicions(weights.clone().tuned(1, 1.5)).contains("away from its base"));
    assert!(suspicions(weights.rows(&["lm_head"], |_| f32::NAN)).contains("not finite"));
    assert!(sketch_of(&folder("qwen3"), &base).sketch.is_none());
}
