//! The frames of a video, or of a folder.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, Read},
    path::Path,
    time::Duration,
};

use image::{ImageDecoder, codecs::pnm::PnmDecoder};
use regnal_models::{Form, FrameRate, require};

use super::{Image, clip, decode, on_disk};
use crate::{Fault, Result, ffmpeg::Call};

/// The most that a model can see of a folder.
pub const FRAMES: usize = clip::MAX_FRAMES;
const PATIENCE: Duration = Duration::from_secs(600);
/// More than 8K.
const MOST_PIXELS: usize = 40_000_000;
/// Of a generated video, all of which is decoded: a minute at 60 a second.
const MOST_FRAMES: usize = 3600;
/// More than any video has, and small enough for ffmpeg's arithmetic.
const ENDLESS: usize = 1 << 40;

/// One form of a video, as its frames arrive.
struct Take {
    form: Form,
    frames: Vec<usize>,
    bytes: Vec<u8>,
}

struct Takes(Vec<Take>);

impl Takes {
    /// Without `fps`, rates are ignored.
    fn new(forms: &[Form], fps: Option<Option<f64>>) -> Self {
        let take = |&form: &Form| {
            let rate = fps.and(rate_of(form)).map(FrameRate::get);
            Take {
                form,
                frames: clip::video_frames(ENDLESS, fps.flatten(), form.frames(), rate).unwrap_or_default(),
                bytes: Vec::new(),
            }
        };
        Self(forms.iter().map(take).collect())
    }

    fn wanted(&self) -> BTreeSet<usize> {
        self.0.iter().flat_map(|take| take.frames.iter().copied()).collect()
    }

    fn add(&mut self, index: usize, frame: &Image) {
        for take in self.0.iter_mut().filter(|take| take.frames.contains(&index)) {
            take.bytes.extend(frame.fit(take.form.size()));
        }
    }

    /// The last frame taken makes up for any that the video lacks.
    fn finish(self) -> Result<Vec<Vec<u8>>> {
        let fill = |Take { form, mut bytes, .. }| {
            let last = bytes.len().checked_sub(form.frame_bytes())?..bytes.len();
            while bytes.len() < form.bytes() {
                bytes.extend_from_within(last.clone());
            }
            Some(bytes)
        };
        self.0.into_iter().map(fill).collect::<Option<_>>().ok_or_else(|| Fault::Broken("it has no frames".into()))
    }
}

fn rate_of(form: Form) -> Option<FrameRate> {
    if let Form::Frames { rate, .. } = form { rate } else { None }
}

/// A folder's frames as one sample: a tar with nothing in it that could differ between machines.
pub fn reel(frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut reel = tar::Builder::new(Vec::new());
    for (index, frame) in frames.into_iter().enumerate() {
        let mut header = tar::Header::new_ustar();
        header.set_size(frame.len() as u64);
        header.set_mode(0o644);
        reel.append_data(&mut header, format!("{index:02}"), frame.as_slice()).expect("memory can be written");
    }
    reel.into_inner().expect("memory can be written")
}

pub(super) fn is_reel(sample: &[u8]) -> bool {
    sample.get(257..262) == Some(b"ustar")
}

pub(super) fn unreel(sample: &[u8], count: usize, mut visit: impl FnMut(usize, Image) -> Result<()>) -> Result<()> {
    let (mut reel, broken) = (tar::Archive::new(sample), |error: io::Error| Fault::Broken(error.to_string()));
    for (index, frame) in reel.entries().map_err(broken)?.take(count).enumerate() {
        let mut bytes = Vec::new();
        frame.and_then(|mut frame| frame.read_to_end(&mut bytes)).map_err(broken)?;
        visit(index, decode(&bytes).map_err(|reason| Fault::Broken(format!("frame {index}: {reason}")))?)?;
    }
    Ok(())
}

pub(super) fn of_reel(sample: &[u8], forms: &[Form]) -> Result<Vec<Vec<u8>>> {
    let mut takes = Takes::new(forms, None);
    unreel(sample, takes.wanted().len(), |index, frame| {
        takes.add(index, &frame);
        Ok(())
    })?;
    takes.finish()
}

/// ffmpeg stops after the last frame wanted, and converts no other to RGB.
pub(super) fn of_video(sample: &[u8], forms: &[Form]) -> Result<Vec<Vec<u8>>> {
    let file = on_disk(sample)?;
    let fps = forms.iter().any(|form| rate_of(*form).is_some()).then(|| average_fps(file.path())).transpose()?;
    let mut takes = Takes::new(forms, fps);
    let wanted = takes.wanted();
    let strides = takes.0.iter().map(|take| {
        let (step, last) = (take.frames.get(1).map_or(1, |second| *second.max(&1)), take.frames.last().unwrap_or(&0));
        format!("lte(n,{last})*not(mod(n,{step}))")
    });
    let (filter, mut indexes) = (Vec::from_iter(strides).join("+"), wanted.iter());
    let selected = select(file.path(), &filter, wanted.len(), &mut |frame| {
        indexes.next().into_iter().for_each(|index| takes.add(*index, &frame))
    });
    // How far it is decoded depends on the other models of a pass, and so must not make it a skip.
    match selected {
        Ok(true) => takes.finish(),
        Ok(false) => Err(Fault::Host(format!("a video takes more than {} s to decode", PATIENCE.as_secs()))),
        Err(refusal @ Fault::Broken(_)) => takes.finish().or(Err(refusal)),
        Err(fault) => Err(fault),
    }
}

/// So many frames, evenly from the first to the last, or all if it has fewer.
pub(super) fn spread(sample: &[u8], count: usize, visit: &mut (dyn FnMut(Image) + Send)) -> Result<()> {
    let file = on_disk(sample)?;
    let total: usize = probe(file.path(), "-count_packets", "nb_read_packets")?.parse().unwrap_or_default();
    require!((1..=MOST_FRAMES).contains(&total), "it has {total} frames, and must have 1 to {MOST_FRAMES}");
    let wanted = BTreeSet::from_iter((0..count).map(|index| index * (total - 1) / (count - 1)));
    let filter = Vec::from_iter(wanted.iter().map(|index| format!("eq(n,{index})"))).join("+");
    require!(
        select(file.path(), &filter, wanted.len(), visit)?,
        "it takes more than {} s to decode",
        PATIENCE.as_secs()
    );
    Ok(())
}

/// Gives the frames that pass a filter, up to `count`. False if time runs out.
fn select(video: &Path, filter: &str, count: usize, visit: &mut (dyn FnMut(Image) + Send)) -> Result<bool> {
    // There is a decoder for each core already.
    let call = Call::new("ffmpeg")?.with(&format!("-threads 1 -filter_threads 1 -max_pixels {MOST_PIXELS}")).input(video)?.with(&format!(
        "-map 0:V:0 -vf select='{filter}' -fps_mode passthrough -frames:v {count} -threads 1 -pix_fmt rgb24 -c:v ppm -f image2pipe -"
    ));
    let read = |output: &mut dyn BufRead| {
        while !output.fill_buf()?.is_empty() {
            visit(next_frame(output).map_err(io::Error::other)?);
        }
        Ok(())
    };
    Ok(call.stream(PATIENCE, read)?.is_some())
}

fn next_frame(output: &mut dyn BufRead) -> image::ImageResult<Image> {
    let decoder = PnmDecoder::new(output)?;
    let ((width, height), mut pixels) = (decoder.dimensions(), vec![0; decoder.total_bytes() as usize]);
    decoder.read_image(&mut pixels)?;
    Ok(Image { size: [height as usize, width as usize], pixels })
}

fn probe(video: &Path, options: &str, entry: &str) -> Result<String> {
    let call = Call::new("ffprobe")?
        .with(&format!("{options} -select_streams V:0 -show_entries stream={entry} -of default=nw=1:nk=1"));
    Ok(String::from_utf8_lossy(&call.input(video)?.run()?.0).lines().next().unwrap_or_default().into())
}

fn average_fps(video: &Path) -> Result<Option<f64>> {
    let text = probe(video, "", "avg_frame_rate")?;
    let ratio = text.split_once('/');
    let fps = ratio.and_then(|(frames, seconds)| Some(frames.parse::<f64>().ok()? / seconds.parse::<f64>().ok()?));
    Ok(fps.filter(|fps| fps.is_normal()))
}
