use base64::prelude::{BASE64_STANDARD, Engine};
use regnal_engine::{
    Form, decode,
    media::{Here, clip, shape},
};
use regnal_events::{Digest, gas::generators::distance};
use serde_json::Value;

use crate::read::{get, vectors};

fn bytes(base64: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(get::<String>(base64)).unwrap()
}

#[test]
fn preprocess_image_vectors() {
    for case in vectors("gas/preprocess_image.json").0 {
        let (name, expected) = (&case["name"], &case["expected"]);
        let image = decode(&bytes(&case["file_base64"]));
        assert_eq!(image.is_err(), expected["error"] == "undecodable", "{name}");
        let Ok(pixels) = image.map(|image| image.fit(get(&case["resize"]))) else { continue };
        let planes: Vec<u8> = (0..3).flat_map(|channel| pixels.iter().skip(channel).step_by(3)).copied().collect();
        // The vectors leave room for another JPEG decoder, but ours is pinned so as to need none.
        assert_eq!(Digest::of(planes), get::<Digest>(&expected["sha256"]), "{name}");
    }
}

#[test]
fn preprocess_audio_vectors() {
    for case in vectors("gas/preprocess_audio.json").0 {
        let [samples, a, b] = ["samples", "a", "b"].map(|key| get::<i64>(&case[key]));
        let spec = hound::WavSpec {
            channels: 1,
            sample_rate: 16_000,
            bits_per_sample: 16,
            sample_format: hound::SampleFormat::Int,
        };
        let mut file = std::io::Cursor::new(Vec::new());
        let mut wav = hound::WavWriter::new(&mut file, spec).unwrap();
        (0..samples).for_each(|index| wav.write_sample(((index * a + b) % 65536 - 32768) as i16).unwrap());
        wav.finalize().unwrap();
        let bytes = shape(file.get_ref(), &[Form::Wave { is_standardised: false }], &Here).unwrap().concat();
        assert_eq!(Digest::of(bytes), get::<Digest>(&case["expected"]["sha256_f32le"]), "{samples}");
    }
}

#[test]
fn video_frames_vectors() {
    for case in vectors("gas/video_frames.json").0 {
        let frames = clip::video_frames(
            get(&case["total_frames"]),
            get(&case["fps"]),
            get(&case["num_frames"]),
            get(&case["frame_rate"]),
        );
        assert_eq!(frames, get::<Option<Vec<usize>>>(&case["expected"]), "{case}");
    }
}

#[test]
fn a_jpeg_that_ends_early_is_undecodable() {
    let picture = image::RgbImage::from_fn(64, 64, |x, y| [(x * y) as u8, (x * 7) as u8, (y * y) as u8].into());
    let mut jpeg = std::io::Cursor::new(Vec::new());
    picture.write_to(&mut jpeg, image::ImageFormat::Jpeg).unwrap();
    let jpeg = jpeg.into_inner();
    assert!(decode(&jpeg).is_ok() && decode(&jpeg[..jpeg.len() * 3 / 4]).is_err());
}

#[test]
fn phash_vectors() {
    let cases = vectors("gas/phash.json").0;
    for case in &cases {
        let (hash, expected) = (decode(&bytes(&case["file_base64"])).unwrap().perceptual_hash(), &case["expected"]);
        let leeway = if case["name"] == "jpeg_copy" { 4 } else { 0 };
        assert!(distance(&[hash], &[get(&expected["phash"])]) <= leeway, "{}", case["name"]);
        let apart = distance(&[hash], &[get(&cases[0]["expected"]["phash"])]);
        assert!(apart.abs_diff(get(&expected["distance_to_original"])) <= leeway, "{}", case["name"]);
    }
}
