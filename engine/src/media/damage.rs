//! What the internet does to media, for the robustness pass. Each result is a file like any other sample.

use std::{f64::consts::TAU, fs};

use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, Encoder, SamplingFactor};
use regnal_cpu::Resampler;
use regnal_events::{Digest, gas::Lane};
use regnal_models::require;

use super::{FRAMES, Here, Image, decode, frames, on_disk, reel, sound, wav};
use crate::{Fault, Result, ffmpeg::Call, host};

/// No side is halved to below this.
const LEAST_SIDE: usize = 256;
/// WebP's limit.
const LARGEST_SIDE: usize = 16_383;
/// Enough for a model that takes the most frames, at one a second.
const VIDEO_SECONDS: usize = FRAMES;
const TELEPHONE_RATE: usize = 8000;
const GAIN_DB: f64 = -6.0;
const NOISE_DB: f64 = -30.0;

pub fn of(lane: Lane, sample: &[u8]) -> Result<Vec<u8>> {
    match lane {
        Lane::Image => shared(read(sample)?),
        Lane::Video if frames::is_reel(sample) => {
            let mut damaged = Vec::new();
            frames::unreel(sample, FRAMES, |_, frame| {
                jpeg(&halved(&frame).unwrap_or(frame), 88).map(|frame| damaged.push(frame))
            })?;
            Ok(reel(damaged))
        }
        Lane::Video => transcoded(sample),
        Lane::Audio => Ok(wav(&telephoned(&sound::heard(sample, &Here)?, &Digest::of(sample)), sound::RATE as u32)),
    }
}

fn read(bytes: &[u8]) -> Result<Image> {
    decode(bytes).map_err(Fault::Broken)
}

fn halved(image: &Image) -> Option<Image> {
    let size = image.size.map(|side| ((side as f64 / 2.0).round_ties_even() as usize).max(LEAST_SIDE));
    (size[0] < image.size[0] && size[1] < image.size[1]).then(|| image.averaged(size))
}

fn jpeg(image: &Image, quality: u8) -> Result<Vec<u8>> {
    let [rows, columns] = image.size;
    require!(rows.max(columns) <= LARGEST_SIDE, "a side is longer than {LARGEST_SIDE} pixels");
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, quality);
    encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    encoder
        .encode(&image.pixels, columns as u16, rows as u16, ColorType::Rgb)
        .map_err(|error| Fault::Broken(error.to_string()))?;
    Ok(bytes)
}

/// Made a thumbnail and enlarged again, then uploaded to three platforms in turn.
fn shared(image: Image) -> Result<Vec<u8>> {
    let image = halved(&image).map(|half| half.stretched(image.size)).unwrap_or(image);
    let Image { size: [rows, columns], pixels } = read(&jpeg(&image, 55)?)?;
    let webp = webp::Encoder::from_rgb(&pixels, columns as u32, rows as u32).encode_simple(false, 75.0);
    jpeg(&read(&webp.map_err(|error| Fault::Broken(format!("WebP cannot hold it: {error:?}")))?)?, 80)
}

/// It keeps its frames and their times, so that it can serve every model's choice of frames.
fn transcoded(sample: &[u8]) -> Result<Vec<u8>> {
    let (file, out) = (on_disk(sample)?, on_disk(&[])?);
    let side = |name| format!("'if(gt(min(iw,ih),{LEAST_SIDE}),max({LEAST_SIDE},round({name}/2)),{name})'");
    let filters = format!(
        "format=rgb24,scale={}:{}:flags=area,format=rgb24,crop='iw-mod(iw,2)':'ih-mod(ih,2)':0:0",
        side("iw"),
        side("ih")
    );
    Call::new("ffmpeg")?
        .with("-y -threads 1 -filter_threads 1")
        .input(file.path())?
        .with(&format!("-map 0:V:0 -t {VIDEO_SECONDS} -vf {filters} -fps_mode passthrough -c:v libx264 -crf 23 -pix_fmt yuv420p -threads 1"))
        .with("-colorspace smpte170m -color_range tv -fflags +bitexact -flags:v +bitexact -map_metadata -1 -map_chapters -1 -f mp4")
        .file(out.path())?
        .run()?;
    fs::read(out.path()).map_err(|error| host(out.path(), error))
}

fn telephoned(heard: &[f32], seed: &Digest) -> Vec<f32> {
    let resampled = |sound: &[f32], from, to| {
        let resampler = Resampler::new(from, to);
        resampler.part(sound, 0..resampler.length(sound.len()))
    };
    let amplitude = |decibels: f64| 10_f64.powf(decibels / 20.0);
    let narrow = resampled(&resampled(heard, sound::RATE, TELEPHONE_RATE), TELEPHONE_RATE, sound::RATE);
    let quiet = Vec::from_iter(narrow.iter().map(|value| f64::from(*value) * amplitude(GAIN_DB)));
    let deviation =
        (quiet.iter().map(|value| value * value).sum::<f64>() / quiet.len() as f64).sqrt() * amplitude(NOISE_DB);
    let mut rng = fastrand::Rng::with_seed(seed.seed());
    let mut noise = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    quiet.iter().map(|value| (value + deviation * noise()).clamp(-1.0, 1.0) as f32).collect()
}
