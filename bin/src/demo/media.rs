//! The demo's datasets.

use std::{fs, path::PathBuf};

use anyhow::Result;
use fastrand::Rng;
use regnal_actors::generators::sketch::{self, Origin, Scene};

use super::voices;
use crate::output::Verdict;

const FRAMES: i32 = 4;

const DATASETS: [(&str, Origin); 7] = [
    ("camera", Origin::Camera),
    ("upsampler", Origin::Generator(6)),
    ("inpainter", Origin::Edit(6)),
    ("camera-holdout-a", Origin::Camera),
    ("inpainter-holdout-a", Origin::Edit(4)),
    ("gasstation-week-1", Origin::Generator(4)),
    ("gasstation-week-2", Origin::Generator(0)),
];

const VIDEOS: [(&str, Origin); 6] = [
    ("camcorder", Origin::Camera),
    ("animator", Origin::Generator(6)),
    ("face-swap", Origin::Edit(6)),
    ("game-engine", Origin::Renderer),
    ("camcorder-holdout-a", Origin::Camera),
    ("animator-holdout-a", Origin::Generator(4)),
];

/// Write the demo's datasets, as its training program needs them
#[derive(clap::Args)]
pub struct Media {
    out: PathBuf,
    #[arg(long, default_value_t = 200)]
    per_dataset: usize,
    /// In each dataset of video or audio
    #[arg(long, default_value_t = 0)]
    recordings: usize,
    /// Of each prompt
    #[arg(long, default_value_t = 0)]
    sketches: usize,
    /// The demo's own is 0
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Media {
    pub fn for_demo(out: PathBuf) -> Self {
        Self { out, per_dataset: 200, recordings: 40, sketches: 0, seed: 0 }
    }

    pub fn run(self) -> Result<Verdict> {
        let mut rng = Rng::with_seed(self.seed);
        for (name, origin) in DATASETS {
            let dir = self.out.join(name);
            fs::create_dir_all(&dir)?;
            for index in 0..self.per_dataset {
                Scene::random(&mut rng, origin).picture(&mut rng, 0).save(dir.join(format!("{index:05}.png")))?;
            }
        }
        for index in 0..self.recordings {
            for (name, origin) in VIDEOS {
                let (dir, scene) = (self.out.join(format!("{name}/{index:05}")), Scene::random(&mut rng, origin));
                fs::create_dir_all(&dir)?;
                (0..FRAMES).try_for_each(|time| scene.picture(&mut rng, time).save(dir.join(format!("{time}.png"))))?;
            }
            for (name, voice) in voices::DATASETS {
                fs::create_dir_all(self.out.join(name))?;
                fs::write(self.out.join(format!("{name}/{index:05}.wav")), voice.sing(&mut rng))?;
            }
        }
        for (prompt, index) in sketch::prompts().flat_map(|prompt| std::iter::repeat_n(prompt, self.sketches)).zip(0..)
        {
            let (dir, origin) =
                (self.out.join("sketches").join(&prompt), [Origin::Camera, Origin::Generator(6)][index % 2]);
            fs::create_dir_all(&dir)?;
            Scene::random(&mut rng, origin)
                .coloured(&prompt, false)
                .picture(&mut rng, 0)
                .save(dir.join(format!("{index:05}.png")))?;
        }
        fs::create_dir_all(&self.out)?;
        fs::write(self.out.join("prompts.txt"), String::from_iter(sketch::prompts().map(|prompt| prompt + "\n")))?;
        Ok(Verdict::Done)
    }
}
