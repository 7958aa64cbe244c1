//! REAX.

mod at_home;
mod demo;
mod engines;
mod hub;
mod inference;

use std::fs;

use regnal_actors::chain::dev_hotkey;
use serde_json::json;

use crate::common::Desk;

pub const BASE: &str = "stock/base@00000000000000000000000000000000000000aa";
/// Draws of 220 items, which an unoptimised build gets through quickly.
pub const SMALL_DRAWS: &str = "draw.same_skill = 150\ndraw.new_domain = 60\ndraw.public = 10\nrun.precision = 'fp32'\n";

/// With a pool, and each of the demo's models as a folder.
pub fn furnish(desk: &Desk) {
    for name in ["base", "glance", "steady", "north", "south"] {
        for (from, to) in [
            ("config.json", "config.json"),
            ("tokenizer.json", "tokenizer.json"),
            (&format!("{name}.safetensors"), "model.safetensors"),
        ] {
            desk.write(format!("{name}/{to}"), fs::read(desk.path("language").join(from)).unwrap());
        }
        desk.write(format!("{name}/LICENSE"), "MIT");
    }
    desk.run("reax items items.jsonl --each 150 --seed 3").exits(0);
}

/// With items enough for the preset's own draws.
pub fn furnish_fully(desk: &Desk) {
    furnish(desk);
    fs::remove_file(desk.path("items.jsonl")).unwrap();
    desk.run("reax items items.jsonl --each 600 --seed 4").exits(0);
}

pub fn declare(desk: &Desk, model: &str, miner: &str) {
    let manifest = json!({"schema": "reax-specialist/1", "category": "generalist", "hotkey": dev_hotkey(miner), "base_model": BASE, "licence": "MIT"});
    desk.write(format!("{model}/reax-specialist.json"), manifest.to_string());
}
