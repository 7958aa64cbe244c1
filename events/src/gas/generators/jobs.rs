//! The work that the generators ask of the node.

use super::{Generators, Job, Rules, Stage};
use crate::{
    Block, Digest, Hotkey,
    chain::Chain,
    gas::{Chore, Gas},
    jobs::{self, Owed},
};

const MAX_BATCH: usize = 64;

impl Generators {
    pub(in crate::gas) fn owed(
        &self,
        rules: &Rules,
        chain: &Chain,
        is_eligible: impl Fn(&Hotkey) -> bool,
    ) -> Vec<Owed<Gas>> {
        let owe = |key: String, job| {
            Owed::new(format!("generators/{key}"), Block(0), jobs::Job::Freeze(Chore::Generators(job)))
        };
        let Some(terms) = &self.terms else { return Vec::new() };
        let (mut owed, rounds) = (Vec::new(), &rules.rounds);
        let unsent =
            Vec::from_iter(self.tasks().filter(|task| task.stage == Stage::Drawn).map(|task| task.challenge.clone()));
        for challenges in unsent.chunk_by(|a, b| a.id.round == b.id.round) {
            let round = challenges.first().map_or(0, |challenge| challenge.id.round);
            owed.push(owe(format!("send/{round}"), Job::Send { round, challenges: challenges.into() }));
        }
        let received = self.tasks().filter_map(|task| match &task.stage {
            Stage::Received(media) => Some((task.challenge.id, task.challenge.prompt, media.glimpses)),
            _ => None,
        });
        if let items @ [_, ..] = Vec::from_iter(received.take(MAX_BATCH)).as_slice() {
            let (batch, embeddings) = (self.batches, self.embeddings.iter().copied().collect());
            owed.push(owe(
                format!("align/{batch}"),
                Job::Align { batch, items: items.into(), embeddings, rules: rules.checks.clone() },
            ));
        }
        if let Some((time, items)) = &self.filing {
            let shard = self.shards;
            owed.push(owe(format!("file/{shard}"), Job::File { shard, time: *time, items: items.to_vec() }));
        }
        let (round, prompts_used) = (self.round, self.prompts_used);
        if let Some((_, time)) = self.round_at.filter(|_| self.owes_media) {
            let (items, prompts_used) = (terms.own_media, prompts_used.saturating_sub(terms.own_media.into()));
            owed.push(owe(
                format!("make/{round}"),
                Job::Make { round, time, items, prompts_used, rules: rounds.clone() },
            ));
        }
        if chain.is_caught_up() {
            let (round, hotkeys) =
                (round.saturating_add(1), chain.uids().keys().copied().filter(is_eligible).collect());
            let draw = Job::Draw {
                round,
                time: chain.time(),
                hotkeys,
                prompts_used,
                keep: self.spooled(),
                rules: rounds.clone(),
            };
            let from = self.round_at.map_or(Block(0), |(block, _)| block + rounds.every);
            owed.push(Owed { from, is_vigil: true, ..owe(format!("draw/{round}"), draw) });
        }
        owed
    }

    /// The files that tasks and later shards will need.
    fn spooled(&self) -> Vec<Digest> {
        let mut files = Vec::from_iter(self.embeddings.iter().copied());
        for task in self.tasks() {
            files.push(task.challenge.prompt);
            if let Stage::Received(media) = &task.stage {
                files.extend([media.digest, media.glimpses]);
            }
        }
        let items = self.unfiled.iter().chain(self.filing.iter().flat_map(|(_, items)| items.iter()));
        files.extend(items.flat_map(|item| [item.challenge.prompt, item.media.digest]));
        files
    }
}
