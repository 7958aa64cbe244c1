//! From what an operator asks for to the orders of GAS.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use regnal_config::Adoption;
use regnal_engine::{Package, Suite, package};
use regnal_events::{
    Digest,
    gas::{self, DAMAGED, Fact, Gas, Group, Lane, Order, Rules, Samples},
};
use regnal_storage::{
    DataDir,
    durable::{self, Access},
    export::Export,
    replay::walk,
};

use crate::{Directive, Secret, worker::read_manifest};

/// A suite file names the holdouts, so its plain hash would let anyone test a guess at them.
pub(super) fn salted(secret: &Secret, suite: &Suite) -> Digest {
    secret.derive(&format!("suite/{}", suite.digest))
}

pub(super) fn direct(data: &DataDir, secret: &Secret, rules: &Rules, directive: &Directive) -> Result<Order> {
    let lane = |name: &str| name.parse::<Lane>().map_err(|problem| anyhow!("the lane {problem}"));
    Ok(match directive {
        Directive::Open { suite } => {
            Suite::read(suite).map(|suite| Order::Open { lanes: suite.lanes(), suite: salted(secret, &suite) })?
        }
        Directive::Withdraw { lane: name } => Order::Withdraw(lane(name)?),
        Directive::Block(hotkey) => Order::Block(*hotkey),
        Directive::Unblock(hotkey) => Order::Unblock(*hotkey),
        Directive::Void(hotkey) => Order::Void(*hotkey),
        Directive::Retire { holdout } => retirement(data, holdout)?,
        Directive::Approvals(_)
        | Directive::Review { .. }
        | Directive::Slot { .. }
        | Directive::Seat { .. }
        | Directive::Engine(_) => {
            bail!("GAS has no approvals, reviews, slots or seats")
        }
        Directive::Adopt(Adoption { lane: name, places, package }) => {
            let identify = |path: &Path| {
                let Package { name, lane, .. } = Package::inspect(path, &package::label(path), &rules.limits)
                    .with_context(|| format!("the king's package, {}, cannot be run", path.display()))?;
                anyhow::Ok(gas::Package { file_hash: package::file_hash(path)?, name, lane })
            };
            Order::Adopt {
                lane: lane(name)?,
                places: places.clone(),
                package: package.as_deref().map(identify).transpose()?,
            }
        }
    })
}

pub(super) fn prepare(data: &DataDir, directive: &Directive, order: &Order) -> Result<()> {
    match (directive, order) {
        (Directive::Open { suite: path }, Order::Open { suite, .. }) => data.note_suite(suite, path)?,
        // A run from the cache would only say the same again.
        (Directive::Void(_), _) => data.forget_outputs()?,
        (Directive::Retire { holdout }, _) => _ = data.retired().put(io::Cursor::new(holdout))?,
        (Directive::Adopt(Adoption { package: Some(path), .. }), _) => {
            let mut draft = durable::draft(data.root(), Access::Owner)?;
            let file_hash = package::pack(path, &mut draft)?;
            data.packages().adopt(draft.path(), &file_hash)?;
        }
        _ => {}
    }
    Ok(())
}

/// Of a holdout and its damaged twin, in each version that had it, provided that releasing it gives nothing away.
fn retirement(data: &DataDir, holdout: &str) -> Result<Order> {
    let mut windows = Vec::new();
    walk::<Gas>(&Export::open(&data.export())?, |_, _, event| {
        if let Some(Fact::Frozen(window)) = event.fact() {
            windows.push(window.clone());
        }
    })?;
    let (mut parts, mut released, mut in_use) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    let mut lanes = BTreeSet::new();
    for window in &windows {
        let manifest = read_manifest(data, &window.manifest)?;
        let in_use = in_use.entry(window.lane).insert_entry(BTreeSet::new()).into_mut();
        for (part, datasets) in window.datasets_by_part().iter().enumerate() {
            let Samples { datasets } = manifest.listing(datasets);
            for listing in datasets.iter().filter(|listing| Group::of_dataset(&listing.name) == Group::Holdout) {
                let samples = listing.samples.iter().map(|sample| sample.digest);
                in_use.extend(samples.clone());
                if listing.name.trim_end_matches(DAMAGED) == holdout {
                    lanes.insert(window.lane);
                    parts.push((window.version, part));
                    released.extend(samples);
                }
            }
        }
    }
    ensure!(
        !parts.is_empty(),
        "no benchmark version has had a holdout called {holdout:?}; give its name in the suite file"
    );
    ensure!(
        in_use.values().all(|in_use| released.is_disjoint(in_use)),
        "the latest benchmark version still holds out samples of {holdout:?}; open one without them first"
    );
    match Vec::from_iter(lanes)[..] {
        [lane] => Ok(Order::Retire { lane, parts }),
        _ => bail!("several lanes have had a holdout called {holdout:?}, so it cannot be retired from one"),
    }
}
