//! The frames and the sound of a clip.

use std::{fs, path::PathBuf};

use regnal_events::witness::evaluation::clips::FPS;
use serde::{Deserialize, Serialize};

use crate::ffmpeg::Call;
use crate::{Fault, Result, host};

pub const SAMPLE_RATE: usize = 16_000;
/// As in Qwen's own preprocessing.
const LEAST_FRAMES: u32 = 4;

/// A clip that has been cut.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reel {
    pub path: PathBuf,
    pub frames: u32,
    /// Rows, then columns.
    pub size: [usize; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Footage {
    pub size: [usize; 2],
    /// Each is `[row, column, channel]`.
    pub frames: Vec<Vec<u8>>,
    pub sound: Vec<f32>,
}

impl Reel {
    /// As a model sees it: an even number of frames, spread evenly from the first to the last.
    pub fn sample(&self, per_second: u32) -> Result<Footage> {
        let count = (self.frames * per_second / FPS).max(LEAST_FRAMES).min(self.frames) / 2 * 2;
        self.read(count, f64::from(self.frames.saturating_sub(1)) / f64::from(count.max(2) - 1), self.size)
    }

    /// The frames nearest to the first multiples of `step`.
    pub fn read(&self, count: u32, step: f64, size @ [rows, columns]: [usize; 2]) -> Result<Footage> {
        let sound = tempfile::NamedTempFile::new().map_err(|error| host(&std::env::temp_dir(), error))?;
        // With new times, no frame is repeated to fill the gaps.
        let filter = format!("select='eq(n,round(round(n/{step})*{step}))',setpts=N/({FPS}*TB),scale={columns}:{rows}");
        let call = Call::new("ffmpeg")?
            .with("-y")
            .input(&self.path)?
            .with(&format!("-map 0:v:0 -vf {filter} -r {FPS} -pix_fmt rgb24 -f rawvideo pipe:1"));
        let call = call.with(&format!("-map 0:a:0 -ac 1 -ar {SAMPLE_RATE} -f f32le")).file(sound.path())?;
        // We cut the clip, so nothing that is wrong with it is a miner's fault.
        let (pixels, _) = call.run().map_err(|fault| host(&self.path, fault))?;
        let frames: Vec<_> = pixels.chunks_exact(rows * columns * 3).take(count as usize).map(Vec::from).collect();
        if frames.len() < count as usize {
            return Err(Fault::Host(format!("{} gives {} frames, and not {count}", self.path.display(), frames.len())));
        }
        let samples = fs::read(sound.path()).map_err(|error| host(sound.path(), error))?;
        Ok(Footage {
            size,
            frames,
            sound: samples.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect(),
        })
    }
}
