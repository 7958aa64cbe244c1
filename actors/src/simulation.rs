//! The real node on the embedded chain, with a scenario playing the miners and the operator.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use regnal_chain::wallet::Signer;
use regnal_config::{Datasets, Generators, Scenario};
use regnal_events::{Block, Digest, Hotkey, Observation, Order, Role, State, codec};
use regnal_storage::{DataDir, Log, durable};

use crate::{
    Cast, Competition, Directive, Node, Notice, Origin, Pacing, Secret, Settings, Sharing, Surroundings, Timings,
    Workforce,
    chain::{Embedded, dev_hotkey},
    datasets::Sources,
    generators::{Certificate, Challenger, miners::Scripted},
    packages::{Budget, FolderHost, Shelf},
    reax::Services,
    recovery::open_log,
    worker::{Bounds, Sandbox},
};

/// A scenario's packages are few, and the user's own.
const BUDGET: Budget = Budget { bytes: u64::MAX, reserve: 0, past_kings: usize::MAX };

pub struct Simulation {
    pub scenario: Scenario,
    pub data: DataDir,
    pub workforce: Workforce,
    pub program: PathBuf,
    pub notify: Arc<dyn Fn(Notice) + Send + Sync>,
}

/// What happens in one block, in this order.
#[derive(Default)]
struct Scene {
    leavers: Vec<Hotkey>,
    generators: Vec<Hotkey>,
    /// With the hotkey and the coldkey.
    commitments: Vec<([Hotkey; 2], Vec<u8>)>,
    removals: Vec<PathBuf>,
    /// What the chain does not carry goes into its hashes, so that a changed past is noticed.
    remarks: Vec<Digest>,
}

struct Script<R: Competition> {
    scenes: BTreeMap<Block, Scene>,
    /// The operator's, in order.
    orders: Vec<(Block, Order<R>)>,
    suites: Vec<(Directive, R::Order)>,
}

impl Simulation {
    /// Runs to the end, from wherever the data directory left off.
    pub fn run<R: Competition>(self) -> Result<(State<R>, Arc<Surroundings>)> {
        let Self { scenario, data, workforce, program, notify } = self;
        let secret = Secret(Digest::of(scenario.seed.to_le_bytes()).0);
        let mut script = Script::<R>::of_operator(&scenario, &data, &secret)?;
        ensure!(!data.secret().exists(), "{} belongs to a validator; use another --data", data.root().display());
        let opened = open_log::<R>(&data)?;
        script.suites.iter().try_for_each(|(directive, order)| R::prepare(&data, directive, order))?;
        let host = data.simulation().join("packages");
        durable::create_dir(&host)?;
        script.add_cast(&scenario, R::cast(&scenario, &host)?, &data, &secret)?;
        let sandbox = Sandbox::new(program, Bounds::usual());
        let challenger = scenario
            .generators
            .as_ref()
            .map(|config| script.add_generators(&scenario, config, &secret, &sandbox))
            .transpose()?;
        let services = Services::of_scenario(&scenario, &data, &sandbox)?;
        script.add_services(&scenario, &services)?;
        script.add_remarks(&scenario)?;
        let chain = Embedded::open(data.simulation().join("transactions"))?;
        R::WATCHES_PEERS.then(|| chain.stake_validator());

        let validator = Signer::development(Embedded::VALIDATOR);
        let surroundings = Arc::new(Surroundings {
            notary: Secret::of_simulation(&data)?
                .notary(R::NAME)
                .vouched(validator.hotkey(), None, |text| validator.sign(text)),
            signer: None,
            sharing: Sharing { sample_bytes: u64::MAX, packages: scenario.publish_packages },
            sandbox,
            challenger,
            services,
            shelf: Shelf::new(data.clone(), BUDGET),
            sources: Sources::from_env(Datasets::default().cache_gib)?,
            data,
            secret,
            host: Box::new(FolderHost(host)),
            names: scenario.entrances().map(|(_, miner)| (dev_hotkey(miner), miner.clone())).collect(),
            timings: Timings::default(),
            notify,
        });
        let pacing = Pacing::Lockstep { run_blocks: scenario.run_blocks };
        let settings = Settings { surroundings: surroundings.clone(), pacing, workforce, first_block: Some(Block(0)) };
        let state = actix::System::new().block_on(script.play(&scenario, opened, chain, settings))?;
        surroundings.shelf.sweep(&|file_hash| state.rulebook().need(state.chain(), file_hash))?;
        Ok((state, surroundings))
    }
}

impl<R: Competition> Script<R> {
    fn of_operator(scenario: &Scenario, data: &DataDir, secret: &Secret) -> Result<Self> {
        let mut script = Self { scenes: BTreeMap::new(), orders: Vec::new(), suites: Vec::new() };
        for (index, change) in scenario.rule.iter().enumerate() {
            let rules = Box::new(scenario.rules_after::<R>(index + 1)?);
            script
                .orders
                .push((change.block, Order::ChangeRules { from: back_at(scenario, change.block).into(), rules }));
        }
        let rules = scenario.rules_after::<R>(0)?;
        for suite in &scenario.suite {
            let directive = Directive::open(&suite.path);
            let order = R::direct(data, secret, &rules, &directive)?;
            script.orders.push((suite.block, Order::Rulebook(order.clone())));
            script.suites.push((directive, order));
        }
        Ok(script)
    }

    fn add_remarks(&mut self, scenario: &Scenario) -> Result<()> {
        self.orders.sort_by_key(|(block, _)| *block);
        let setting = codec::encode(&(scenario.seed, scenario.run_blocks, scenario.rules_after::<R>(0)?));
        let orders = self.orders.iter().map(|(block, order)| (*block, codec::encode(order)));
        let outages = scenario.outage.iter().map(|outage| (outage.block, codec::encode(&outage.blocks)));
        for (block, remark) in [(Block(0), setting)].into_iter().chain(orders).chain(outages) {
            self.scenes.entry(block).or_default().remarks.push(Digest::of(remark));
        }
        Ok(())
    }

    fn add_cast(&mut self, scenario: &Scenario, cast: Cast, data: &DataDir, secret: &Secret) -> Result<()> {
        for (submit, text) in scenario.submit.iter().zip(cast.commitments) {
            let keys = keys_of(&submit.miner, submit.coldkey.as_ref().unwrap_or(&submit.miner));
            self.scenes.entry(submit.block).or_default().commitments.push((keys, text));
        }
        cast.removals.into_iter().for_each(|(block, path)| self.scenes.entry(block).or_default().removals.push(path));
        for (block, directive) in cast.directives {
            self.orders
                .push((block, Order::Rulebook(R::direct(data, secret, &scenario.rules_after::<R>(0)?, &directive)?)));
        }
        for leaver in &scenario.deregister {
            self.scenes.entry(leaver.block).or_default().leavers.push(dev_hotkey(&leaver.miner));
        }
        Ok(())
    }

    /// Challenges begin with the first generator. All sign with one certificate, whose root is the only anchor.
    fn add_generators(
        &mut self,
        scenario: &Scenario,
        config: &Generators,
        secret: &Secret,
        sandbox: &Sandbox,
    ) -> Result<Challenger> {
        let certificate = Certificate::make(&secret.derive("certificate"), Certificate::ORGANISATION, true)?;
        let conducts =
            scenario.generator.iter().map(|generator| (dev_hotkey(&generator.miner), generator.conduct)).collect();
        let challenger = Challenger::open(
            config,
            certificate.root.clone(),
            dev_hotkey(Embedded::VALIDATOR),
            sandbox,
            Box::new(Scripted { conducts, certificate }),
        )?;
        for generator in &scenario.generator {
            let scene = self.scenes.entry(generator.block).or_default();
            scene.generators.push(dev_hotkey(&generator.miner));
            scene.remarks.push(Digest::of([generator.conduct as u8]));
        }
        let orders = R::new(scenario.rules_after::<R>(0)?).equip(Some(&challenger), &Services::default())?;
        self.orders
            .extend(scenario.generator.iter().map(|first| first.block).zip(orders.into_iter().map(Order::Rulebook)));
        Ok(challenger)
    }

    fn add_services(&mut self, scenario: &Scenario, services: &Services) -> Result<()> {
        for (block, miner, text) in services.commitments(scenario)? {
            self.scenes.entry(block).or_default().commitments.push((keys_of(miner, miner), text.into()));
        }
        let servers = scenario.server.iter().map(|server| (server.block, format!("{server:?}")));
        for (block, conduct) in
            servers.chain(scenario.engine.iter().map(|entrant| (entrant.block, format!("{entrant:?}"))))
        {
            self.scenes.entry(block).or_default().remarks.push(Digest::of(conduct));
        }
        let orders = R::new(scenario.rules_after::<R>(0)?).equip(None, services)?;
        self.orders.extend(orders.into_iter().map(|order| (Block(0), Order::Rulebook(order))));
        Ok(())
    }

    /// Makes blocks until `last` is final.
    fn advance(&self, chain: &Embedded, last: Block) {
        while chain.building() <= last {
            if let Some(scene) = self.scenes.get(&chain.building()) {
                scene.leavers.iter().for_each(|hotkey| chain.deregister(*hotkey));
                scene.generators.iter().for_each(|hotkey| chain.register(*hotkey, *hotkey));
                scene.removals.iter().for_each(|path| _ = fs::remove_file(path));
                for ([hotkey, coldkey], text) in &scene.commitments {
                    chain.register(*hotkey, *coldkey);
                    chain.commit(*hotkey, text.clone());
                }
                scene.remarks.iter().for_each(|remark| chain.remark(*remark));
            }
            chain.seal();
        }
    }

    async fn play(
        &self,
        scenario: &Scenario,
        mut opened: (Log, Option<State<R>>, Option<Observation<R>>),
        chain: Embedded,
        settings: Settings,
    ) -> Result<State<R>> {
        let data = settings.surroundings.data.clone();
        let logged = opened.1.as_ref().and_then(|state| state.chain().head().copied());
        let mut head = back_at(scenario, logged.map(|head| head.number).max(chain.last_send()).unwrap_or_default());
        self.advance(&chain, head);
        if let Some(logged) = logged {
            ensure!(
                chain.header(logged.number) == logged,
                "{} was made by a scenario that differs from this one by block {}; use another --data, or change only later blocks",
                data.root().display(),
                logged.number
            );
        }

        let last_block = scenario.last_block();
        loop {
            let mut given = opened.1.as_ref().map_or(0, State::orders);
            // Rules that count validators' votes must know which are this node's.
            let role = Role { validator: Some(dev_hotkey(Embedded::VALIDATOR)), ..Role::default() };
            let role = (R::WATCHES_PEERS && opened.1.is_none()).then_some(Observation::Configured(role));
            let origin = opened.1.map_or_else(
                || scenario.rules_after::<R>(0).map(Origin::New),
                |state| Ok(Origin::Logged(state.into())),
            )?;
            let node = Node::start(
                opened.0,
                origin,
                opened.2.into_iter().chain(role).collect(),
                chain.clone(),
                settings.clone(),
            )
            .await?;
            loop {
                node.catch_up().await?;
                while let Some((_, order)) = self.orders.get(given).filter(|(block, _)| *block <= head) {
                    node.observe(Observation::ordered(order.clone(), "as the scenario says")).await?;
                    given += 1;
                }
                let mut is_idle = node.settle().await?;
                let state = node.view().borrow().state.clone();
                for fact in R::scripted(&settings.surroundings, &state)? {
                    node.observe(Observation::Reported(fact)).await?;
                    is_idle = node.settle().await?;
                }
                if scenario.until.map_or(is_idle && head >= last_block, |until| head >= until) {
                    return node.stop().await;
                }
                let next = chain.building();
                head = back_at(scenario, next);
                if scenario.until.is_some_and(|until| head > until) {
                    return node.stop().await;
                }
                self.advance(&chain, head);
                if head > next {
                    break;
                }
            }
            // An outage is a real stop, and a start from what is on disk.
            node.stop().await?;
            drop(node);
            opened = open_log(&data)?;
        }
    }
}

/// A miner's hotkey and coldkey.
fn keys_of(miner: &str, owner: &str) -> [Hotkey; 2] {
    [dev_hotkey(miner), dev_hotkey(&format!("{} coldkey", owner.to_lowercase()))]
}

/// The first block from `block` on at which the node is up.
fn back_at(scenario: &Scenario, block: Block) -> Block {
    scenario.outage.iter().fold(block, |block, outage| {
        if outage.block <= block { block.max(outage.block + outage.blocks) } else { block }
    })
}
