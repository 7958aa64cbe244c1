//! Frames on captioned sheets, as a labeller or a reviewer is shown them.

use font8x8::legacy::BASIC_LEGACY as FONT;
use image::{Rgb, RgbImage, codecs::jpeg::JpegEncoder, imageops};
use regnal_events::witness::evaluation::{clips::FPS, labels::SHOWN_FPS};

use super::{Footage, Reel};
use crate::Result;

const FRAME: [u32; 2] = [270, 480];
const CAPTION_ROWS: u32 = 30;
const GRID: [u32; 2] = [3, 4];
const QUALITY: u8 = 85;

/// In squares of `scale` pixels. All of it must fit.
pub fn write(picture: &mut RgbImage, text: &str, [top, left]: [u32; 2], scale: u32) {
    for (place, letter) in (0..).zip(text.bytes()) {
        for (row, column) in (0..8 * scale).flat_map(|row| (0..8 * scale).map(move |column| (row, column))) {
            if FONT[usize::from(letter & 127)][(row / scale) as usize] >> (column / scale) & 1 == 1 {
                picture.put_pixel(left + place * 8 * scale + column, top + row, Rgb([255; 3]));
            }
        }
    }
}

/// Frame `i` is at `i` halves of a second.
pub fn footage(reel: &Reel) -> Result<Footage> {
    reel.read(reel.frames * SHOWN_FPS / FPS, f64::from(FPS / SHOWN_FPS), FRAME.map(|side| side as usize))
}

/// JPEG files, from such footage.
pub fn of(footage: &Footage) -> Vec<Vec<u8>> {
    let (cell, each) = ([FRAME[0] + CAPTION_ROWS, FRAME[1]], GRID[0] * GRID[1]);
    let sheet = |(number, frames): (u32, &[Vec<u8>])| {
        let (mut sheet, mut file) = (RgbImage::new(GRID[1] * cell[1], GRID[0] * cell[0]), Vec::new());
        for (place, pixels) in (0..).zip(frames) {
            let (top, left, index) = (place / GRID[1] * cell[0], place % GRID[1] * cell[1], number * each + place);
            let frame = RgbImage::from_raw(FRAME[1], FRAME[0], pixels.clone()).expect("the footage has that size");
            imageops::replace(&mut sheet, &frame, left.into(), (top + CAPTION_ROWS).into());
            write(
                &mut sheet,
                &format!("#{index} {:.1} s", f64::from(index) / f64::from(SHOWN_FPS)),
                [top + 3, left + 6],
                3,
            );
        }
        JpegEncoder::new_with_quality(&mut file, QUALITY).encode_image(&sheet).expect("a vector takes any bytes");
        file
    };
    (0..).zip(footage.frames.chunks(each as usize)).map(sheet).collect()
}
