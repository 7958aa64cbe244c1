//! The demo's images and videos: small scenes, with the grain of a camera or the traces of a generator.
//!
//! A camera's noise is independent from pixel to pixel. A generator's is upsampled, so it is
//! smoother and has a faint grid. The arithmetic is in integers, so every platform draws the same.

use std::{fs, path::PathBuf};

use anyhow::Result;
use fastrand::Rng;
use image::{Rgb, RgbImage};

use super::voices;
use crate::output::Verdict;

const SIDE: i32 = 32;
const PATCH: i32 = 16;
const FRAMES: i32 = 4;

#[derive(Clone, Copy)]
enum Origin {
    Camera,
    /// How strong its grid is, at most.
    Generator(i32),
    /// A camera's picture, with a patch from such a generator.
    Edit(i32),
    /// Without any noise.
    Renderer,
}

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
    /// The demo's own is 0
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Media {
    pub fn for_demo(out: PathBuf) -> Self {
        Self { out, per_dataset: 200, recordings: 40, seed: 0 }
    }

    pub fn run(self) -> Result<Verdict> {
        let mut rng = Rng::with_seed(self.seed);
        for (name, origin) in DATASETS {
            let dir = self.out.join(name);
            fs::create_dir_all(&dir)?;
            for index in 0..self.per_dataset {
                scene(&mut rng, origin)(&mut rng, 0).save(dir.join(format!("{index:05}.png")))?;
            }
        }
        for index in 0..self.recordings {
            for (name, origin) in VIDEOS {
                let (dir, frame) = (self.out.join(format!("{name}/{index:05}")), scene(&mut rng, origin));
                fs::create_dir_all(&dir)?;
                (0..FRAMES).try_for_each(|time| frame(&mut rng, time).save(dir.join(format!("{time}.png"))))?;
            }
            for (name, voice) in voices::DATASETS {
                fs::create_dir_all(self.out.join(name))?;
                fs::write(self.out.join(format!("{name}/{index:05}.wav")), voice.sing(&mut rng))?;
            }
        }
        Ok(Verdict::Done)
    }
}

/// Gives its picture at each time. The discs move to the right.
fn scene(rng: &mut Rng, origin: Origin) -> impl Fn(&mut Rng, i32) -> RgbImage + use<> {
    let mut colour = || [(); 3].map(|()| rng.i32(40..216));
    let (sky, ground, discs) = (colour(), colour(), [colour(), colour()]);
    let discs = discs.map(|colour| (colour, rng.i32(0..SIDE), rng.i32(0..SIDE), rng.i32(4..10)));
    let (grid, corner, side) = match origin {
        Origin::Camera | Origin::Renderer => (0, [0, 0], 0),
        Origin::Generator(grid) => (rng.i32(0..=grid), [0, 0], SIDE),
        Origin::Edit(grid) => (rng.i32(0..=grid), [(); 2].map(|()| rng.i32(0..=SIDE - PATCH)), PATCH),
    };
    let grain = if matches!(origin, Origin::Renderer) { 0 } else { rng.i32(4..=20) };
    move |rng, time| {
        let coarse: Vec<i32> = (0..SIDE * SIDE / 4).map(|_| rng.i32(-grain..=grain)).collect();

        RgbImage::from_fn(SIDE as u32, SIDE as u32, |x, y| {
            let (x, y) = (x as i32, y as i32);
            let disc =
                discs.iter().find(|(_, cx, cy, radius)| (x - cx - time).pow(2) + (y - cy).pow(2) < radius * radius);
            let scene =
                disc.map_or([0, 1, 2].map(|c| (sky[c] * (SIDE - y) + ground[c] * y) / SIDE), |(colour, ..)| *colour);
            let fine = rng.i32(-grain..=grain);
            let is_generated = (0..side).contains(&(x - corner[0])) && (0..side).contains(&(y - corner[1]));
            let noise = if is_generated {
                (3 * coarse[(y / 2 * SIDE / 2 + x / 2) as usize] + fine) / 4 + grid * (1 - 2 * ((x + y) % 2))
            } else {
                fine
            };
            Rgb(scene.map(|value| (value + noise).clamp(0, 255) as u8))
        })
    }
}
