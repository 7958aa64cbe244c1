//! The evidence that a labeller may cite: frames, speech, tagged sounds and levels.

use std::io::Cursor;

use anyhow::Result;
use regnal_engine::video::{Footage, SAMPLE_RATE};
use regnal_events::witness::evaluation::{
    labels::{Cue, SHOWN_FPS, Sense},
    spans::Span,
};
use serde::Deserialize;

use super::{Judge, services};

const TAG_SECONDS: usize = 4;
const MOST_TAGS: usize = 6;
const LEAST_PROBABILITY: f64 = 0.2;
const SILENCE_DB: f32 = -60.0;
/// Classifiers refuse a shorter sound.
const LEAST_SAMPLES: usize = SAMPLE_RATE / 4;

#[derive(Deserialize)]
struct Transcript {
    /// Silence has none.
    segments: Option<Vec<Segment>>,
    text: String,
}

#[derive(Deserialize)]
struct Segment {
    start: f64,
    end: f64,
    text: String,
}

#[derive(Deserialize)]
struct Tag {
    label: String,
    score: f64,
}

fn wav(sound: &[f32]) -> Result<Vec<u8>> {
    let spec = hound::WavSpec {
        channels: 1,
        sample_rate: SAMPLE_RATE as u32,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    let mut file = Cursor::new(Vec::new());
    let mut writer = hound::WavWriter::new(&mut file, spec)?;
    sound.iter().try_for_each(|sample| writer.write_sample((sample * 32768.0) as i16))?;
    writer.finalize()?;
    Ok(file.into_inner())
}

fn segments(reply: &str) -> Option<Vec<Segment>> {
    let Transcript { segments, text } = serde_json::from_str(reply).ok()?;
    segments.or(text.trim().is_empty().then(Vec::new))
}

fn tags(reply: &str) -> Option<String> {
    let mut tags: Vec<Tag> = serde_json::from_str(reply).ok()?;
    tags.sort_by(|a, b| b.score.total_cmp(&a.score));
    let likely = tags.iter().take(MOST_TAGS).filter(|tag| tag.score >= LEAST_PROBABILITY);
    Some(likely.map(|tag| format!("{} ({:.2})", tag.label, tag.score)).collect::<Vec<_>>().join(", "))
}

fn windows(sound: &[f32], seconds: usize) -> impl Iterator<Item = (Span, &[f32])> {
    let parts = sound.chunks(seconds * SAMPLE_RATE).enumerate().filter(|(_, part)| part.len() >= LEAST_SAMPLES);
    parts.map(move |(index, part)| {
        (Span((index * seconds) as f64, (index * seconds) as f64 + part.len() as f64 / SAMPLE_RATE as f64), part)
    })
}

/// The frames come first, so that a frame's index is that of its cue.
pub(super) fn of(judge: &Judge, Footage { frames, sound, .. }: &Footage) -> Result<Vec<Cue>> {
    let time = |index: usize| index as f64 / f64::from(SHOWN_FPS);
    let mut cues = Vec::from_iter((0..frames.len()).map(|index| Cue {
        kind: Sense::Frame,
        span: Span(time(index), time(index)),
        text: String::new(),
    }));

    let file = wav(sound)?;
    let reply = judge.recorded(
        &[b"speech", &file],
        |reply| segments(reply).is_some(),
        |own| services::transcribe(own.speech.as_ref(), &file),
    )?;
    let spoken = segments(&reply).into_iter().flatten().filter(|segment| !segment.text.trim().is_empty());
    cues.extend(spoken.map(|Segment { start, end, text }| Cue {
        kind: Sense::Speech,
        span: Span(start, end),
        text: text.trim().into(),
    }));

    for (span, part) in windows(sound, TAG_SECONDS) {
        let file = wav(part)?;
        let reply = judge.recorded(
            &[b"sound", &file],
            |reply| tags(reply).is_some(),
            |own| services::tag(own.sound.as_ref(), &file),
        )?;
        cues.extend(tags(&reply).filter(|text| !text.is_empty()).map(|text| Cue { kind: Sense::Sound, span, text }));
    }
    cues.extend(windows(sound, 1).map(|(span, part)| {
        let level = 10.0 * (part.iter().map(|sample| sample * sample).sum::<f32>() / part.len() as f32).log10();
        Cue {
            kind: Sense::Level,
            span,
            text: if level < SILENCE_DB { "silent".into() } else { format!("{level:.0} dBFS") },
        }
    }));
    Ok(cues)
}
