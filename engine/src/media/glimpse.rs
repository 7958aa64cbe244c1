//! A first look at generated media: its size, its perceptual hashes, and the frames that CLIP is shown.

use std::f64::consts::PI;

use image::{
    GrayImage, RgbImage,
    imageops::{self, FilterType},
};
use regnal_events::{Digest, gas::Lane};
use serde::{Deserialize, Serialize};

use super::{Image, decode, frames};
use crate::{Fault, Result};

const HASHED_SIDE: usize = 64;
const KEPT_SIDE: usize = 16;
const FRAMES: usize = 8;
/// Past these proportions, a picture's ends are cut off before it is resized and not after.
const LONGEST: u32 = 4;

#[derive(Default, Serialize, Deserialize)]
pub struct Glimpsed {
    /// Height, then width.
    pub size: [u32; 2],
    pub hashes: Vec<Digest>,
}

/// Also gives each frame as a square of `side`, as CLIP's processor makes it.
pub fn of(lane: Lane, sample: &[u8], side: u32) -> Result<(Glimpsed, Vec<u8>)> {
    let (mut glimpsed, mut squares) = (Glimpsed::default(), Vec::new());
    let mut look = |frame: Image| {
        glimpsed.size = frame.size.map(|side| side as u32);
        glimpsed.hashes.push(frame.perceptual_hash());
        squares.extend(frame.square(side));
    };
    match lane {
        Lane::Video => frames::spread(sample, FRAMES, &mut look)?,
        _ => look(decode(sample).map_err(Fault::Broken)?),
    }
    if squares.is_empty() { Err(Fault::Broken("it has no frames".into())) } else { Ok((glimpsed, squares)) }
}

impl Image {
    /// ImageHash's `phash` of 256 bits.
    pub fn perceptual_hash(&self) -> Digest {
        let grey = |&[r, g, b]: &[u8; 3]| {
            ((19_595 * u32::from(r) + 38_470 * u32::from(g) + 7471 * u32::from(b) + 0x8000) >> 16) as u8
        };
        let [rows, columns] = self.size.map(|side| side as u32);
        let grey = GrayImage::from_raw(columns, rows, self.pixels.as_chunks().0.iter().map(grey).collect())
            .expect("it has its size");
        let small = imageops::resize(&grey, HASHED_SIDE as u32, HASHED_SIDE as u32, FilterType::Lanczos3);
        let wave = |pace: usize, at: usize| (PI * (pace * (2 * at + 1)) as f64 / (2 * HASHED_SIDE) as f64).cos();
        let waves =
            Vec::from_iter((0..KEPT_SIDE * HASHED_SIDE).map(|index| wave(index / HASHED_SIDE, index % HASHED_SIDE)));
        // Along the rows, and turned, so that doing it twice transforms both axes.
        let transform = |values: &[f64]| {
            let of_wave = |wave: &[f64]| {
                Vec::from_iter(
                    values.chunks(HASHED_SIDE).map(|row| row.iter().zip(wave).map(|(a, b)| a * b).sum::<f64>()),
                )
            };
            Vec::from_iter(waves.chunks(HASHED_SIDE).flat_map(of_wave))
        };
        let block = transform(&transform(&Vec::from_iter(small.iter().copied().map(f64::from))));
        let mut sorted = block.clone();
        sorted.sort_by(f64::total_cmp);
        let median = sorted[sorted.len() / 2 - 1].midpoint(sorted[sorted.len() / 2]);
        Digest(std::array::from_fn(|byte| {
            block[8 * byte..][..8].iter().fold(0, |bits, value| bits << 1 | u8::from(*value > median))
        }))
    }

    fn square(self, side: u32) -> Vec<u8> {
        let centre = |picture: &RgbImage, width: u32, height: u32| {
            imageops::crop_imm(picture, (picture.width() - width) / 2, (picture.height() - height) / 2, width, height)
                .to_image()
        };
        let [rows, columns] = self.size.map(|side| side as u32);
        let (mut picture, shorter) =
            (RgbImage::from_raw(columns, rows, self.pixels).expect("it has its size"), rows.min(columns));
        if rows.max(columns) > LONGEST * shorter {
            picture = centre(&picture, columns.min(LONGEST * shorter), rows.min(LONGEST * shorter));
        }
        centre(
            &imageops::resize(
                &picture,
                side * picture.width() / shorter,
                side * picture.height() / shorter,
                FilterType::CatmullRom,
            ),
            side,
            side,
        )
        .into_raw()
    }
}
