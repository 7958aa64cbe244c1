//! The constants of REAX. The preset says what each one means.

use serde::{Deserialize, Serialize};

use super::{Closure, engines, inference};
use crate::{Arithmetic, Blocks, Digest, Reference, Schedule, Seconds, Time, Unfit, rulebook::require};

macro_rules! tables {
    ($($name:ident { $($field:ident: $kind:ty),+ $(,)? })+) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $(pub $field: $kind),+
        }
    )+};
}

pub(super) use tables;

tables! {
    Rules {
        entries: Entries,
        limits: Limits,
        copies: Copies,
        draw: Drawing,
        score: Scoring,
        run: Running,
        stages: Stages,
        slots: Slots,
        playoff: PlayoffRules,
        reveal: Revealing,
        awards: Awards,
        keep_alive: KeepAlive,
        engines: engines::Rules,
        inference: inference::Rules,
        emission: Emission,
        reference: Reference,
        schedule: Schedule,
    }
    Entries {
        open_per_coldkey: usize,
        new_per_coldkey: usize,
        new_seconds: Seconds,
        immunity_blocks: Blocks,
        urgent_blocks: Blocks,
        look_every: Blocks,
        carry_seconds: Seconds,
        failures: usize,
        failures_among: usize,
        denials: u32,
    }
    Limits { files: usize, parameters: u64, weights_gib: u64, download_gib: u64 }
    Copies {
        cosine: f64,
        distance: f64,
        twin_bits: f64,
        alike_bits: f64,
        alike_ranks: f64,
        margin: f64,
        margin_errors: f64,
    }
    Drawing {
        same_skill: usize,
        new_domain: usize,
        public: usize,
        least_of_a_type: usize,
        uses: u8,
        challengers: usize,
        models_ahead: usize,
        seconds_a_model: Seconds,
        warn_at_draws: u32,
    }
    Scoring {
        new_domain_weight: f64,
        gold_weight: f64,
        centre: f64,
        spread: f64,
        temperature: f64,
        resamples: usize,
        gap_points: f64,
        gap_errors: f64,
    }
    Running { precision: Arithmetic, context_tokens: usize, seconds: Seconds }
    Stages {
        margin: f64,
        pass_z: f64,
        close_z: f64,
        close_margin: f64,
        confirm_after_seconds: Seconds,
        confirm_z: f64,
        confirm_own_z: f64,
        extra_z: f64,
    }
    Slots { weekdays: Vec<Weekday>, time_seconds: Seconds, cutoff_seconds: Seconds, due_seconds: Seconds, last_seconds: Seconds }
    PlayoffRules { rounds: usize, margin: f64, margin_errors: f64, share_within: f64, retries: u32 }
    Revealing { seconds: Seconds, ban_slots: usize }
    Awards { key: Digest, source: String, read_every: Blocks }
    KeepAlive {
        per_coldkey: usize,
        checked_seconds: Seconds,
        unseen_seconds: Seconds,
        unverified_seconds: Seconds,
        unverified_every_seconds: Seconds,
        unverified_entries: usize,
        strike_seconds: Seconds,
        waiting_seconds: Seconds,
        unapproved_seconds: Seconds,
    }
    Emission { inference: f64, burns_from: Time, places: Vec<f64>, generalist: GeneralistPay, engine: EnginePay }
    GeneralistPay { share: f64, paused: bool, keep_alive_part: f64, provisional_part: f64, keep_share_seconds: Seconds }
    EnginePay { share: f64, paused: bool, keep_alive_part: f64, floor: f64, decay_seconds: Seconds, place_seconds: Seconds }
}

/// In their order from the first day of 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Weekday {
    Thursday,
    Friday,
    Saturday,
    Sunday,
    Monday,
    Tuesday,
    Wednesday,
}

pub(super) const DAY: u64 = 86_400;

impl Entries {
    /// Of a coldkey that has so many open entries in a track, and has made so many lately.
    pub(super) fn refusal(&self, open: usize, recent: usize) -> Option<Closure> {
        let too_new = (recent >= self.new_per_coldkey).then_some(Closure::TooManyNew);
        (open >= self.open_per_coldkey).then_some(Closure::TooManyOpen).or(too_new)
    }
}

impl Limits {
    /// For a model that has met the limits once.
    pub const NONE: Self =
        Self { files: usize::MAX, parameters: u64::MAX, weights_gib: 1 << 20, download_gib: 1 << 20 };
}

impl Rules {
    pub(super) fn validate(&self) -> Result<(), Unfit> {
        let Self { entries, copies, draw, score, stages, playoff, emission, .. } = self;
        let Emission { inference, places, generalist, engine, .. } = emission;
        self.schedule.validate()?;
        self.engines.validate()?;
        self.inference.validate()?;
        let counts = [
            ("entries.open_per_coldkey", entries.open_per_coldkey),
            ("entries.new_per_coldkey", entries.new_per_coldkey),
            ("entries.look_every", entries.look_every.0 as usize),
            ("entries.failures", entries.failures),
            ("entries.denials", entries.denials as usize),
            ("draw.same_skill", draw.same_skill),
            ("draw.uses", draw.uses.into()),
            ("draw.challengers", draw.challengers),
            ("draw.models_ahead", draw.models_ahead),
            ("run.context_tokens", self.run.context_tokens),
            ("run.seconds", self.run.seconds.0 as usize),
            ("slots.last_seconds", self.slots.last_seconds.0 as usize),
            ("playoff.rounds", playoff.rounds),
            ("awards.read_every", self.awards.read_every.0 as usize),
            ("emission.engine.decay_seconds", engine.decay_seconds.0 as usize),
        ];
        for (key, count) in counts {
            require!(count > 0, "`{key}` must be at least 1");
        }
        let parts = [
            ("copies.cosine", copies.cosine),
            ("copies.alike_ranks", copies.alike_ranks),
            ("score.new_domain_weight", score.new_domain_weight),
            ("emission.generalist.share", generalist.share),
            ("emission.generalist.keep_alive_part", generalist.keep_alive_part),
            ("emission.generalist.provisional_part", generalist.provisional_part),
            ("emission.engine.share", engine.share),
            ("emission.engine.keep_alive_part", engine.keep_alive_part),
            ("emission.engine.floor", engine.floor),
        ];
        for (key, part) in parts.into_iter().chain(places.iter().map(|part| ("emission.places", *part))) {
            require!((0.0..=1.0).contains(&part), "`{key}` must lie between 0 and 1");
        }
        let amounts = [
            ("copies", vec![copies.distance, copies.twin_bits, copies.alike_bits, copies.margin, copies.margin_errors]),
            ("score", vec![score.gap_points, score.gap_errors, score.centre.abs()]),
            ("stages", vec![stages.margin, stages.pass_z, stages.close_z, stages.close_margin]),
            ("stages", vec![stages.confirm_z, stages.confirm_own_z, stages.extra_z]),
            ("playoff", vec![playoff.margin, playoff.margin_errors, playoff.share_within]),
        ];
        for (table, values) in amounts {
            require!(
                values.iter().all(|value| (0.0..1e6).contains(value)),
                "no value under `{table}` may be negative or huge"
            );
        }
        require!(
            [score.gold_weight, score.spread, score.temperature].iter().all(|value| (1e-6..1e6).contains(value)),
            "`score.gold_weight`, `score.spread` and `score.temperature` must be above 0"
        );
        require!((2..=100_000).contains(&score.resamples), "`score.resamples` must lie between 2 and 100,000");
        require!(
            [draw.same_skill, draw.new_domain, draw.public, draw.least_of_a_type].iter().all(|count| *count <= 100_000),
            "a part of a draw has at most 100,000 items"
        );
        require!(
            entries.failures <= entries.failures_among,
            "`entries.failures` must not pass `entries.failures_among`"
        );
        require!(self.slots.time_seconds.0 < DAY, "`slots.time_seconds` counts from midnight, and is below {DAY}");
        require!(self.reveal.ban_slots <= 1000, "`reveal.ban_slots` is at most 1,000");
        require!((0.05..=0.80).contains(inference), "`emission.inference` must lie between 0.05 and 0.80");
        require!(
            !places.is_empty() && places.iter().sum::<f64>() <= 1.0 + 1e-9,
            "`emission.places` must sum to 1 or less"
        );
        require!(generalist.share + engine.share <= 1.0, "the tracks' shares must sum to 1 or less");
        require!(
            generalist.provisional_part <= generalist.keep_alive_part,
            "`emission.generalist.provisional_part` must not pass `keep_alive_part`"
        );
        Ok(())
    }
}
