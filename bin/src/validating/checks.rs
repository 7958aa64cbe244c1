//! What `doctor` checks of a validator's configuration.

use std::{net::TcpListener, slice, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use regnal_actors::{
    Competition, Secret,
    packages::{Hosts, ModelHost},
    reax::{
        Services,
        decisions::{Reference, items},
        engines::containers::Containers,
    },
    recovery,
    validator::{challenger, check_against_log, control, sandbox, shelf, subtensor},
};
use regnal_chain::{Standing, wallet::Signer};
use regnal_config::{ChainConfig, Engines, Generators, Mode, NodeConfig};
use regnal_events::{Block, Digest, Hotkey, State, gas::Gas, sending::Route};
use regnal_storage::{DataDir, History, replay::Replayed};

pub use super::run::device;
use super::{block_on, init::rehearse, wallet};
use crate::output::gib;

/// Each check's name, and what it found.
pub type Checks = Vec<(String, Result<String>)>;

/// Finality and the clocks of two machines differ by less than this.
const FRESH: Duration = Duration::from_secs(120);

pub fn of_node<R: Competition>(config: &NodeConfig) -> Checks {
    let (is_live, data, mut checks) = (config.mode == Mode::Live, DataDir::new(&config.data), Checks::new());
    let mode = if is_live { "live: it sets weights" } else { "shadow: it sends nothing until you set mode = \"live\"" };
    checks.push(("mode".into(), Ok(mode.into())));

    let state = logged_state::<R>(&data);
    let chain = state.as_ref().ok().and_then(|state| Some(state.as_ref()?.chain().clone())).unwrap_or_default();
    checks.push(("data".into(), state.and_then(|state| history(config, state))));
    checks.extend(data.root().exists().then(|| ("disk".into(), disk(config, &data))));
    checks.extend(R::NEEDS_SUITE.then(|| ("models".into(), models(config))));
    if control::status(&data).is_err() {
        let addresses = [config.monitor.listen, config.publish.listen, config.uploads.listen].into_iter().flatten();
        checks.extend(addresses.map(|address| {
            ("listen".into(), TcpListener::bind(address).map(|_| format!("{address} is free")).context(address))
        }));
    }

    let keyfile = wallet::unlock(&config.wallet);
    let hotkey = keyfile.as_ref().ok().map(|keyfile| keyfile.hotkey);
    checks.extend(config.generators.as_ref().map(|own| ("generators".into(), generators(config, own))));
    checks.extend((!config.inference.is_empty()).then(|| ("inference".into(), inference(config))));
    checks.extend(config.engines.as_ref().map(|own| ("engines".into(), engines(config, own))));
    checks.extend(config.workers.as_ref().map(|own| ("workers".into(), workers(own))));
    checks.push((
        "wallet".into(),
        keyfile.and_then(|keyfile| {
            ensure!(
                keyfile.signer.is_some() || !is_live,
                "the file has no secret, so it cannot sign; give the full file"
            );
            Ok(keyfile.hotkey.to_string())
        }),
    ));

    let (genesis, next) = (
        chain.subnet().map(|subnet| subnet.genesis),
        chain.head().map(|head| head.number).or(config.first_block::<R>().ok().flatten()),
    );
    let (mut standing, mut has_state) = (None, false);
    for url in &config.chain.endpoints {
        let alone = ChainConfig { endpoints: slice::from_ref(url).into(), ..config.chain.clone() };
        let probed =
            block_on(probe(&alone, genesis.or(standing.as_ref().map(|first: &Standing| first.genesis)), hotkey, next));
        checks.push((
            "chain".into(),
            probed.map(|(found, reaches)| {
                let (origin, best, spec) = (url.origin().ascii_serialization(), found.epochs.best, found.spec_version);
                (standing, has_state) = (standing.take().or(Some(found)), has_state || reaches);
                format!("{origin} is at block {best}, with runtime {spec}")
            }),
        ));
    }
    if let (Some(block), Some(_), false) = (next, &standing, has_state) {
        checks.push((
            "chain".into(),
            Err(anyhow!("no endpoint has the state of block {block}, where the node goes on; add an archive node")),
        ));
    }
    checks.extend(
        standing.filter(|_| hotkey.is_some()).map(|standing| ("weights".into(), weights::<R>(config, &standing))),
    );
    checks
}

fn logged_state<R: Competition>(data: &DataDir) -> Result<Option<State<R>>> {
    Secret::read(data)?;
    recovery::Standing::read(data).iter().try_for_each(|standing| standing.check(data))?;
    if !data.holds_log() {
        return Ok(None);
    }
    Ok(Replayed::default().finish(History::on_disk(data.root())?.source(), |_, _| true)?.state)
}

fn history<R: Competition>(config: &NodeConfig, state: Option<State<R>>) -> Result<String> {
    match state {
        Some(state) => {
            check_against_log(config, &state)?;
            state.rulebook().check_samples(&DataDir::new(&config.data))?;
            Ok(format!("the log is at block {}", state.chain().block()))
        }
        None if R::NEEDS_SUITE && config.start.suite.is_none() => {
            bail!("no benchmark version would open; set `start.suite`")
        }
        None => rehearse::<R>(config).map(|()| "the history will begin when the node first runs".into()),
    }
}

fn disk(config: &NodeConfig, data: &DataDir) -> Result<String> {
    let usage = shelf(data, &config.models).usage()?;
    ensure!(
        usage.free_bytes > usage.reserve_bytes,
        "only {} is free, which is within `models.reserve_gib`",
        gib(usage.free_bytes)
    );
    Ok(format!(
        "{} is free; packages take {} of {}",
        gib(usage.free_bytes),
        gib(usage.package_bytes),
        gib(usage.budget_bytes)
    ))
}

fn generators(config: &NodeConfig, own: &Generators) -> Result<String> {
    let (rules, sandbox) = (config.rules::<Gas>()?.generators, sandbox(&config.worker, std::env::current_exe()?));
    // It sends nothing, so any key will do.
    let terms =
        challenger(config, Signer::development("doctor").into(), &sandbox)?.context("it is not complete")?.terms;
    sandbox.check_clip(&own.clip, &DataDir::new(&config.data).spool(), &rules.checks)?;
    (rules.rounds.video_odds > 0.0).then(regnal_engine::ffmpeg::version).transpose()?;
    Ok(format!("{} prompts, the anchors {:.16} and the CLIP {:.16}", terms.prompts, terms.anchors, terms.clip))
}

/// Each reference must answer.
fn inference(config: &NodeConfig) -> Result<String> {
    let sandbox = sandbox(&config.worker, std::env::current_exe()?);
    let examiner = Services::of_node(config, Some(Signer::development("doctor").into()), &sandbox)?.examiner;
    let describe = |(pool, (manifest, reference)): (&String, &(String, std::sync::Arc<dyn Reference>))| {
        reference
            .decide(&[items::decision(&mut fastrand::Rng::new())])
            .with_context(|| format!("the reference of {pool}"))?;
        Ok(format!("{pool} has the manifest {manifest}"))
    };
    Ok(examiner.iter().flat_map(|examiner| &examiner.pools).map(describe).collect::<Result<Vec<_>>>()?.join("; "))
}

fn engines(config: &NodeConfig, own: &Engines) -> Result<String> {
    Services::of_node(config, None, &sandbox(&config.worker, std::env::current_exe()?))?;
    let version = Containers::new(own.clone(), Digest::default()).version()?;
    Ok(format!("{version}, for {}", Vec::from_iter(own.models.keys().cloned()).join(", ")))
}

fn workers(own: &regnal_config::Workers) -> Result<String> {
    block_on(async { regnal_actors::remote::Broker::connect(&own.link()?, false).await?.check().await })?;
    Ok(format!("the broker answers, and {} workers are listed", own.keys.len()))
}

fn models(config: &NodeConfig) -> Result<String> {
    let hosts = Hosts::new(&config.models)?;
    if config.models.store.is_none() {
        return Ok("no store, so only keys on the hub or at https:// addresses can be fetched".into());
    }
    // A store must tell a missing package from a failure of its own.
    hosts.open("regnal-doctor/absent.zip", 0).map(|_| "the store answers".into())
}

/// The standing, and whether the endpoint has the state of `block`.
async fn probe(
    config: &ChainConfig,
    genesis: Option<Digest>,
    hotkey: Option<Hotkey>,
    block: Option<Block>,
) -> Result<(Standing, bool)> {
    let chain = subtensor(config, genesis, hotkey.unwrap_or(Hotkey([0; 32])), false);
    let standing = chain.standing().await?;
    let age = standing.age();
    ensure!(
        age < FRESH,
        "{}: its best block is {} s old; it is out of sync, or this machine's clock is wrong",
        chain.endpoint(),
        age.as_secs()
    );
    let head = chain.finalized(Block(0)).await?;
    let block = block.unwrap_or(head);
    ensure!(
        block <= head,
        "{} has finalized only block {head}, and the node goes on from block {block}",
        chain.endpoint()
    );
    let reaches = chain.follow(&mut Default::default(), block..=block, async |_, _| Ok(())).await.is_ok();
    Ok((standing, reaches))
}

fn weights<R: Competition>(config: &NodeConfig, standing: &Standing) -> Result<String> {
    let (every, cutoff) = (R::new(config.rules::<R>()?).schedule().weights_every, standing.activity_cutoff);
    ensure!(
        every.0 <= cutoff.0 / 2,
        "they stop counting after {cutoff} blocks, so `schedule.weights_every` must be well below that, and not {every}"
    );
    let route = if standing.route == Route::Direct { "directly" } else { "under timelock" };
    let obstacle = standing.obstacle(config.chain.version_key).map(|obstacle| obstacle.to_string());
    let too_few =
        || format!("the subnet wants {} weights in a row, and a lone king or a burn has fewer", standing.least_weights);
    match obstacle.or((standing.least_weights > 1).then(too_few)) {
        Some(obstacle) if config.mode == Mode::Live => bail!(obstacle),
        Some(obstacle) => Ok(format!("before you go live: {obstacle}")),
        None => Ok(format!(
            "uid {} can set them {route}, at most every {} blocks",
            standing.uid.unwrap_or_default(),
            standing.rate_limit
        )),
    }
}
