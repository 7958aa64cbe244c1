//! From what an operator asks for to the orders of REAX.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use regnal_config::PoolFile;
use regnal_events::{
    Digest,
    reax::{Approval, MOST_AVOIDED, Order, Plan, Pool, Rules, Uses},
};

use crate::{Directive, Secret};

/// The plain hash would let anyone who holds a leaked pool prove that it is the one in use.
pub(super) fn salted(secret: &Secret, pool: &Digest) -> Digest {
    secret.derive(&format!("pool/{pool}"))
}

/// A pool that a validator would accept, with its plain hash, and how many draws it has items for.
pub fn read_pool(path: &Path, rules: &Rules) -> Result<(Pool, u32)> {
    let file = PoolFile::read(path)?;
    let ((items, digest), scale) = (file.private_items()?, file.scale());
    let (plan, pool) = (Plan::of(rules, &scale), Pool { version: file.version, digest, scale });
    let check = || {
        pool.validate()?;
        let (has, needs) = (plan.disjoint_draws(&items)?, (MOST_AVOIDED + 1).max(rules.playoff.rounds));
        ensure!(
            has >= needs,
            "its scarcest task type has items for {has} draws that share none, and an entry can need {needs}; add items"
        );
        Ok(plan.draws_left(&items, &Uses::default())?)
    };
    let draws = check().with_context(|| format!("{} cannot be drawn from", path.display()))?;
    Ok((pool, draws))
}

pub(super) fn direct(secret: &Secret, rules: &Rules, directive: &Directive) -> Result<Order> {
    Ok(match directive.clone() {
        Directive::Open { suite } => {
            let (pool, draws) = read_pool(&suite, rules)?;
            Order::Install { pool: Pool { digest: salted(secret, &pool.digest), ..pool }, draws }
        }
        Directive::Approvals(file) => {
            let entries = Approval::entries(&file)
                .context("that is not an approvals.json of version 1; `regnal reax approve` writes one")?;
            let (valid, key) = (Approval::valid_in(&file, &rules.awards.key), rules.awards.key);
            ensure!(
                entries.is_empty() || !valid.is_empty(),
                "none of its approvals is signed with `awards.key`, which is {key}"
            );
            if valid.len() < entries.len() {
                tracing::warn!(
                    "{} of the approvals are malformed or not signed with {key}, and are left out",
                    entries.len() - valid.len()
                );
            }
            Order::Approvals(valid)
        }
        Directive::Review { hotkey, is_released } => Order::Review { hotkey, is_released },
        Directive::Slot { at, confirm_after } => Order::Slot { at, confirm_after },
        Directive::Seat { members, until } => Order::Seat { members, until },
        Directive::Block(hotkey) => Order::Block(hotkey),
        Directive::Unblock(hotkey) => Order::Unblock(hotkey),
        Directive::Void(hotkey) => Order::Void(hotkey),
        Directive::Engine(order) => Order::Engine(order),
        Directive::Adopt(_) => {
            bail!("under REAX, sitting champions are taken over with `regnal order seat`, once the node runs")
        }
        Directive::Withdraw { .. } | Directive::Retire { .. } => {
            bail!("REAX has no benchmark versions or holdouts; a new pool replaces the old one")
        }
    })
}
