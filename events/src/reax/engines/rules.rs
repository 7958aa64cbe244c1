//! The constants of the engine track. The preset says what each one means.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Digest, Seconds, Unfit,
    reax::rules::{DAY, Weekday, tables},
    rulebook::require,
};

tables! {
    Rules {
        weekdays: Vec<Weekday>,
        time_seconds: Seconds,
        title: TitleRules,
        images: ImageRules,
        session: SessionRules,
        keep_alive: Patience,
        models: Vec<Model>,
    }
    TitleRules {
        least_margin: f64,
        noises: f64,
        sessions: usize,
        attempts: u32,
        invalid_sessions: u32,
        again_seconds: Seconds,
        parent_runs: usize,
        parent_seconds: Seconds,
        pause_seconds: Seconds,
    }
    ImageRules {
        registries: Vec<String>,
        compressed_gb: f64,
        unpacked_gb: f64,
        data_mib: u64,
        stock_layers: Vec<Digest>,
        reused_bytes: u64,
    }
    SessionRules {
        start_seconds: Seconds,
        first_answer_seconds: Seconds,
        answer_seconds: Seconds,
        drain_ms: u64,
        warm_up: usize,
        runs: usize,
        cache_probes: usize,
        repeats: usize,
        latencies: usize,
        latency_ratio: f64,
        reference_slack: f64,
        least_floor: f64,
    }
    Patience { waiting_seconds: Seconds, pending_seconds: Seconds, before_immunity_seconds: Seconds }
    Model {
        name: String,
        id: String,
        has_images: bool,
        weight: f64,
        temperature: f64,
        noise: f64,
        concurrency: usize,
        items: usize,
        mean_distance: f64,
        item_distance: f64,
        agreement: f64,
        repeat_distance: f64,
        memory_mib: u64,
        seconds: Seconds,
    }
}

impl Rules {
    pub fn model(&self, name: &str) -> Option<&Model> {
        self.models.iter().find(|model| model.name == name)
    }

    /// Of a score, whichever models are declared.
    pub fn noise(&self) -> f64 {
        self.models.iter().map(|model| model.weight * model.noise).map(|noise| noise * noise).sum::<f64>().sqrt()
    }

    pub fn margin(&self) -> f64 {
        self.title.least_margin.max(self.title.noises * self.noise())
    }

    /// The least ratio that a declared model may have.
    pub fn floor(&self, model: &Model) -> f64 {
        1.0 - self.session.least_floor.max(self.title.noises * model.noise)
    }

    pub(in crate::reax) fn validate(&self) -> Result<(), Unfit> {
        let Self { title, images, session, models, .. } = self;
        require!(self.time_seconds.0 < DAY, "`engines.time_seconds` counts from midnight, and is below {DAY}");
        let counts = [title.sessions, title.attempts as usize, title.invalid_sessions as usize];
        let items = [session.warm_up, session.runs, session.cache_probes, session.repeats, session.latencies];
        require!(
            counts.iter().chain(&items).all(|count| (1..=100_000).contains(count)),
            "each count under `engines.title` and `engines.session` must lie between 1 and 100,000"
        );
        let is_amount = |value: &f64| (0.0..1e6).contains(value);
        let is_span = |span: &Seconds| (1..=1000 * DAY).contains(&span.0);
        let amounts = [title.least_margin, title.noises, images.compressed_gb, images.unpacked_gb];
        require!(
            amounts.iter().chain(&[session.latency_ratio, session.reference_slack, session.least_floor]).all(is_amount),
            "no value under `engines` may be negative or huge"
        );
        require!(
            [
                title.again_seconds,
                title.parent_seconds,
                session.start_seconds,
                session.first_answer_seconds,
                session.answer_seconds
            ]
            .iter()
            .all(is_span),
            "each span under `engines.title` and `engines.session` must lie between 1 second and 1,000 days"
        );
        let mut names = BTreeSet::from(["all", ""]);
        for model @ Model { name, .. } in models {
            require!(
                names.insert(name) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')),
                "each of `engines.models` needs a name of its own, of a to z, digits and hyphens; {name:?} is not one"
            );
            let amounts = [model.weight, model.noise, model.mean_distance, model.item_distance, model.agreement];
            require!(
                amounts.iter().chain(&[model.repeat_distance, model.temperature]).all(is_amount)
                    && model.temperature > 0.0
                    && (1..=1024).contains(&model.concurrency)
                    && (1..=100_000).contains(&model.items)
                    && is_span(&model.seconds),
                "the model {name} needs a temperature, a concurrency, items and seconds, and no negative or huge value"
            );
        }
        require!(
            (models.iter().map(|model| model.weight).sum::<f64>() - 1.0).abs() < 1e-9,
            "the weights of `engines.models` must sum to 1"
        );
        Ok(())
    }
}
