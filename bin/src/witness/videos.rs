//! Generated videos, whose facts are known. What is seen, written and heard changes independently.

use std::{
    f32::consts::TAU,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use image::{Rgb, RgbImage};
use rayon::prelude::*;
use regnal_config::{Catalogue, Listing};
use regnal_engine::{
    ffmpeg::{self, Call},
    package::file_hash,
    video::{SAMPLE_RATE, sheets},
};
use regnal_events::witness::evaluation::{
    claims::{Claim, Modality},
    clips::FPS,
    labels::{Label, Salience},
};
use serde_json::json;

use crate::output::{Output, Verdict};

const SIZE: [u32; 2] = [112, 56];
const FILE: &str = "video.mp4";
/// No two facts of a modality share half of their words, so the offline judge tells them apart.
const SIGHTS: [[&str; 2]; 4] =
    [["red ball", "rolls"], ["green box", "slides"], ["blue ring", "drifts"], ["yellow cross", "glides"]];
const COLOURS: [[u8; 3]; 4] = [[230, 40, 40], [40, 200, 60], [60, 90, 240], [235, 220, 50]];
const SOUNDS: [[&str; 2]; 4] =
    [["low hum", "drones"], ["high whistle", "shrills"], ["static", "hisses"], ["beeps", "repeat"]];
const SIGNS: [[&str; 2]; 4] = [["OPEN", "appears"], ["EXIT", "appears"], ["SALE", "appears"], ["STOP", "appears"]];

/// Generate videos whose facts are known, with their catalogue and an evaluator's file for them
#[derive(clap::Args)]
#[command(after_help = "Example: regnal witness videos videos --count 100")]
pub struct Videos {
    /// A new or empty folder
    dir: PathBuf,
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    count: u32,
    /// Of each
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(11..=600))]
    seconds: u32,
    /// [default: a random one, since whoever knows it knows every video]
    #[arg(long)]
    seed: Option<u64>,
}

/// Which of its kinds a modality shows in each frame.
fn scenes(rng: &mut Rng, frames: u32) -> Vec<usize> {
    let (mut scenes, mut kind) = (Vec::new(), rng.usize(..4));
    while scenes.len() < frames as usize {
        kind = (kind + rng.usize(1..4)) % 4;
        scenes.extend(std::iter::repeat_n(kind, rng.u32(3 * FPS..8 * FPS) as usize));
    }
    scenes[..frames as usize].into()
}

fn picture(frame: u32, sight: usize, sign: usize, grey: u8) -> Vec<u8> {
    let mut picture =
        RgbImage::from_raw(SIZE[0], SIZE[1], vec![grey; (3 * SIZE[0] * SIZE[1]) as usize]).expect("it has that size");
    let centre = 16 + (frame as i32 * 3 % 160 - 80).abs();
    for (x, y) in (-14..=14).flat_map(|x: i32| (-14..=14).map(move |y: i32| (x, y))) {
        let is_inside = [
            x * x + y * y < 196,
            x.abs().max(y.abs()) < 12,
            (64..196).contains(&(x * x + y * y)),
            x.abs().min(y.abs()) < 5,
        ];
        if is_inside[sight] {
            picture.put_pixel((centre + x) as u32, (18 + y) as u32, Rgb(COLOURS[sight]));
        }
    }
    sheets::write(&mut picture, SIGNS[sign][0], [38, 24], 2);
    picture.into_raw()
}

fn sample(rng: &mut Rng, time: f32, sound: usize) -> f32 {
    let tone = |hertz: f32| 0.3 * (TAU * (time * hertz).fract()).sin();
    match sound {
        0 => tone(150.0),
        1 => tone(2400.0),
        2 => 0.3 * (rng.f32() - 0.5),
        _ => tone(880.0) * f32::from((time * 4.0).fract() < 0.6),
    }
}

fn video(dir: &Path, identifier: String, seconds: u32, mut rng: Rng) -> Result<Listing> {
    let ([sights, signs, sounds], grey) = ([(); 3].map(|()| scenes(&mut rng, seconds * FPS)), rng.u8(10..70));
    let (scratch, path) = (tempfile::tempdir()?, dir.join(&identifier).join(FILE));
    let [pictures, sound] = ["pictures", "sound"].map(|name| scratch.path().join(name));
    fs::write(
        &pictures,
        Vec::from_iter((0..sights.len()).map(|frame| picture(frame as u32, sights[frame], signs[frame], grey)))
            .concat(),
    )?;
    let samples = (0..seconds as usize * SAMPLE_RATE)
        .map(|at| sample(&mut rng, at as f32 / SAMPLE_RATE as f32, sounds[at * FPS as usize / SAMPLE_RATE]));
    fs::write(&sound, Vec::from_iter(samples.map(f32::to_le_bytes)).as_flattened())?;
    fs::create_dir_all(dir.join(&identifier))?;
    let call = Call::new("ffmpeg")?
        .with(&format!("-y -f rawvideo -pix_fmt rgb24 -s {}x{} -r {FPS} -i", SIZE[0], SIZE[1]))
        .file(&pictures)?;
    let call = call.with(&format!("-f f32le -ar {SAMPLE_RATE} -i")).file(&sound)?;
    call.with(
        "-pix_fmt yuv420p -c:v libx264 -preset veryfast -crf 18 -threads 1 -c:a aac -aac_coder fast -fflags +bitexact",
    )
    .file(&path)?
    .run()?;

    let mut facts = Vec::new();
    let modalities = [
        (Modality::Visual, sights, SIGHTS, Salience::Core),
        (Modality::Sound, sounds, SOUNDS, Salience::Core),
        (Modality::Text, signs, SIGNS, Salience::Detail),
    ];
    for (modality, scenes, words, salience) in modalities {
        let mut start = 0.0;
        for scene in scenes.chunk_by(|a, b| a == b) {
            let ([subject, description], end) =
                (words[scene[0]].map(String::from), start + scene.len() as f64 / f64::from(FPS));
            facts.push(Label {
                claim: Claim { id: format!("f{}", facts.len()), start, end, subject, description, modality },
                salience,
            });
            start = end;
        }
    }
    Ok(Listing {
        identifier,
        file: FILE.into(),
        size: path.metadata()?.len(),
        sha256: Some(file_hash(&path)?),
        facts: Some(facts),
    })
}

/// The evaluator's file comes last, so a folder that has it is whole.
pub fn write(dir: &Path, count: u32, seconds: u32, seed: u64) -> Result<PathBuf> {
    ffmpeg::version()?;
    let mut rng = Rng::with_seed(seed);
    let jobs = Vec::from_iter((0..count).map(|number| (format!("generated-{number:04}"), rng.fork())));
    let videos = jobs
        .into_par_iter()
        .map(|(identifier, rng)| video(dir, identifier, seconds, rng))
        .collect::<Result<Vec<_>>>()?;
    fs::write(
        dir.join("catalogue.json"),
        json!({"schema_version": Catalogue::SCHEMA, "source": "generated", "videos": videos}).to_string(),
    )?;
    fs::write(dir.join("evaluator.toml"), "catalogue = \"catalogue.json\"\nvideos = \".\"\nbackend = \"offline\"\n")?;
    Ok(dir.join("evaluator.toml"))
}

impl Videos {
    pub fn run(self, output: Output) -> Result<Verdict> {
        ensure!(
            fs::read_dir(&self.dir).map_or(true, |mut entries| entries.next().is_none()),
            "{} is not empty; choose another folder",
            self.dir.display()
        );
        let file = write(&self.dir, self.count, self.seconds, self.seed.unwrap_or_else(|| fastrand::u64(..)))?;
        output.record(&json!({"suite": file, "videos": self.count}))?;
        output.say(format_args!(
            "Wrote {} videos. Give {} as a suite, under the rule judge.model = \"offline\"",
            self.count,
            file.display()
        ))?;
        Ok(Verdict::Done)
    }
}
