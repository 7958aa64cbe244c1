//! A whole competition, offline: generated samples, small trained models, and the real node.

mod media;
mod voices;

use std::{
    fs,
    io::{self, IsTerminal},
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use regnal_config::Preset;
use regnal_engine::DeviceChoice;
use regnal_events::{Rulebook, gas::Gas, reax::Reax, witness::Witness};
use regnal_storage::{DataDir, Store};

pub use self::media::Media;
use crate::{
    auditing::audit_once,
    dashboard::{Serve, USUAL_ADDRESS},
    output::{Output, Verdict},
    reax::generate,
    running::simulate::Simulate,
    witness::videos,
};

/// The models were trained on items and videos of another seed.
const SEED: u64 = 2;
const VIDEOS: u32 = 12;
const VIDEO_SECONDS: u32 = 30;
const ITEMS_OF_A_TYPE: u32 = 600;

macro_rules! embed {
    ($($path:expr),+) => { [$(($path, include_bytes!(concat!("../../demo/", $path)).as_slice())),+] };
}

macro_rules! embed_models {
    ($($name:literal),+) => {
        [$(embed!(
            concat!("models/", $name, "/config.json"),
            concat!("models/", $name, "/model_config.yaml"),
            concat!("models/", $name, "/model.safetensors")
        )),+]
    };
}

/// Run a whole competition offline, with real inference, and audit it
#[derive(clap::Args)]
#[command(after_help = "Example: regnal demo --data demo-data")]
pub struct Demo {
    /// gas, reax or witness. The last needs ffmpeg
    #[arg(long, default_value = "gas")]
    rules: Preset,
    /// Keep the node's data here, for `history`, `export` and `audit` [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Exit when the competition ends. Otherwise, at a terminal, its dashboard is then served
    #[arg(long)]
    no_serve: bool,
    /// The dashboard's IP address and port
    #[arg(long, default_value = USUAL_ADDRESS)]
    listen: SocketAddr,
    /// auto, cpu or cuda:N
    #[arg(long, default_value = "cpu")]
    device: DeviceChoice,
}

impl Demo {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let set_stage = match self.rules.rulebook {
            Gas::NAME => stage_gas,
            Reax::NAME => stage_reax,
            Witness::NAME => stage_witness,
            _ => bail!(
                "the rules {:?} are no competition of their own; try --rules gas, reax or witness",
                self.rules.name
            ),
        };
        let temporary = tempfile::tempdir()?;
        let data = DataDir::new(self.data.as_deref().unwrap_or(temporary.path()));
        let stage = data.simulation().join("demo");
        let store = Store::open_or_create(&data)?;
        set_stage(&stage)?;
        drop(store);

        let scenario = stage.join(format!("{}.toml", self.rules.rulebook));
        Simulate { scenario: scenario.clone(), data: data.root().into(), device: self.device, workers: None }
            .run(output)?;
        if output.json {
            return Ok(Verdict::Done);
        }
        let verdict = audit_once(data.root(), output)?;
        match &self.data {
            Some(dir) => output.say(format_args!(
                "Try `regnal history {}`. The script is {}",
                dir.display(),
                scenario.display()
            ))?,
            None => output.say("To keep the log, the models and the samples, run this again with --data DIR.")?,
        }
        if !self.no_serve && io::stdout().is_terminal() {
            Serve::of(data.root(), self.listen).run(output)?;
        }
        Ok(verdict)
    }
}

fn unpack<'a>(dir: &Path, files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Result<()> {
    for (path, bytes) in files {
        let path = dir.join(path);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, bytes)?;
    }
    Ok(())
}

fn stage_gas(dir: &Path) -> Result<()> {
    let models = embed_models!("hasty-vit", "convnext-a", "convnext-b", "resnet", "frames-resnet", "ast");
    unpack(
        dir,
        embed!("gas.toml", "week-1.yaml", "week-2.yaml", "video.yaml", "audio.yaml")
            .into_iter()
            .chain(models.into_iter().flatten()),
    )?;
    unpack(dir, embed!("week-3.yaml", "clip/config.json", "clip/model.safetensors", "clip/tokenizer.json"))?;
    Media::for_demo(dir.join("media")).run().map(drop)
}

fn stage_reax(dir: &Path) -> Result<()> {
    unpack(dir, embed!("reax.toml", "pool.toml"))?;
    let common = embed!("language/config.json", "language/tokenizer.json")
        .map(|(path, bytes)| (path.trim_start_matches("language/"), bytes));
    let licence = ("LICENSE", include_bytes!("../../../LICENSE").as_slice());
    for (path, weights) in embed!(
        "language/base.safetensors",
        "language/glance.safetensors",
        "language/nudge.safetensors",
        "language/steady.safetensors",
        "language/north.safetensors",
        "language/south.safetensors"
    ) {
        unpack(
            &dir.join(path).with_extension(""),
            common.into_iter().chain([licence, ("model.safetensors", weights)]),
        )?;
    }
    generate::write(&dir.join("items.jsonl"), ITEMS_OF_A_TYPE, SEED)
}

fn stage_witness(dir: &Path) -> Result<()> {
    if !dir.join("videos/evaluator.toml").exists() {
        videos::write(&dir.join("videos"), VIDEOS, VIDEO_SECONDS, SEED)?;
    }
    let common = embed!(
        "video/config.json",
        "video/preprocessor_config.json",
        "video/tokenizer.json",
        "video/tokenizer_config.json",
        "video/chat_template.jinja",
        "video/encoders.safetensors"
    )
    .map(|(path, bytes)| (path.trim_start_matches("video/"), bytes));
    for (path, weights) in embed!(
        "video/glimpse.safetensors",
        "video/watcher.safetensors",
        "video/listener.safetensors",
        "video/hasty.safetensors",
        "video/keen.safetensors"
    ) {
        unpack(&dir.join(path).with_extension(""), common.into_iter().chain([("decoder.safetensors", weights)]))?;
    }
    unpack(dir, embed!("witness.toml"))
}
