//! Tokens and logits against Python's. `bench/make_language_fixtures.py` wrote the fixtures.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use burn_flex::{Flex, FlexDevice};
use regnal_cpu::{Kernels, TextKernels};
use regnal_engine::{
    DeviceId, Fault, Progress,
    language::{Answering, Checkpoint, Manifest, Refusal, Role, TextEngine, Vocabulary, listing},
};
use regnal_events::{
    Digest, Hotkey,
    reax::{
        Item, Limits, Reax, Rules,
        evaluation::{marks::questions, prompt::Layout},
    },
};
use regnal_models::{
    Precision,
    language::{Batch, Blueprint, Decoder, Head, PlainText, TextOps},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{fixture, write};

#[derive(Deserialize)]
struct Expected {
    ids: BTreeMap<String, Vec<Vec<u32>>>,
    models: BTreeMap<String, Model>,
}

#[derive(Deserialize)]
struct Model {
    layout: String,
    logits: Vec<Vec<f32>>,
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn expected() -> Expected {
    read(&fixture("language/expected.json"))
}

pub fn rules() -> Rules {
    let mut rules = "reax".parse::<regnal_config::Preset>().unwrap().rules::<Reax>([]).unwrap();
    rules.run.precision = regnal_events::Arithmetic::Fp32;
    rules
}

fn items() -> Vec<Item> {
    regnal_config::read_items(&fixture("language/items.jsonl")).unwrap()
}

/// A model's files, with its family's tokenizer.
pub fn folder(name: &str) -> TempDir {
    let (dir, layout) = (TempDir::new().unwrap(), &expected().models[name].layout);
    for file in [name.into(), format!("tokenizers/{layout}")]
        .iter()
        .flat_map(|from| fs::read_dir(fixture("language").join(from)).unwrap())
    {
        let file = file.unwrap();
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    dir
}

fn open(dir: &Path) -> Result<Checkpoint, Refusal> {
    Checkpoint::open(dir, &rules().limits)
}

fn edit(path: PathBuf, change: impl FnOnce(&mut Value)) {
    let mut value = read(&path);
    change(&mut value);
    write(path, value.to_string());
}

fn prompts(vocabulary: &Vocabulary) -> Vec<Vec<u32>> {
    questions(&items()).map(|(item, question)| vocabulary.prompt(&item.state, question).unwrap()).collect()
}

fn logits<O: TextOps>(ops: &O, blueprint: &Blueprint, prompts: &[Vec<u32>], rows: usize) -> Vec<Vec<f32>> {
    let (decoder, mut all) = (Decoder::load(ops, blueprint).unwrap(), BTreeMap::new());
    for batch in Batch::pack(&prompts.iter().map(Vec::as_slice).collect::<Vec<_>>(), rows, blueprint.head.is_causal()) {
        all.extend(batch.prompts.iter().map(|prompt| prompt.index).zip(decoder.logits(ops, &batch).unwrap()));
    }
    all.into_values().collect()
}

#[track_caller]
fn assert_close(actual: &[Vec<f32>], expected: &[Vec<f32>], tolerance: f32, what: &str) {
    assert_eq!(actual.concat().len(), expected.concat().len(), "{what}");
    for (actual, expected) in actual.concat().iter().zip(expected.concat()) {
        assert!((actual - expected).abs() <= tolerance, "{what}: {actual} is not {expected}");
    }
}

#[test]
fn every_family_gives_pythons_tokens_and_transformers_logits_on_burn_and_on_each_instruction_set() {
    let Expected { ids, models } = expected();
    for (name, model) in models {
        let Checkpoint { blueprint, vocabulary, .. } =
            open(folder(&name).path()).unwrap_or_else(|refusal| panic!("{name}: {refusal:?}"));
        let prompts = prompts(&vocabulary);
        assert_eq!(prompts, ids[&model.layout], "{name}");
        assert!(prompts.iter().all(|prompt| prompt.len() > 70), "each prompt is longer than every sliding window");
        let plain = PlainText::<Flex> { device: FlexDevice, precision: Precision::Fp32 };
        assert_close(&logits(&plain, &blueprint, &prompts, 9999), &model.logits, 1e-3, &name);
        // All in one batch that shares prefixes, and each in a batch of its own.
        for (kernels, rows) in Kernels::all().into_iter().flat_map(|kernels| [(kernels, 9999), (kernels, 0)]) {
            let actual = logits(&TextKernels::new(kernels, Precision::Fp32), &blueprint, &prompts, rows);
            assert_close(&actual, &model.logits, 1e-3, &format!("{name} on {kernels:?} in {rows} rows"));
        }
    }
}

/// A router's near ties would make a mixture's logits jump, so these are the dense ones.
#[test]
fn bf16_stays_near_fp32() {
    let Expected { ids, models } = expected();
    for (name, model) in models.iter().filter(|(name, _)| ["llama", "qwen3", "gemma3"].contains(&name.as_str())) {
        let (blueprint, prompts) = (open(folder(name).path()).unwrap().blueprint, &ids[&model.layout]);
        let plain =
            logits(&PlainText::<Flex> { device: FlexDevice, precision: Precision::Bf16 }, &blueprint, prompts, 9999);
        assert_close(&plain, &model.logits, 0.06, name);
        assert!(
            plain.concat().iter().zip(model.logits.concat()).any(|(a, b)| (a - b).abs() > 1e-3),
            "{name} did not run in bf16"
        );
        assert_close(
            &logits(&TextKernels::new(Kernels::all()[0], Precision::Bf16), &blueprint, prompts, 9999),
            &model.logits,
            0.06,
            name,
        );
    }
}

#[test]
fn packing_keeps_every_prompt_and_holds_each_prefix_once() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..300 {
        let prompts: Vec<Vec<u32>> =
            (0..rng.usize(1..30)).map(|_| (0..rng.usize(1..9)).map(|_| rng.u32(..2)).collect()).collect();
        let (slices, rows): (Vec<_>, _) =
            (prompts.iter().map(Vec::as_slice).collect(), [rng.usize(..20), 9999][rng.usize(..2)]);
        let (batches, mut unpacked) = (Batch::pack(&slices, rows, true), BTreeMap::new());
        for (batch, prompt) in batches.iter().flat_map(|batch| batch.prompts.iter().map(move |prompt| (batch, prompt)))
        {
            assert!(
                prompt.path.iter().map(|row| batch.positions[*row]).eq(0..prompt.path.len()) && !prompt.own.is_empty()
            );
            assert!(
                unpacked
                    .insert(prompt.index, prompt.path.iter().map(|row| batch.tokens[*row]).collect::<Vec<_>>())
                    .is_none()
            );
        }
        assert_eq!(unpacked.into_values().collect::<Vec<_>>(), prompts);
        let prefixes: std::collections::BTreeSet<_> =
            prompts.iter().flat_map(|prompt| (1..=prompt.len()).map(|length| &prompt[..length])).collect();
        let repeats = prompts.len() - prompts.iter().collect::<std::collections::BTreeSet<_>>().len();
        assert!(rows < 9999 || batches[0].tokens.len() == prefixes.len() + repeats);
        assert_eq!(Batch::pack(&slices, 9999, false)[0].tokens.len(), prompts.concat().len());
    }
}

#[test]
fn an_answer_to_the_same_prompt_is_reused_and_a_prompt_past_the_context_fails_alone() {
    let (dir, cache, mut rules) = (folder("qwen3"), TempDir::new().unwrap(), rules());
    let (checkpoint, engine) = (open(dir.path()).unwrap(), TextEngine::open(DeviceId::Cpu, cache.path()).unwrap());
    let computed = AtomicUsize::new(0);
    let progress = &|progress| {
        if let Progress::Ran { samples, .. } = progress {
            computed.fetch_add(samples, Relaxed);
        }
    };
    let run = |items: &[Item], rules: &Rules, fingerprint: u8| {
        let letters = engine.answer(
            &checkpoint,
            items,
            Answering { rules: &rules.run, fingerprint: Some(Digest([fingerprint; 32])), progress },
        );
        (letters.unwrap(), computed.swap(0, Relaxed))
    };
    let (first, count) = run(&items()[..2], &rules, 0);
    assert_eq!((count, first.iter().flatten().map(Vec::len).collect::<Vec<_>>()), (3, vec![2, 3, 2]));
    let (all, count) = run(&items(), &rules, 0);
    assert_eq!((count, &all[..3]), (1, &first[..]));
    assert_eq!(run(&items(), &rules, 1).1, 4, "another model has its own answers");

    rules.run.context_tokens = prompts(&checkpoint.vocabulary)[0].len();
    assert_eq!(run(&items(), &rules, 0).0, [all[0].clone(), None, None, None]);
}

#[test]
fn entry_checks_name_every_violation_and_tell_the_miners_fault_from_ours() {
    let refusal = |name: &str, change: &dyn Fn(&Path)| {
        let dir = folder(name);
        change(dir.path());
        open(dir.path()).err().unwrap_or_else(|| panic!("{name} was accepted"))
    };
    let violations = |name: &str, change: &dyn Fn(&Path), parts: &[&str]| {
        let Refusal::Violations(violations) = refusal(name, change) else {
            panic!("{parts:?} is not the miner's fault")
        };
        assert!(
            violations.len() == parts.len() && violations.iter().zip(parts).all(|(found, part)| found.contains(part)),
            "{violations:?}"
        );
    };
    let config = |key: &'static str, value: Value| {
        move |dir: &Path| edit(dir.join("config.json"), |config| config[key] = value.clone())
    };
    let qwen_tokenizer = |dir: &Path| {
        _ = fs::copy(fixture("language/tokenizers/qwen/tokenizer.json"), dir.join("tokenizer.json")).unwrap()
    };
    let three = |dir: &Path| {
        config("auto_map", json!({}))(dir);
        qwen_tokenizer(dir);
        write(dir.join("x.safetensors"), "pickle");
    };
    violations("llama", &three, &["auto_map", "turn markers", "not a safetensors file"]);
    violations("llama", &config("architectures", json!(["LlamaForCausalLM", "Qwen3ForCausalLM"])), &["exactly one"]);
    violations("llama", &config("num_hidden_layers", json!(3)), &["layers.2.input_layernorm.weight is missing"]);
    violations("llama", &config("num_key_value_heads", json!(3)), &["multiple"]);
    violations("llama", &config("intermediate_size", json!(28)), &["shape"]);
    violations("qwen3", &config("tie_word_embeddings", json!(false)), &["lm_head.weight is missing"]);
    violations(
        "decider",
        &|dir| {
            edit(dir.join("decision_config.json"), |file| {
                (file["pooling"], file["token_ids"][3]) = (json!("mean"), json!(0))
            })
        },
        &["pooling", "token_ids"],
    );
    violations("decider", &|dir| fs::remove_file(dir.join("readout.safetensors")).unwrap(), &["readout.safetensors"]);
    violations(
        "decider",
        &|dir| edit(dir.join("config.json"), |file| file["text_config"]["num_hidden_layers"] = json!(2)),
        &["no use for"],
    );
    for change in
        [config("quantization_config", json!({})), config("rope_parameters", json!({"rope_type": "longrope"}))]
    {
        assert!(matches!(refusal("llama", &change), Refusal::Ours(Fault::Unsupported(_))));
    }
    let limits = Limits { parameters: 1000, ..rules().limits };
    assert!(format!("{:?}", Checkpoint::open(folder("llama").path(), &limits).err()).contains("parameters"));

    let listed = |paths: &[&str], gib: u64| {
        paths.iter().map(|path| listing::Listed { path: path.to_string(), bytes: Some(gib << 30) }).collect::<Vec<_>>()
    };
    let count = |files: Vec<_>, role| listing::violations(&files, role, &rules().limits).len();
    assert_eq!(count(listed(&["a/b.safetensors", "COPYING", "reax-specialist.json", "README.md"], 0), Role::Entry), 0);
    assert_eq!(count(listed(&["../a.json", "optimizer.PT"], 0), Role::Entry), 5);
    assert_eq!(count(listed(&["a.safetensors", "a.bin"], 68), Role::Base), 0);
    assert_eq!(count(listed(&["a.safetensors"], 69), Role::Base), 1);

    let (dir, hotkey) = (TempDir::new().unwrap(), Hotkey([1; 32]));
    write(
        dir.path().join("reax-specialist.json"),
        Manifest { hotkey, base: format!("a/b@{:040}", 0).parse().unwrap() }.text().replace("\"mit\"", "\" MIT \""),
    );
    assert!(Manifest::read(dir.path(), Some(hotkey)).is_ok());
    edit(dir.path().join("reax-specialist.json"), |file| {
        (file["licence"], file["base_model"]) = (json!("gpl"), json!("a/b@main"))
    });
    assert!(
        matches!(Manifest::read(dir.path(), Some(Hotkey([2; 32]))), Err(Refusal::Violations(all)) if all.len() == 3)
    );
}

#[test]
#[ignore = "needs SmolLM2 from the Hugging Face hub, under REGNAL_CHECKPOINTS"]
fn a_published_model_gives_transformers_logits_and_is_refused_for_its_markers() {
    #[derive(Deserialize)]
    struct Published {
        ids: Vec<Vec<u32>>,
        logits: Vec<Vec<f32>>,
    }
    let dir = PathBuf::from(env::var_os("REGNAL_CHECKPOINTS").expect("set REGNAL_CHECKPOINTS"))
        .join("HuggingFaceTB/SmolLM2-135M-Instruct");
    assert!(
        matches!(open(&dir), Err(Refusal::Violations(all)) if all.len() == 1 && all[0].contains("<|start_header_id|>"))
    );

    let (published, vocabulary): (Published, _) =
        (read(&fixture("language/published.json")), Vocabulary::unchecked(&dir, Layout::Llama3).unwrap());
    assert_eq!(prompts(&vocabulary), published.ids);
    let (shards, config) = Checkpoint::open_weights(&dir).unwrap();
    let blueprint = Blueprint { config, shards: shards.into(), head: Head::Tokens(vocabulary.letters) };
    let actual = logits(&TextKernels::new(Kernels::all()[0], Precision::Fp32), &blueprint, &published.ids, 9999);
    assert_close(&actual, &published.logits, 1e-3, "SmolLM2");
}
