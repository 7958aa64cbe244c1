//! The generators' jobs: drawing a round, sending it, aligning, filing, and the validator's own media.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use fastrand::Rng;
use regnal_engine::suite::{Shard, Shelved};
use regnal_events::{
    Digest, Hotkey, Time,
    gas::{
        Lane,
        generators::{Challenge, Fact, Item, Job, Rounds, TaskId, Tier},
    },
};
use regnal_storage::Files;
use tracing::warn;

use super::{Challenger, Wish, miners::at_once};
use crate::{Secret, Surroundings};

/// A file that the log does not name may still be on its way there.
const SPOOL_GRACE: Duration = Duration::from_secs(3600);

struct Desk<'a> {
    challenger: &'a Challenger,
    secret: &'a Secret,
    spool: Files,
}

pub(crate) fn work(surroundings: &Surroundings, job: &Job) -> Result<Fact> {
    let challenger = surroundings.challenger.as_ref().context("this node has no [generators]")?;
    let desk = Desk { challenger, secret: &surroundings.secret, spool: surroundings.data.spool() };
    match job {
        Job::Draw { round, time, hotkeys, prompts_used, keep, rules } => {
            desk.sweep(keep);
            // No miner is to pay for a video that we could not look at.
            (rules.video_odds > 0.0).then(regnal_engine::ffmpeg::version).transpose()?;
            desk.draw(*round, *time, hotkeys, *prompts_used, rules)
        }
        Job::Send { round, challenges } => desk.send(*round, challenges),
        Job::Align { batch, items, embeddings, rules } => {
            let aligned = surroundings.sandbox.align(&challenger.config.clip, &desk.spool, items, embeddings, rules)?;
            Ok(Fact::Aligned { batch: *batch, items: items.iter().map(|(task, ..)| *task).zip(aligned).collect() })
        }
        Job::File { shard, time, items } => desk.file(*shard, *time, items),
        Job::Make { round, time, items, prompts_used, rules } => desk.make(*round, *time, *items, *prompts_used, rules),
    }
}

pub(super) fn prompt(spool: &Files, digest: &Digest) -> Result<Option<String>> {
    Ok(spool.get(digest)?.map(String::from_utf8).transpose()?)
}

impl Desk<'_> {
    fn rng(&self, purpose: &str) -> Rng {
        Rng::with_seed(self.secret.derive(purpose).seed())
    }

    /// The pool is gone through in a secret order, so the next prompt is always a least used one.
    fn wishes(&self, mut rng: Rng, used: u64, rules: &Rounds) -> impl Iterator<Item = Wish> {
        let mut prompts = Vec::from_iter(&self.challenger.prompts);
        self.rng("prompts").shuffle(&mut prompts);
        (used..).map(move |turn| {
            let (lane, roll) = (if rng.f64() < rules.video_odds { Lane::Video } else { Lane::Image }, rng.f64());
            let passed = [rules.tier_odds[0], rules.tier_odds[0] + rules.tier_odds[1]]
                .iter()
                .filter(|odds| roll >= **odds)
                .count();
            Wish { prompt: prompts[(turn % prompts.len() as u64) as usize].clone(), lane, tier: Tier::ALL[passed] }
        })
    }

    fn draw(&self, round: u32, time: Time, hotkeys: &[Hotkey], used: u64, rules: &Rounds) -> Result<Fact> {
        let (mut drawn, mut rng) = (self.challenger.miners.generators(hotkeys)?, self.rng(&format!("round/{round}")));
        rng.shuffle(&mut drawn);
        drawn.truncate(rules.drawn);
        drawn.sort_unstable();
        let challenge = |(hotkey, Wish { prompt, lane, tier })| {
            Ok(Challenge { id: TaskId { round, hotkey }, lane, tier, prompt: self.spool.put(prompt.as_bytes())? })
        };
        let challenges = drawn.into_iter().zip(self.wishes(rng, used, rules)).map(challenge).collect::<Result<_>>()?;
        Ok(Fact::Drawn { round, at: self.challenger.miners.now(time), challenges })
    }

    fn send(&self, round: u32, challenges: &[Challenge]) -> Result<Fact> {
        let sent = || self.challenger.sent.lock().expect("a panic ends the process");
        let mut wishes = Vec::new();
        for Challenge { id, lane, tier, prompt: digest } in challenges {
            wishes.extend(prompt(&self.spool, digest)?.map(|prompt| (*id, Wish { prompt, lane: *lane, tier: *tier })));
        }
        sent().retain(|id, _| id.round + 1 >= round);
        sent().extend(wishes.iter().map(|(id, _)| (*id, None)));
        let accepted = at_once(&wishes, |(id, wish)| {
            let name = self.challenger.miners.challenge(id.hotkey, wish).map(Digest::of);
            match name {
                Some(_) => sent().insert(*id, name),
                None => sent().remove(id),
            };
            name.map(|name| (id.hotkey, name))
        })?;
        Ok(Fact::Sent { round, accepted })
    }

    fn shelve(&self, digest: Digest, prompt: String, size: [u32; 2]) -> Option<Shelved> {
        let file = self.spool.path(&digest);
        let kind = infer::get_from_path(&file)
            .inspect_err(|error| warn!("The media {digest} cannot be filed: {error}"))
            .ok()?;
        let extension = kind.map(|kind| kind.extension()).unwrap_or_default().into();
        Some(Shelved { file, digest, extension, generator: None, model: None, signer: None, prompt, size })
    }

    fn write(&self, lane: Lane, time: Time, name: &str, items: Vec<Shelved>) -> Result<()> {
        let (shard, root) =
            (Shard { lane, time, name, validator: self.challenger.validator, items }, &self.challenger.config.station);
        Ok((!shard.items.is_empty()).then(|| shard.write(&root.join(lane.as_str()))).transpose().map(drop)?)
    }

    fn file(&self, shard: u32, time: Time, items: &[Item]) -> Result<Fact> {
        for lane in [Lane::Image, Lane::Video] {
            let mut shelved = Vec::new();
            for Item { challenge, uid, media } in items.iter().filter(|item| item.challenge.lane == lane) {
                let (prompt, credential) =
                    (prompt(&self.spool, &challenge.prompt)?.unwrap_or_default(), media.credential.clone().ok());
                let (signer, model) = credential.map(|credential| (credential.signer, credential.model)).unzip();
                let generator = Some((challenge.id.hotkey, *uid));
                shelved.extend(self.shelve(media.digest, prompt, media.size).map(|item| Shelved {
                    generator,
                    signer,
                    model: model.flatten(),
                    ..item
                }));
            }
            self.write(lane, time, &shard.to_string(), shelved)?;
        }
        Ok(Fact::Filed { shard })
    }

    /// A provider's failure costs the item, since trying the job again would pay for the others twice.
    fn make(&self, round: u32, time: Time, items: u32, used: u64, rules: &Rounds) -> Result<Fact> {
        let providers = self.challenger.providers.as_ref().context("this node has no `generators.providers`")?;
        let mut rng = self.rng(&format!("own media/{round}"));
        let choose = |wish: Wish| {
            let provider = rng.choice(&providers.all)?;
            Some((provider, Wish { lane: provider.lane, ..wish }))
        };
        let orders = Vec::from_iter(
            self.wishes(self.rng(&format!("own tiers/{round}")), used, rules).take(items as usize).filter_map(choose),
        );
        let made = at_once(&orders, |(provider, wish)| {
            let make = || {
                let media = providers.generate(provider, wish)?.context("it gave nothing")?;
                let (glimpsed, _) = self.challenger.glimpse(wish.lane, &media)?.map_err(anyhow::Error::msg)?;
                anyhow::Ok(self.shelve(self.spool.put(media.as_slice())?, wish.prompt.clone(), glimpsed.size))
            };
            let item =
                make().inspect_err(|error| warn!("{} has generated nothing: {error:#}", provider.model)).ok()??;
            Some((wish.lane, Shelved { model: Some(provider.model.clone()), ..item }))
        })?;
        let (items, (videos, images)) =
            (made.len() as u32, made.into_iter().partition::<Vec<_>, _>(|(lane, _)| *lane == Lane::Video));
        for (lane, made) in [(Lane::Image, images), (Lane::Video, videos)] {
            self.write(lane, time, &format!("own-{round}"), made.into_iter().map(|(_, item)| item).collect())?;
        }
        Ok(Fact::Made { round, items })
    }

    /// A file that cannot be removed only takes room.
    fn sweep(&self, keep: &[Digest]) {
        let keep = BTreeSet::from_iter(keep.iter().map(|digest| self.spool.path(digest)));
        for file in fs::read_dir(self.spool.dir()).into_iter().flatten().flatten() {
            let is_old =
                file.metadata().and_then(|file| file.modified()).is_ok_and(|at| at + SPOOL_GRACE < SystemTime::now());
            _ = (is_old && !keep.contains(&file.path())).then(|| fs::remove_file(file.path()));
        }
    }
}
