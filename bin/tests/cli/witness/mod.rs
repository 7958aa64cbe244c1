mod at_home;
mod demo;
mod judge;
mod network;
mod transport;

use std::fs;

use crate::common::{Desk, files};

/// What the demo's models were trained for, with three videos in a window.
pub const SMALL: &str =
    "clips = { videos = 3, per_video = 1, least_seconds = 10, most_seconds = 10, width = 112, height = 56 }
run = { precision = 'fp32', least_pixels = 784, new_tokens = 64 }
score = { futility_after = 1, futility_odds = 2 }
reference = { device = 'cpu', memory_gib = 0 }
";

/// Puts each of the demo's models in a folder of its own.
pub fn furnish(desk: &Desk) {
    let all = files(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("demo/video"));
    let names = ["glimpse", "watcher", "listener", "hasty", "keen"];
    for (name, file) in names.iter().flat_map(|name| all.iter().map(move |file| (name, file))) {
        if file.file_stem().is_some_and(|stem| stem == *name || !names.iter().any(|other| stem == *other)) {
            desk.write(format!("{name}/{}", file.file_name().unwrap().display()), fs::read(file).unwrap());
        }
    }
}

pub fn with_videos() -> Desk {
    let desk = Desk::new();
    furnish(&desk);
    desk.run("witness videos videos --count 5 --seconds 14 --seed 7").exits(0);
    desk
}

/// Alice and Bob are the pair of window 1, which closes at block 1440.
pub fn scenario(desk: &Desk, settings: &str) {
    let submit = |miner, package| format!("[[submit]]\nblock = 10\nminer = '{miner}'\npackage = '{package}'\n");
    let submissions = submit("alice", "glimpse") + &submit("bob", "listener");
    desk.write("s.toml", format!("rules = 'witness'\nsuite = 'videos/evaluator.toml'\n{settings}{SMALL}{submissions}"));
}
