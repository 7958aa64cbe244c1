use std::{collections::BTreeMap, fs, io::Write, path::Path};

use regnal_engine::{Fault, Package, Result, package};
use regnal_models::Precision;
use tempfile::{NamedTempFile, tempdir};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::common::{fixture, rules, write};

/// A sound package, to be spoiled.
struct Files(BTreeMap<String, Vec<u8>>);

impl Files {
    fn new() -> Self {
        let read = |name: &str| (name.into(), fs::read(fixture("vit-unbiased").join(name)).unwrap());
        Self(["config.json", "model.safetensors", "model_config.yaml"].map(read).into())
    }

    fn with(mut self, name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.insert(name.into(), bytes.into());
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }

    fn replacing(mut self, name: &str, from: &str, to: &str) -> Self {
        let bytes = self.0.get_mut(name).unwrap();
        let at = bytes.windows(from.len()).position(|window| window == from.as_bytes()).expect(from);
        bytes.splice(at..at + from.len(), to.bytes());
        self
    }

    fn zip(&self, prefix: &str, method: CompressionMethod) -> NamedTempFile {
        let mut zip = ZipWriter::new(NamedTempFile::new().unwrap());
        for (name, bytes) in &self.0 {
            zip.start_file(format!("{prefix}{name}"), SimpleFileOptions::default().compression_method(method)).unwrap();
            zip.write_all(bytes).unwrap();
        }
        zip.finish().unwrap()
    }

    fn check(&self) -> Result<Package> {
        check(self.zip("", CompressionMethod::Deflated).path())
    }
}

fn check(path: &Path) -> Result<Package> {
    Package::inspect(path, "label", &rules().limits)
}

#[test]
fn a_broken_package_is_the_miners_fault_and_says_why() {
    let (config, settings, weights) = ("config.json", "model_config.yaml", "model.safetensors");
    let mut nan = Files::new().0.remove(weights).unwrap();
    nan.last_chunk_mut::<4>().unwrap().copy_from_slice(&f32::NAN.to_le_bytes());
    let cases = [
        (Files::new().replacing(weights, "classifier.bias", "classifier.bIas"), "classifier.bias is missing"),
        (
            Files::new().replacing(config, "\"intermediate_size\": 9", "\"intermediate_size\": 10"),
            "has the shape [9, 8]",
        ),
        (Files::new().replacing(config, "\"num_hidden_layers\": 1", "\"num_hidden_layers\": 0"), "has no use for 13"),
        (
            Files::new().replacing(config, "\"num_hidden_layers\": 1", "\"num_hidden_layers\": 99999999999"),
            "is missing",
        ),
        (
            Files::new().replacing(config, "\"num_attention_heads\": 1", "\"num_attention_heads\": 0"),
            "must be a multiple",
        ),
        (Files::new().replacing(config, "\"patch_size\": 3", "\"patch_size\": 0"), "a size of 0"),
        (Files::new().replacing(config, "ViTForImageClassification", "MyNet"), "must name a Transformers classifier"),
        (Files::new().with(weights, nan), "NaN"),
        (Files::new().with(weights, *b"\x80\x04\x95 a pickle in disguise"), "pickles are refused"),
        (Files::new().with(weights, [&Files::new().0[weights][..], b"x"].concat()), "its header describes"),
        (Files::new().without(weights).with("pytorch_model.bin", "x"), "pickle and ONNX files are refused"),
        (Files::new().with("extra/head.PKL", "x"), "pickle and ONNX files are refused"),
        (Files::new().with("model.py", "import os"), "never run"),
        (Files::new().with("../outside", "x"), "leaves the package"),
        (Files::new().with("a\\..\\..\\outside", "x"), "leaves the package"),
        (Files::new().with("/absolute", "x"), "leaves the package"),
        (
            Files::new().replacing(settings, "num_classes: 3", "weights_file: ../model.safetensors"),
            "leaves the package",
        ),
        (Files::new().with("padding", vec![0; 17 << 20]), "zip bomb"),
        (Files::new().replacing(settings, "num_classes: 3", "num_classes: 2"), "has 3 labels"),
        (Files::new().replacing(settings, "float32", "int8"), "use float32"),
        (Files::new().replacing(settings, "[12, 12]", "[12, 2000]"), "a side must be 1 to 1024"),
        (Files::new().replacing(settings, "[12, 12]", "[24, 24]"), "`image_size`"),
        (Files::new().replacing(settings, "0.229", "0"), "not finite"),
        (Files::new().with(settings, "name: [unclosed"), "model_config.yaml is not valid"),
        (Files::new().without(settings), "neither model_config.yaml nor preprocessor_config.json"),
        (Files::new().with(settings, ""), "it is empty"),
        (Files::new().replacing(settings, "normalize", "normalise"), "write `preprocessing.normalize`"),
        (Files::new().replacing(settings, "  resize", "  size"), "write `preprocessing.resize`"),
        (Files::new().replacing(settings, "preprocessing", "preprocesing"), "write `preprocessing`"),
        (Files::new().replacing(settings, "  normalize", "normalize"), "write `preprocessing.normalize`"),
        (Files::new().replacing(settings, "std", "sd"), "std"),
        (Files::new().with(weights, "version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (Files::new().without(config), "no config.json"),
    ];
    for (files, reason) in cases {
        let fault = files.check().err();
        assert!(
            matches!(&fault, Some(Fault::Broken(actual)) if actual.contains(reason)),
            "{fault:?} does not say {reason:?}"
        );
    }
}

#[test]
fn what_the_rules_allow_and_we_cannot_run_is_our_fault() {
    for files in [
        Files::new().replacing("config.json", "ViTFor", "BeitFor"),
        Files::new().replacing("config.json", "quick_gelu", "mish"),
        Files::new().replacing(
            "model_config.yaml",
            "name:",
            "architecture: {family: beit, pool: token_mean, head: []}\nname:",
        ),
    ] {
        assert!(matches!(files.check(), Err(Fault::Unsupported(_))));
    }
}

#[test]
fn no_damage_to_a_zip_panics_or_is_blamed_on_us() {
    let mut rng = fastrand::Rng::with_seed(0);
    for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
        let zip = Files::new().zip("", method);
        let sound = fs::read(zip.path()).unwrap();
        for _ in 0..300 {
            let mut bytes = sound.clone();
            // Half the time in the directory at the end, where one byte says the most.
            let first = if rng.bool() { 0 } else { bytes.len() - 250 };
            let at = rng.usize(first..bytes.len());
            bytes[at] = rng.u8(..);
            fs::write(zip.path(), bytes).unwrap();
            assert!(!matches!(check(zip.path()), Err(Fault::Host(_))), "byte {at}");
        }
    }
}

#[test]
fn a_package_as_people_save_it_means_the_same() {
    let sound = Files::new().check().unwrap();
    let text = |name| String::from_utf8(Files::new().0.remove(name).unwrap()).unwrap();
    let windows = |name| format!("\u{feff}{}", text(name).replace('\n', "\r\n"));
    let files = Files::new()
        .with("config.json", windows("config.json"))
        .with(
            "model_config.yaml",
            windows("model_config.yaml").replace("float32", "FP32").replace("image", "Image") + "version: 1.0",
        )
        .with(".DS_Store", "x");
    let package = check(files.zip("my model/", CompressionMethod::Stored).path()).unwrap();
    assert_eq!(
        (package.name, package.blueprint.input, package.blueprint.precision),
        (sound.name, sound.blueprint.input, Precision::Fp32)
    );
}

#[test]
fn a_bare_checkpoint_takes_its_input_from_the_preprocessor() {
    let preprocessor = r#"{"size": {"shortest_edge": 12}, "image_mean": [0.5, 0.5, 0], "image_std": [0.5, 0.25, 1]}"#;
    let package =
        Files::new().without("model_config.yaml").with("preprocessor_config.json", preprocessor).check().unwrap();
    let input = package.blueprint.input;
    assert_eq!(
        (package.name.as_str(), input.form.size(), input.shift, input.scale[1]),
        ("label", [12, 12], [-1.0, -2.0, 0.0], 4.0 / 255.0)
    );
}

#[test]
fn a_folder_always_packs_to_the_same_zip() {
    let (folder, mut zip) = (tempdir().unwrap(), NamedTempFile::new().unwrap());
    for (name, bytes) in [("b/c.txt", "two"), ("a.txt", "one"), (".git/HEAD", "left out")] {
        write(folder.path().join(name), bytes);
    }
    // A model's identity: this must hold on every machine and with every version of the zip library.
    assert_eq!(
        package::file_hash(folder.path()).unwrap().to_string(),
        "78f096f3844b291601399bd811e3abf5d8859e7d32e2636c6c6fce14bda22a4a"
    );

    let file_hash = package::pack(&fixture("vit"), &mut zip).unwrap();
    assert_eq!(file_hash, regnal_events::Digest::of(fs::read(zip.path()).unwrap()));
    assert_eq!(check(zip.path()).unwrap().cost, check(&fixture("vit")).unwrap().cost);
}

#[test]
fn a_declared_package_may_keep_its_model_py_and_is_told_what_is_wrong_with_it() {
    let check = |name: &str, old: &str, new: &str| {
        let dir = tempdir().unwrap();
        for file in fs::read_dir(fixture("families").join(name)).unwrap() {
            fs::copy(file.as_ref().unwrap().path(), dir.path().join(file.unwrap().file_name())).unwrap();
        }
        let settings = fs::read_to_string(dir.path().join("model_config.yaml")).unwrap();
        assert!(settings.contains(old), "{settings}");
        write(dir.path().join("model_config.yaml"), settings.replace(old, new));
        name.starts_with("declared").then(|| write(dir.path().join("model.py"), "raise SystemExit"));
        check(dir.path())
    };
    let form = |name, old, new| check(name, old, new).unwrap().blueprint.input.form;
    assert_eq!(form("declared-swin", "modality: image", "modality: Video").frames(), 16);
    assert_eq!(form("swin-frames", "num_frames: 3", "max_frames: 500").frames(), 64);
    for (name, old, new, phrase) in [
        ("declared-vit", "prefix: backbone", "prefix: trunk", "backbone"),
        ("declared-vit", "head.3", "head.4", "head.4.weight"),
        ("declared-vit", "pool:", "pooling:", "pooling"),
        ("declared-vit", "temperature: 1.5", "temperature: 0", "above 0"),
        ("declared-vit", "[2, 0, 1]", "[2, 0, 0]", "class_order"),
        ("declared-swin", "token_mean", "class_token", "no class token"),
        ("declared-vit", "modality: image", "modality: audio", "log_mel"),
        ("videomae", "modality: video", "modality: image", "modality: video"),
        ("videomae", "num_frames: 4", "num_frames: 6", "num_frames"),
        ("swin-frames", "num_frames: 3", "num_frame: 3", "preprocessing.num_frames"),
        ("swin-frames", "num_frames: 3", "frame_rate: -1", "above 0"),
        ("ast", "bins: 40", "bins: 4000", "256 bins"),
    ] {
        match check(name, old, new) {
            Err(Fault::Broken(reason)) => assert!(reason.contains(phrase), "{new}: {reason}"),
            other => panic!("{new}: {:?}", other.map(|package| package.name)),
        }
    }
}
