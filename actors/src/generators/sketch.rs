//! Small scenes, with the grain of a camera or the traces of a generator, for demos and private networks.
//!
//! A camera's noise is independent from pixel to pixel. A generator's is upsampled, so it is
//! smoother and has a faint grid. The arithmetic is in integers, so every platform draws the same.

use std::{fs, io::Cursor};

use anyhow::Result;
use fastrand::Rng;
use image::{ImageFormat, Rgb, RgbImage};
use regnal_config::Conduct;
use regnal_engine::ffmpeg::Call;
use regnal_events::{Seconds, Time, gas::Lane};

use super::{Certificate, Wish};

const SIDE: i32 = 32;
const PATCH: i32 = 16;
const VIDEO_FRAMES: i32 = 10;
const LONG_AGO: Seconds = Seconds(24 * 3600);
/// In the order of their red, green and blue bits.
const COLOURS: [&str; 8] = ["black", "blue", "green", "cyan", "red", "magenta", "yellow", "white"];

#[derive(Clone, Copy)]
pub enum Origin {
    Camera,
    /// How strong its grid is, at most.
    Generator(i32),
    /// A camera's picture, with a patch from such a generator.
    Edit(i32),
    /// Without any noise.
    Renderer,
}

pub struct Scene {
    sky: [i32; 3],
    ground: [i32; 3],
    /// Each with its colour, its centre and its radius.
    discs: [([i32; 3], i32, i32, i32); 2],
    grid: i32,
    /// The corner and the side of the part that is generated.
    generated: ([i32; 2], i32),
    grain: i32,
}

/// All that a sketch can be asked for.
pub fn prompts() -> impl Iterator<Item = String> {
    COLOURS.iter().flat_map(|sky| COLOURS.map(|ground| format!("a {sky} sky over {ground} ground")))
}

impl Scene {
    pub fn random(rng: &mut Rng, origin: Origin) -> Self {
        let mut colour = || [(); 3].map(|()| rng.i32(40..216));
        let (sky, ground, discs) = (colour(), colour(), [colour(), colour()]);
        let discs = discs.map(|colour| (colour, rng.i32(0..SIDE), rng.i32(0..SIDE), rng.i32(4..10)));
        let (grid, corner, side) = match origin {
            Origin::Camera | Origin::Renderer => (0, [0, 0], 0),
            Origin::Generator(grid) => (rng.i32(0..=grid), [0, 0], SIDE),
            Origin::Edit(grid) => (rng.i32(0..=grid), [(); 2].map(|()| rng.i32(0..=SIDE - PATCH)), PATCH),
        };
        let grain = if matches!(origin, Origin::Renderer) { 0 } else { rng.i32(4..=20) };
        Self { sky, ground, discs, grid, generated: (corner, side), grain }
    }

    /// With the first two colours that a prompt names as its sky and its ground, or with their opposites.
    pub fn coloured(mut self, prompt: &str, is_opposite: bool) -> Self {
        let named = prompt.split_whitespace().filter_map(|word| COLOURS.iter().position(|colour| *colour == word));
        for (part, bits) in [&mut self.sky, &mut self.ground].into_iter().zip(named) {
            *part = [4, 2, 1].map(|bit| if (bits & bit != 0) != is_opposite { 200 } else { 56 });
        }
        self
    }

    /// The discs move to the right as time passes.
    pub fn picture(&self, rng: &mut Rng, time: i32) -> RgbImage {
        let &Self { sky, ground, discs, grid, generated: (corner, side), grain } = self;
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

    fn file(&self, rng: &mut Rng, lane: Lane) -> Result<Vec<u8>> {
        if lane != Lane::Video {
            let mut png = Cursor::new(Vec::new());
            self.picture(rng, 0).write_to(&mut png, ImageFormat::Png)?;
            return Ok(png.into_inner());
        }
        let dir = tempfile::tempdir()?;
        let (raw, video) = (dir.path().join("frames"), dir.path().join("video.mp4"));
        fs::write(&raw, Vec::from_iter((0..VIDEO_FRAMES).flat_map(|time| self.picture(rng, time).into_raw())))?;
        let call = Call::new("ffmpeg")?.with(&format!("-f rawvideo -pix_fmt rgb24 -s {SIDE}x{SIDE} -i")).file(&raw)?;
        call.with("-c:v libx264rgb -qp 0").file(&video)?.run()?;
        Ok(fs::read(video)?)
    }
}

/// What a miner of some conduct delivers, if anything.
pub fn answer(
    wish: &Wish,
    conduct: Conduct,
    certificate: &Certificate,
    model: &str,
    seed: u64,
    now: Time,
) -> Result<Option<Vec<u8>>> {
    let rng = &mut Rng::with_seed(if conduct == Conduct::Duplicating { 0 } else { seed });
    let scene = Scene::random(rng, if conduct == Conduct::Subtle { Origin::Camera } else { Origin::Generator(6) });
    let prompt = if conduct == Conduct::Duplicating { "white over black" } else { &wish.prompt };
    let media = scene.coloured(prompt, conduct == Conduct::OffPrompt).file(rng, wish.lane)?;
    match conduct {
        Conduct::Silent => Ok(None),
        Conduct::Unsigned => Ok(Some(media)),
        Conduct::Stale => certificate.sign(&media, model, now - LONG_AGO).map(Some),
        _ => certificate.sign(&media, model, now).map(Some),
    }
}
