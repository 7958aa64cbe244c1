//! Encoded audio to six seconds of mono at 16 kHz, as ffmpeg's command line gives them.

use std::{
    borrow::Cow,
    f32::consts::FRAC_1_SQRT_2,
    io::{BufRead, Cursor},
    panic::catch_unwind,
    time::Duration,
};

use regnal_cpu::{Resampler, filter_bank};
use regnal_models::{AUDIO_SAMPLES, Form, require};
use symphonia::core::{
    codecs::audio::well_known::CODEC_ID_MP3,
    formats::{TrackType, probe::Hint},
    io::MediaSourceStream,
};

use super::{Errand, Transcoder, clip::audio_window, on_disk};
use crate::{Fault, Result, ffmpeg::Call};

pub(super) const RATE: usize = 16_000;
const PATIENCE: Duration = Duration::from_secs(30);
/// A longer recording, or another rate, is left to ffmpeg, which holds less of it.
const MAX_SAMPLES: usize = 1 << 26;
const RATES: std::ops::RangeInclusive<usize> = 1000..=768_000;
const MPEG_1_RATE: usize = 32_000;
/// Transformers' own.
const VARIANCE_FLOOR: f64 = 1e-7;
/// Full scale is 1. A float file can hold anything, and a model must not be blamed for the overflow.
const LOUDEST: f32 = 65_536.0;

pub(super) fn heard(sample: &[u8], transcoder: &dyn Transcoder) -> Result<Vec<f32>> {
    require!(!sample.is_empty(), "it is empty");
    let mut heard = match catch_unwind(|| by_symphonia(sample)) {
        Ok(Some(heard)) => heard,
        _ => bytemuck::pod_collect_to_vec(&transcoder.transcode(&Errand::Sound, sample)?.concat()),
    };
    require!(!heard.is_empty(), "it has no sound");
    require!(
        heard.iter().all(|value| value.abs() <= LOUDEST),
        "some of its samples are not numbers, or are far too loud"
    );
    heard.resize(AUDIO_SAMPLES, 0.0);
    Ok(heard)
}

/// `None` for all but whole mono and stereo files, since ffmpeg has its own ways with the rest.
fn by_symphonia(sample: &[u8]) -> Option<Vec<f32>> {
    // The search for a format would find MP3's two-byte mark somewhere in any other file.
    let is_known = [b"RIFF".as_slice(), b"fLaC", b"OggS", b"ID3", b"\xff"].iter().any(|mark| sample.starts_with(mark));
    let stream = MediaSourceStream::new(Box::new(Cursor::new(is_known.then_some(sample)?)), Default::default());
    let mut file =
        symphonia::default::get_probe().probe(&Hint::new(), stream, Default::default(), Default::default()).ok()?;
    let track = file.default_track(TrackType::Audio)?;
    let (id, codec) = (track.id, track.codec_params.as_ref()?.audio()?);
    let rate = Some(codec.sample_rate? as usize).filter(|rate| RATES.contains(rate))?;
    // The two decoders place an MP3 differently unless a tag states its delay, and differ at MPEG-2's low rates.
    if codec.codec == CODEC_ID_MP3 && (track.delay.is_none() || rate < MPEG_1_RATE) {
        return None;
    }
    let mut decoder = symphonia::default::get_codecs().make_audio_decoder(codec, &Default::default()).ok()?;
    let (mut mono, mut planes) = (Vec::new(), Vec::<Vec<f32>>::new());
    while let Some(packet) = file.next_packet().ok()? {
        if packet.track_id == id {
            decoder.decode(&packet).ok()?.copy_to_vecs_planar(&mut planes);
            match planes.as_slice() {
                _ if mono.len() > MAX_SAMPLES => return None,
                [only] => mono.extend(only),
                [left, right] => {
                    mono.extend(left.iter().zip(right).map(|(left, right)| (left + right) * FRAC_1_SQRT_2))
                }
                _ => return None,
            }
        }
    }
    let resampler = Resampler::new(rate, RATE);
    Some(resampler.part(&mono, audio_window(resampler.length(mono.len()))))
}

pub(super) fn by_ffmpeg(sample: &[u8]) -> Result<Vec<f32>> {
    let (file, mut bytes) = (on_disk(sample)?, Vec::new());
    let call = Call::new("ffmpeg")?.input(file.path())?.with(&format!("-map 0:a:0 -ac 1 -ar {RATE} -f f32le -"));
    call.stream(PATIENCE, |output: &mut dyn BufRead| output.read_to_end(&mut bytes))?
        .ok_or_else(|| Fault::Broken(format!("it takes more than {} s to decode", PATIENCE.as_secs())))?;
    let (samples, _) = bytes.as_chunks();
    Ok(samples[audio_window(samples.len())].iter().copied().map(f32::from_le_bytes).collect())
}

pub(super) fn in_form(heard: &[f32], form: Form) -> Cow<'_, [f32]> {
    match form {
        Form::Spectrogram(size) => filter_bank(heard, size).into(),
        Form::Wave { is_standardised: true } => {
            let values = || heard.iter().copied().map(f64::from);
            let mean = values().sum::<f64>() / heard.len() as f64;
            let variance = values().map(|value| (value - mean).powi(2)).sum::<f64>() / heard.len() as f64;
            values().map(|value| ((value - mean) / (variance + VARIANCE_FLOOR).sqrt()) as f32).collect()
        }
        _ => heard.into(),
    }
}

/// A mono file of floats.
pub fn wav(sound: &[f32], rate: u32) -> Vec<u8> {
    let spec = hound::WavSpec {
        channels: 1,
        sample_rate: rate,
        bits_per_sample: 32,
        sample_format: hound::SampleFormat::Float,
    };
    let mut bytes = Cursor::new(Vec::new());
    let written = hound::WavWriter::new(&mut bytes, spec).and_then(|mut file| {
        sound.iter().try_for_each(|value| file.write_sample(*value))?;
        file.finalize()
    });
    written.expect("memory can be written");
    bytes.into_inner()
}
