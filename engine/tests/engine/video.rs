//! Features, logits and greedy tokens against Transformers'. `bench/make_video_fixtures.py` wrote the fixtures.

use std::{collections::BTreeMap, env, fs, path::Path};

use burn_flex::{Flex, FlexDevice};
use regnal_cpu::{Kernels, TextKernels};
use regnal_engine::{
    DeviceId, Fault,
    language::TextEngine,
    video::{Footage, Omni, Sensed, cutting, package},
};
use regnal_events::{
    Arithmetic,
    witness::{Rules, Witness, evaluation::clips::Cut},
};
use regnal_models::{
    Precision,
    language::{
        PlainText, TextOps,
        omni::{Thinker, Turn},
    },
};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::common::{fixture, write};

/// One step of a byte, where the two resizers round differently.
const PIXEL_TOLERANCE: f32 = 0.016;
const MEL_TOLERANCE: f32 = 1e-3;
const LOGIT_TOLERANCE: f32 = 1e-3;
/// The logits of these models span about 9.
const BF16_TOLERANCE: f32 = 0.25;

#[derive(Deserialize)]
struct Expected {
    pixels: Vec<f32>,
    spectrogram: Vec<f32>,
    logits: Vec<f32>,
    tokens: Vec<u32>,
    text: String,
}

fn expected(name: &str) -> Expected {
    serde_json::from_slice::<BTreeMap<String, Expected>>(&fs::read(fixture("video/expected.json")).unwrap())
        .unwrap()
        .remove(name)
        .unwrap()
}

fn rules(pixels: [u32; 2]) -> Rules {
    let mut rules = "witness".parse::<regnal_config::Preset>().unwrap().rules::<Witness>([]).unwrap();
    (rules.run.precision, [rules.run.least_pixels, rules.run.most_pixels]) = (Arithmetic::Fp32, pixels);
    rules
}

fn drawn(count: usize, size @ [rows, columns]: [usize; 2], samples: usize) -> Footage {
    let byte = |frame: usize, at: usize| {
        ((at / 3 / columns).pow(2) / 7 + at / 3 % columns * (frame + 3) + 90 * (at % 3)) as u8
    };
    let frames = (0..count).map(|frame| (0..rows * columns * 3).map(|at| byte(frame, at)).collect()).collect();
    let sample = |at: usize| ((at * at / 3000 % 97) as f32 - 48.0) / 100.0 * f32::from(!(at / 9000).is_multiple_of(3));
    Footage { size, frames, sound: (0..samples).map(sample).collect() }
}

#[track_caller]
fn assert_close(actual: impl IntoIterator<Item = f32>, expected: &[f32], tolerance: f32, what: &str) {
    let actual = Vec::from_iter(actual);
    assert_eq!(actual.len(), expected.len(), "{what}");
    let differences = actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).abs());
    let largest = differences.max_by(f32::total_cmp).unwrap();
    println!("{what}: {largest:.1e}");
    assert!(largest <= tolerance, "{what} differ by {largest}");
}

/// The first logits when the model is led through the expected tokens, and its own choices.
fn follow<O: TextOps>(ops: &O, model: &Omni, sensed: &Sensed, expected: &Expected) -> (Vec<f32>, Vec<u32>) {
    let (tokens, mut all, mut choices) =
        (model.tokens(&rules([784; 2]).prompts.for_clip(12.5)).unwrap(), Vec::new(), Vec::new());
    let turn = Turn {
        tokens: &tokens,
        frames: sensed.frames(),
        spectrogram: &sensed.spectrogram,
        new_tokens: expected.tokens.len(),
    };
    let mut choose = |logits: &[f32]| {
        all.extend_from_slice(logits);
        choices.push((0..logits.len()).max_by(|a, b| logits[*a].total_cmp(&logits[*b])).unwrap() as u32);
        Some(expected.tokens[choices.len() - 1])
    };
    Thinker::load(ops, &model.blueprint).unwrap().generate(ops, &turn, &mut choose).unwrap();
    (all[..expected.logits.len()].into(), choices)
}

fn features_match(model: &Omni, sensed: &Sensed, expected: &Expected) {
    let vision = &model.blueprint.shape.vision;
    let ([rows, columns], frames) = (sensed.frames().size.map(|side| side / 28), sensed.frames());
    let places =
        Vec::from_iter((0..rows * columns).flat_map(|token| vision.patches_of([token / columns, token % columns])));
    let pixels = (0..frames.pixels.len() / 2).flat_map(|moment| frames.patches(vision, moment, &places));
    assert_close(pixels.step_by(20_011), &expected.pixels, PIXEL_TOLERANCE, "pixels");
    assert_close(sensed.spectrogram.iter().copied().step_by(401), &expected.spectrogram, MEL_TOLERANCE, "spectrograms");
}

fn matches_transformers(name: &str, footage: Footage, rules: &Rules, kernels: &[Kernels]) {
    let (model, expected) = (Omni::open(&fixture("video/model")).unwrap(), expected(name));
    let sensed = model.sense(footage.clone(), &rules.run);
    features_match(&model, &sensed, &expected);

    let on_burn =
        follow(&PlainText::<Flex> { device: FlexDevice, precision: Precision::Fp32 }, &model, &sensed, &expected);
    let on_cpu = kernels
        .iter()
        .map(|kernels| follow(&TextKernels::new(*kernels, Precision::Fp32).parallel(), &model, &sensed, &expected));
    for (logits, choices) in on_cpu.chain([on_burn]) {
        assert_close(logits, &expected.logits, LOGIT_TOLERANCE, "logits");
        assert_eq!(choices, expected.tokens);
    }
    let (logits, _) = follow(&TextKernels::new(best(), Precision::Bf16).parallel(), &model, &sensed, &expected);
    assert_close(logits, &expected.logits, BF16_TOLERANCE, "logits in bf16");

    let watcher = model.load(&TextEngine::open(DeviceId::Cpu, tempdir().unwrap().path()).unwrap(), &rules.run).unwrap();
    assert_eq!(watcher.answer(footage, &rules.prompts.for_clip(12.5), expected.tokens.len()).unwrap(), expected.text);
}

fn best() -> Kernels {
    Kernels::all().into_iter().next().unwrap()
}

#[test]
fn a_short_clip_gives_transformers_features_logits_and_text_on_burn_and_on_each_instruction_set() {
    matches_transformers("short", drawn(12, [84, 140], 101_900), &rules([10_000, 230_400]), &Kernels::all());
}

/// One of these bytes in 2,500 is a tie that the resizers round differently. That moves Transformers' own logits by
/// 5.7e-3, so they say nothing of the model here.
#[test]
fn small_frames_are_enlarged_as_by_transformers() {
    let model = Omni::open(&fixture("video/model")).unwrap();
    let sensed = model.sense(drawn(12, [67, 101], 101_900), &rules([10_000, 230_400]).run);
    features_match(&model, &sensed, &expected("enlarged"));
}

#[test]
fn a_clip_whose_prompt_is_read_in_parts_gives_the_same_as_transformers() {
    matches_transformers("long", drawn(48, [210, 330], 380_001), &rules([784, 62_000]), &[best()]);
}

#[test]
#[ignore = "needs ffmpeg, and the film that .ci/run downloads into REGNAL_CHECKPOINTS"]
fn a_real_clip_with_sound_gives_the_same_as_transformers() {
    let (film, dir) = (
        Path::new(&env::var_os("REGNAL_CHECKPOINTS").expect("REGNAL_CHECKPOINTS is set")).join("bigbuckbunny.mp4"),
        tempdir().unwrap(),
    );
    let reel = cutting::cut(&film, Cut { start: 0, frames: 40 }, [360, 640], &dir.path().join("clip")).unwrap();
    matches_transformers("real", reel.sample(2).unwrap(), &rules([100_352, 230_400]), &[best()]);
}

fn changed(file: &str, change: impl FnOnce(&mut Value)) -> TempDir {
    let dir = tempdir().unwrap();
    for entry in fs::read_dir(fixture("video/model")).unwrap().flatten() {
        fs::copy(entry.path(), dir.path().join(entry.file_name())).unwrap();
    }
    let mut value = serde_json::from_slice(&fs::read(dir.path().join(file)).unwrap_or_default()).unwrap_or(json!({}));
    change(&mut value);
    write(dir.path().join(file), value.to_string());
    dir
}

#[test]
fn a_package_is_refused_for_its_own_faults_and_deferred_for_what_this_release_lacks() {
    let thinker = |path: &str| format!("/thinker_config{path}");
    for (file, pointer, key, value, is_ours, words) in [
        ("config.json", String::new(), "model_type", json!("qwen3_omni_moe"), true, "qwen3-omni"),
        ("config.json", String::new(), "model_type", json!("qwen3_vl"), true, "salmonn2-pro"),
        ("config.json", String::new(), "quantization_config", json!({"bits": 4}), true, "quantised"),
        (
            "chat_template.json",
            String::new(),
            "chat_template",
            json!("{{ messages | no_such_filter }}"),
            true,
            "chat template",
        ),
        ("config.json", String::new(), "model_type", json!("llama"), false, "model_type"),
        ("tokenizer_config.json", String::new(), "auto_map", json!({"a": "b"}), false, "auto_map"),
        ("model.safetensors.index.json", String::new(), "weight_map", json!({"a": "../b"}), false, "weight_map"),
        ("config.json", thinker("/vision_config"), "depth", json!(4), false, "blocks.3"),
        ("config.json", thinker("/vision_config"), "window_size", json!(1), false, "windows"),
        ("config.json", thinker("/audio_config"), "n_window", json!(0), false, "n_window"),
        (
            "config.json",
            thinker("/text_config/rope_parameters"),
            "mrope_section",
            json!([u64::MAX, 6]),
            false,
            "add up to 5",
        ),
        ("preprocessor_config.json", String::new(), "feature_size", json!(80), false, "feature_size"),
        ("preprocessor_config.json", String::new(), "hop_length", json!(0), false, "hop_length"),
        ("chat_template.json", String::new(), "chat_template", json!("hello"), false, "token once"),
        (
            "chat_template.json",
            String::new(),
            "chat_template",
            json!("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
            false,
            "fuel",
        ),
    ] {
        let dir = changed(file, |file| file.pointer_mut(&pointer).unwrap()[key] = value);
        let open =
            || package::check(dir.path(), &package::manifest_of(dir.path())?.0).and_then(|()| Omni::open(dir.path()));
        let fault = open().err().unwrap_or_else(|| panic!("{key} passes"));
        assert!(
            matches!(fault, Fault::Unsupported(_)) == is_ours
                && !matches!(fault, Fault::Host(_))
                && fault.to_string().contains(words),
            "{key}: {fault:?}"
        );
    }
}

#[test]
fn the_text_ends_at_any_of_the_packages_end_tokens_whatever_else_it_asks_for() {
    let (expected, rules) = (expected("short"), rules([10_000, 230_400]));
    let dir = changed("generation_config.json", |file| {
        *file = json!({"eos_token_id": [99_999, expected.tokens[0]], "do_sample": true})
    });
    let watcher = Omni::open(dir.path())
        .unwrap()
        .load(&TextEngine::open(DeviceId::Cpu, dir.path()).unwrap(), &rules.run)
        .unwrap();
    let [ended, first] = [24, 1]
        .map(|tokens| watcher.answer(drawn(12, [84, 140], 101_900), &rules.prompts.for_clip(12.5), tokens).unwrap());
    assert!(ended == first && ended.len() < expected.text.len());
}
