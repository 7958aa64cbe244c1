//! A whole competition, offline: generated media, small trained models, and the real node.

mod media;

use std::{
    fs,
    io::{self, IsTerminal},
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use regnal_config::Preset;
use regnal_engine::DeviceChoice;
use regnal_storage::{DataDir, Store};

pub use self::media::Media;
use crate::{
    auditing::audit_once,
    dashboard::{Serve, USUAL_ADDRESS},
    output::{Output, Verdict},
    running::simulate::Simulate,
};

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
    /// The preset of rules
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
        anyhow::ensure!(
            self.rules.rulebook == "gas",
            "the rules {:?} are no competition of their own; try --rules gas",
            self.rules.name
        );
        let temporary = tempfile::tempdir()?;
        let data = DataDir::new(self.data.as_deref().unwrap_or(temporary.path()));
        let stage = data.simulation().join("demo");
        let store = Store::open_or_create(&data)?;
        set_stage(&stage)?;
        drop(store);

        let scenario = stage.join(format!("{}.toml", self.rules.name));
        Simulate { scenario: scenario.clone(), data: data.root().into(), device: self.device }.run(output)?;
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
            None => output.say("To keep the log, the models and the media, run this again with --data DIR.")?,
        }
        if !self.no_serve && io::stdout().is_terminal() {
            Serve::of(data.root(), self.listen).run(output)?;
        }
        Ok(verdict)
    }
}

fn set_stage(dir: &Path) -> Result<()> {
    let models = embed_models!("hasty-vit", "convnext-a", "convnext-b", "resnet");
    for (path, bytes) in
        embed!("gas.toml", "week-1.yaml", "week-2.yaml").into_iter().chain(models.into_iter().flatten())
    {
        let path = dir.join(path);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, bytes)?;
    }
    Media::for_demo(dir.join("media")).run().map(drop)
}
