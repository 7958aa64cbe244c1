//! Cutting clips from videos.

use std::path::Path;

use regnal_events::witness::evaluation::clips::{Cut, FPS};
use regnal_models::require;
use serde_json::Value;

use super::{Reel, SAMPLE_RATE};
use crate::{Fault, Result, ffmpeg::Call};

/// In seconds.
const CUT_TOLERANCE: f64 = 0.15;

/// The length in seconds, and the first stream of pictures. It must have sound too.
fn probe(path: &Path, options: &str) -> Result<(f64, Value, String)> {
    let entries = "-of json -show_entries format=duration:stream=codec_type,nb_read_frames,width,height";
    let (text, errors) = Call::new("ffprobe")?.with(options).with(entries).input(path)?.run()?;
    let found: Value = serde_json::from_slice(&text)
        .map_err(|error| Fault::Host(format!("ffprobe's answer cannot be read: {error}")))?;
    let stream =
        |kind: &str| found["streams"].as_array().into_iter().flatten().find(|stream| stream["codec_type"] == kind);
    let length = found["format"]["duration"]
        .as_str()
        .and_then(|seconds| seconds.parse().ok())
        .filter(|seconds: &f64| seconds.is_finite());
    match (length, stream("video"), stream("audio")) {
        (Some(length), Some(video), Some(_)) => Ok((length, video.clone(), errors)),
        _ => Err(Fault::Broken("it lacks pictures, sound or a known length".into())),
    }
}

pub fn length(source: &Path) -> Result<f64> {
    Ok(probe(source, "")?.0)
}

/// `size` is rows, then columns.
pub fn cut(source: &Path, cut: Cut, [rows, columns]: [usize; 2], to: &Path) -> Result<Reel> {
    let call = Call::new("ffmpeg")?.with(&format!("-y -ss {}", cut.span().0)).input(source)?;
    call.with(&format!("-t {} -map 0:v:0 -map 0:a:0 -vf fps={FPS},scale={columns}:{rows}:flags=lanczos -pix_fmt yuv420p", cut.duration()))
        .with(&format!("-c:v libx264 -preset medium -crf 20 -threads 1 -c:a aac -ac 1 -ar {SAMPLE_RATE}"))
        .with("-fflags +bitexact -flags:v +bitexact -flags:a +bitexact -map_metadata -1 -map_chapters -1 -movflags +faststart -f mp4")
        .file(to)?
        .run()?;
    let (length, video, errors) = probe(to, "-count_frames")?;
    let frames: u32 = video["nb_read_frames"].as_str().and_then(|count| count.parse().ok()).unwrap_or_default();
    require!(errors.is_empty(), "its clip does not decode cleanly: {errors}");
    require!(
        [length, f64::from(frames) / f64::from(FPS)]
            .iter()
            .all(|length| (length - cut.duration()).abs() <= CUT_TOLERANCE),
        "its clip has {frames} frames in {length} s, and should last {} s",
        cut.duration()
    );
    Ok(Reel { path: to.into(), frames, size: [rows, columns] })
}
