//! From a configuration to an open log, and what must be recorded before the node starts.

use anyhow::{Context, Result, bail, ensure};
use regnal_chain::Subtensor;
use regnal_config::NodeConfig;
use regnal_events::{Anchor, Digest, Observation, Order, Role, Rulebook, State, rule_changes};
use regnal_storage::{Log, roots_at};

use crate::{
    Competition, Directive, Origin, Surroundings,
    chain::{Embedded, dev_hotkey},
    recovery::{Standing, open_log},
};

pub(super) struct Opening<R: Competition> {
    pub log: Log,
    pub origin: Origin<R>,
    pub observations: Vec<Observation<R>>,
    /// Of the chain that the log follows.
    pub genesis: Option<Digest>,
}

pub(super) fn open<R: Competition>(config: &NodeConfig, surroundings: &Surroundings, role: Role) -> Result<Opening<R>> {
    let (log, state, restored) = open_log::<R>(&surroundings.data)?;
    let equipping = |rulebook: &R| {
        let orders = rulebook.equip(surroundings.challenger.as_ref(), &surroundings.services)?;
        anyhow::Ok(
            orders.into_iter().map(|order| Observation::ordered(Order::Rulebook(order), "as the configuration says")),
        )
    };
    if let Some(state) = state {
        check_against_log(config, &state)?;
        // The folder may have moved, with the first suite in it.
        if let Some(directive) = config.start.suite.as_deref().map(Directive::open)
            && let Ok(order) = R::direct(&surroundings.data, &surroundings.secret, state.rulebook().rules(), &directive)
        {
            R::prepare(&surroundings.data, &directive, &order)?;
        }
        let observations = restored
            .into_iter()
            .chain((state.role() != role).then_some(Observation::Configured(role)))
            .chain(equipping(state.rulebook())?)
            .collect();
        let genesis = state.chain().subnet().map(|subnet| subnet.genesis);
        return Ok(Opening { log, origin: Origin::Logged(state.into()), observations, genesis });
    }

    let (rules, mut observations) = (config.rules::<R>()?, vec![Observation::Configured(role)]);
    for directive in Directive::at_start(&config.start) {
        let order = R::direct(&surroundings.data, &surroundings.secret, &rules, &directive)?;
        R::prepare(&surroundings.data, &directive, &order)?;
        observations.push(Observation::ordered(Order::Rulebook(order), "the history begins"));
    }
    observations.extend(equipping(&R::new(rules.clone()))?);
    Ok(Opening { log, origin: Origin::New(rules), observations, genesis: None })
}

/// After a restore, the chain may know that the log has gone further.
pub(super) async fn check_anchor(
    log: &Log,
    subtensor: &Subtensor,
    Surroundings { data, notary, .. }: &Surroundings,
) -> Result<()> {
    if Standing::read(data).is_none_or(|standing| standing.is_discontinuous()) {
        return Ok(());
    }
    let commitment =
        subtensor.own_commitment().await.context("a restored node must first look for its anchor on chain")?;
    if let Some(anchor) = Anchor::parse(&commitment).filter(|anchor| anchor.origin == notary.identity().origin())
        && roots_at(log.source(), &[anchor.size].into())?.get(&anchor.size) != Some(&anchor.root)
    {
        bail!("{}", Standing::refusal(data, &format!("it has anchored {} events on chain", anchor.size)));
    }
    Ok(())
}

/// Whether this configuration may carry on that history.
pub fn check_against_log<R: Rulebook>(config: &NodeConfig, state: &State<R>) -> Result<()> {
    let (data, chain) = (config.data.display(), &config.chain);
    ensure!(
        state.role().validator.is_some_and(|hotkey| hotkey != dev_hotkey(Embedded::VALIDATOR)),
        "{data} holds a simulation; give the validator a data directory of its own"
    );
    if let Some(subnet) = state.chain().subnet() {
        ensure!(
            (subnet.netuid, subnet.mechanism) == (chain.netuid, chain.mechanism)
                && chain.genesis.is_none_or(|genesis| genesis == subnet.genesis),
            "{data} follows subnet {}, mechanism {}, of the chain {:.16}; another needs a new data directory",
            subnet.netuid,
            subnet.mechanism,
            subnet.genesis
        );
    }
    let logged = state.coming_rules().map_or(state.rulebook().rules(), |(_, rules)| rules);
    let changes = rule_changes(logged, &config.rules::<R>()?);
    ensure!(
        changes.is_empty(),
        "the rules differ from those in the log: {}. Undo that and start the node. Then make the edit again, \
         and record it with `regnal order rules --from BLOCK --reason TEXT`",
        changes.join(", ")
    );
    Ok(())
}
