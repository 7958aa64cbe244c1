//! Encoded images to 8-bit RGB, with Pillow's pixels.
//!
//! Only the first frame counts. Alpha is dropped, and rotation and colour profiles are ignored.

use std::{io::Cursor, panic::catch_unwind};

use image::{DynamicImage, ImageFormat, ImageReader, Limits};
use zune_jpeg::{
    JpegDecoder,
    zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions},
};

/// Where Pillow, too, refuses an image as a bomb.
const MAX_PIXELS: usize = 178_956_970;

/// Bytes as `[row, column, channel]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// Height, then width.
    pub size: [usize; 2],
    pub pixels: Vec<u8>,
}

/// The image, or why it is undecodable. The format is read from the bytes, not from a name.
pub fn decode(bytes: &[u8]) -> Result<Image, String> {
    let decode =
        || match image::guess_format(bytes).map_err(|_| "it is not a JPEG, PNG, WebP, GIF, BMP or TIFF image")? {
            ImageFormat::Jpeg => jpeg(bytes).map_err(|error| error.to_string()),
            format => other(bytes, format).map_err(|error| error.to_string()),
        };
    // One file that trips a decoder must not stop every run on its window.
    let image = catch_unwind(decode).map_err(|_| "the decoder failed")??;
    if image.size.contains(&0) { Err("it has no pixels".into()) } else { Ok(image) }
}

fn jpeg(bytes: &[u8]) -> Result<Image, Box<dyn std::error::Error>> {
    let side = u16::MAX.into();
    let options = DecoderOptions::default().set_strict_mode(false).set_max_width(side).set_max_height(side);
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(bytes), options.jpeg_set_out_colorspace(ColorSpace::RGB));
    // Like Pillow: flaws in the stream are passed over, but a file that ends early is an error.
    decoder.set_incremental_mode(true);
    decoder.decode_headers()?;
    let info = decoder.info().ok_or("it has no frame")?;
    let size = [info.height, info.width].map(usize::from);
    if size[0] * size[1] > MAX_PIXELS {
        return Err(format!("it has more than {MAX_PIXELS} pixels").into());
    }
    Ok(Image { size, pixels: decoder.decode()? })
}

fn other(bytes: &[u8], format: ImageFormat) -> image::ImageResult<Image> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(4 * MAX_PIXELS as u64);
    (limits.max_image_width, limits.max_image_height) = (Some(1 << 16), Some(1 << 16));
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let image = reader.decode()?;
    let size = [image.height() as usize, image.width() as usize];
    let pixels = match image {
        // Pillow clips 16-bit grey, and keeps the high byte of any other 16-bit image.
        DynamicImage::ImageLuma16(grey) => {
            grey.iter().flat_map(|value| [u8::try_from(*value).unwrap_or(u8::MAX); 3]).collect()
        }
        DynamicImage::ImageLumaA16(_) | DynamicImage::ImageRgb16(_) | DynamicImage::ImageRgba16(_) => {
            image.into_rgb16().iter().map(|value| (value >> 8) as u8).collect()
        }
        _ => image.into_rgb8().into_raw(),
    };
    Ok(Image { size, pixels })
}
