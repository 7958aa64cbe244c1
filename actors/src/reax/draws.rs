//! Picking a draw's items, and measuring the answers to them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use regnal_config::PoolFile;
use regnal_events::{
    Digest, Unfit, codec,
    reax::{Fact, Item, Measure, Pick, Sheet, evaluation::marks::questions},
};
use regnal_storage::DataDir;
use serde::de::DeserializeOwned;

use super::orders::salted;
use crate::{Surroundings, competition::read_evidence};

/// `None` for a file that a restore has given up.
pub(super) fn read_unless_lost<T: DeserializeOwned>(data: &DataDir, digest: &Digest) -> Result<Option<T>> {
    let is_lost = !data.evidence().path(digest).exists() && data.lost_evidence().contains(digest);
    (!is_lost).then(|| read_evidence(data, digest)).transpose()
}

pub(super) fn locate(data: &DataDir, pool: &Digest) -> Result<(Vec<Item>, Digest)> {
    let items = PoolFile::read(&data.suite(pool)?).and_then(|file| file.private_items());
    items.context("the pool cannot be read; if it has moved, run `regnal order open --moved POOL`")
}

pub(super) fn pick(Surroundings { data, secret, .. }: &Surroundings, job: &Pick) -> Result<Fact> {
    let (draw, (pool, digest)) = (job.draw, locate(data, &job.pool)?);
    ensure!(
        salted(secret, &digest) == job.pool,
        "the pool has changed since it was installed; install it again with `regnal order open POOL`"
    );
    let earlier = |(_, digest): &(u32, Digest)| read_unless_lost::<Sheet>(data, digest);
    let mut avoided = BTreeSet::new();
    for sheet in &job.avoided {
        avoided.extend(earlier(sheet)?.into_iter().flat_map(|sheet| sheet.items).map(|item| item.id));
    }
    let uses = job.previous.as_ref().map(earlier).transpose()?.flatten().map(|sheet| sheet.uses).unwrap_or_default();
    let sheet = match job.plan.draw(&pool, secret.derive(&format!("draw/{draw}")), uses, &avoided) {
        Ok(sheet) => sheet,
        Err(Unfit(reason)) => return Ok(Fact::Exhausted { draw, reason }),
    };
    let (questions, draws_left) = (questions(&sheet.items).count() as u64, job.plan.draws_left(&pool, &sheet.uses)?);
    Ok(Fact::Drawn { draw, sheet: data.evidence().put(codec::encode(&sheet).as_slice())?, questions, draws_left })
}

pub(super) fn measure(data: &DataDir, job: &Measure) -> Result<Fact> {
    let responses = job.responses.iter().map(|digest| read_evidence(data, digest)).collect::<Result<Vec<_>>>()?;
    Ok(Fact::Measured { draw: job.draw, measurement: job.of(&read_evidence(data, &job.sheet)?, &responses) })
}
