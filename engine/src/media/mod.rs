//! From an encoded sample to a model's input. One that is undecodable is [`Fault::Broken`].

pub mod clip;
mod damage;
mod frames;
mod glimpse;
mod picture;
mod resize;
mod sound;

use std::io::Write;

use regnal_events::{codec, gas::Lane};
use regnal_models::Form;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

pub(crate) use self::frames::{FRAMES, reel};
pub use self::{
    glimpse::Glimpsed,
    picture::{Image, decode},
    sound::wav,
};
use crate::{Fault, Result, host};

/// Work on one sample that may need ffmpeg, or a library in C.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Errand {
    /// A video in each of these forms.
    Frames(Vec<Form>),
    /// The six seconds that are heard, as floats.
    Sound,
    /// The file that the robustness pass scores in this one's place.
    Damage(Lane),
    /// An encoded [`Glimpsed`], and then its frames as squares of this side.
    Glimpse(Lane, u32),
}

/// Does errands, in a process that may start programs.
pub trait Transcoder: Send + Sync {
    fn transcode(&self, errand: &Errand, sample: &[u8]) -> Result<Vec<Vec<u8>>>;
}

/// This process itself.
pub struct Here;

impl Transcoder for Here {
    fn transcode(&self, errand: &Errand, sample: &[u8]) -> Result<Vec<Vec<u8>>> {
        match errand {
            Errand::Frames(forms) => frames::of_video(sample, forms),
            Errand::Glimpse(lane, side) => {
                glimpse::of(*lane, sample, *side).map(|(glimpsed, squares)| vec![codec::encode(&glimpsed), squares])
            }
            Errand::Sound => Ok(vec![bytemuck::pod_collect_to_vec(&sound::by_ffmpeg(sample)?)]),
            Errand::Damage(lane) => Ok(vec![damage::of(*lane, sample)?]),
        }
    }
}

/// Decodes a sample once, and gives it in each form. The forms are all of one lane.
pub fn shape(sample: &[u8], forms: &[Form], transcoder: &dyn Transcoder) -> Result<Vec<Vec<u8>>> {
    match forms.first() {
        None => Ok(Vec::new()),
        Some(Form::Picture(_)) => {
            let image = decode(sample).map_err(Fault::Broken)?;
            Ok(forms.iter().map(|form| image.fit(form.size())).collect())
        }
        Some(Form::Frames { .. }) if frames::is_reel(sample) => frames::of_reel(sample, forms),
        Some(Form::Frames { .. }) => transcoder.transcode(&Errand::Frames(forms.into()), sample),
        Some(Form::Wave { .. } | Form::Spectrogram(_)) => {
            let heard = sound::heard(sample, transcoder)?;
            Ok(forms.iter().map(|form| bytemuck::pod_collect_to_vec(&sound::in_form(&heard, *form))).collect())
        }
    }
}

/// Most containers cannot be read from a pipe.
fn on_disk(sample: &[u8]) -> Result<NamedTempFile> {
    let written = NamedTempFile::new().and_then(|mut file| file.write_all(sample).map(|()| file));
    written.map_err(|error| host(&std::env::temp_dir(), error))
}
