use std::{
    io::Write,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use regnal_actors::{Competition, Directive, Secret};
use regnal_config::{Adoption, Draft, Mode, NodeConfig, Override, Preset};
use regnal_events::{Block, Hotkey, Observation, Order, State, with_rulebook};
use regnal_storage::{
    DataDir,
    durable::{self, Access},
};
use serde_json::json;

use super::{ConfigArg, network::NetworkArgs, wallet::WalletArgs};
use crate::output::{Output, Verdict};

/// Write a commented configuration, and make the data directory in which a history may begin
///
/// If the configuration exists, give no other option: only its data directory is made.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal init --netuid 34 --wallet validator --suite suite.yaml --store s3://models")]
pub struct Init {
    #[command(flatten)]
    config: ConfigArg,
    /// The subnet
    #[arg(long)]
    netuid: Option<u16>,
    /// The preset of rules [default: gas]
    #[arg(long, requires = "netuid")]
    rules: Option<Preset>,
    /// Change one of its constants
    #[arg(long, value_name = "KEY=VALUE", requires = "netuid")]
    set: Vec<Override>,
    /// The data directory [default: `data`, beside the configuration]
    #[arg(long, value_name = "DIR", requires = "netuid")]
    data: Option<PathBuf>,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    wallet: WalletArgs,
    /// The suite of the first benchmark version. Under REAX the first pool; under Witness an evaluator's file, without which the node only follows
    #[arg(long, value_name = "FILE", requires = "netuid")]
    suite: Option<PathBuf>,
    /// Where miners' packages are: a folder, https://HOST/PATH or s3://BUCKET/PREFIX
    #[arg(long, requires = "netuid")]
    store: Option<String>,
    /// The first block to follow [default: the head, when the node first runs]. Under Witness, the activation block
    #[arg(long, value_name = "BLOCK", requires = "netuid")]
    start_block: Option<u64>,
    /// A lane's sitting king and former kings, newest first. Repeat it for each lane
    #[arg(long, value_name = "LANE=SS58,…", value_parser = places, requires = "netuid")]
    adopt: Vec<(String, Vec<Hotkey>)>,
    /// An adopted king's package, with which it can defend its title
    #[arg(long, value_name = "LANE=PATH", value_parser = by_lane, requires = "adopt")]
    king_package: Vec<(String, String)>,
    /// Evaluate nothing: audit the export at this URL, and set the weights that it gives
    #[arg(long, value_name = "URL", requires_all = ["netuid", "leader"], conflicts_with_all = ["rules", "suite", "store", "adopt", "start_block"])]
    follow: Option<String>,
    /// The hotkey that must vouch for that export
    #[arg(long, value_name = "SS58", requires = "follow")]
    leader: Option<Hotkey>,
}

fn by_lane(text: &str) -> Result<(String, String), String> {
    let (lane, rest) = text.split_once('=').ok_or("begin with the lane, as in image=…")?;
    Ok((lane.trim().to_lowercase(), rest.into()))
}

fn places(text: &str) -> Result<(String, Vec<Hotkey>), String> {
    let (lane, hotkeys) = by_lane(text)?;
    Ok((lane, hotkeys.split(',').map(|hotkey| hotkey.trim().parse()).collect::<Result<_, _>>()?))
}

impl Init {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let path = &self.config.config;
        let has_options = self.netuid.is_some()
            || !self.network.network.is_empty()
            || self.wallet.wallet.is_some()
            || self.wallet.hotkey.is_some();
        let (config, draft) = match (path.exists(), self.netuid) {
            (true, _) if has_options => {
                bail!("{} exists; edit it, or choose another file with --config", path.display())
            }
            (true, _) => (self.config.read()?, None),
            (false, None) => bail!("a new configuration needs --netuid"),
            (false, Some(netuid)) => {
                self.network.config(netuid)?;
                durable::create_dir(durable::parent(path))?;
                // Only its owner may read it, since a URL in it may come to hold a key.
                let mut draft = durable::draft(durable::parent(path), Access::Owner)?;
                draft.write_all(self.draft(netuid)?.text().as_bytes())?;
                (NodeConfig::read(draft.path())?, Some(draft))
            }
        };
        with_rulebook!(config.rules.rulebook, R => rehearse::<R>(&config))?;
        let data = DataDir::new(&config.data);
        ensure!(!data.secret().exists(), "{} is already a validator's data directory", config.data.display());
        Secret::create(&data)?;
        if let Some(draft) = draft {
            durable::publish(draft, path)?;
            output.say(format_args!("Wrote {}", path.display()))?;
        }

        let is_shadow = config.mode == Mode::Shadow;
        output.record(&json!({"config": path, "data": config.data, "shadow": is_shadow}))?;
        output.say(format_args!(
            "Made {}. Its file `secret` seeds the hidden samples: keep it private",
            config.data.display()
        ))?;
        if is_shadow {
            output.say("The node will run in shadow mode: it evaluates and logs, and sends nothing until you set mode = \"live\"")?;
        }
        output.say("Next: regnal doctor, then regnal run")?;
        Ok(Verdict::Done)
    }

    fn draft(&self, netuid: u16) -> Result<Draft> {
        if let Some((lane, _)) =
            self.king_package.iter().find(|(lane, _)| self.adopt.iter().all(|(other, _)| other != lane))
        {
            bail!("--king-package names the lane {lane:?}, and no --adopt does");
        }
        // Beside the configuration, a relative path stays true when the folder moves.
        let is_here = durable::parent(&self.config.config) == Path::new(".");
        let place = |path: &Path| if is_here { Ok(path.to_owned()) } else { path::absolute(path) };
        let adoption = |(lane, places): &(String, Vec<Hotkey>)| {
            let package =
                self.king_package.iter().find(|(other, _)| other == lane).map(|(_, path)| place(path.as_ref()));
            Ok(Adoption { lane: lane.clone(), places: places.clone(), package: package.transpose()? })
        };
        let store = |store: &String| match store.contains("://") {
            true => Ok(store.clone()),
            false => place(store.as_ref()).map(|folder| folder.to_string_lossy().into()),
        };
        Ok(Draft {
            rules: self.rules.map_or_else(|| if self.follow.is_some() { "follow" } else { "gas" }.parse(), Ok)?,
            data: self.data.as_deref().map_or(Ok("data".into()), place)?,
            netuid,
            endpoints: self.network.endpoints(),
            genesis: self.network.genesis(),
            hotkey: place(&self.wallet.path()?)?,
            store: self.store.as_ref().map(store).transpose()?,
            suite: self.suite.as_deref().map(place).transpose()?,
            start_block: self.start_block.map(Block),
            leader: self.follow.clone().zip(self.leader),
            set: self.set.clone(),
            adopt: self.adopt.iter().map(adoption).collect::<Result<_>>()?,
        })
    }
}

/// Whether a history can begin as the configuration says.
pub fn rehearse<R: Competition>(config: &NodeConfig) -> Result<()> {
    let (rules, _) = (config.rules::<R>()?, config.first_block::<R>()?);
    let mut state = State::<R>::new(rules.clone());
    for directive in Directive::at_start(&config.start) {
        let order = Order::Rulebook(R::direct(&DataDir::new(&config.data), &Secret([0; 32]), &rules, &directive)?);
        state.decide(Observation::ordered(order, "a rehearsal"), |_, _| {}).context("the history cannot begin so")?;
    }
    Ok(())
}
