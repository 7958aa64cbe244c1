//! Ordinary files against the Python tools and ffmpeg. `bench/make_media_fixtures.py` wrote the fixtures.

use std::{fs, path::Path, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine};
use regnal_engine::{
    Fault, Form, Manifest, Result, decode,
    media::{Errand, Here, Transcoder, shape, wav},
};
use regnal_events::gas::{Lane, RunKind};
use regnal_models::FrameRate;
use serde_json::Value;
use tempfile::tempdir;

use crate::common::{draw, fixture, png, rules, write};

const SIZE: [usize; 2] = [12, 16];
const WAVE: Form = Form::Wave { is_standardised: false };

struct NoFfmpeg;

impl Transcoder for NoFfmpeg {
    fn transcode(&self, _: &Errand, _: &[u8]) -> Result<Vec<Vec<u8>>> {
        Err(Fault::Host("ffmpeg was asked".into()))
    }
}

fn expected(kind: &str) -> Vec<(String, Vec<u8>, Value)> {
    let all: Value = serde_json::from_slice(&fs::read(fixture("media/expected.json")).unwrap()).unwrap();
    let case = |(name, expected): (&String, &Value)| {
        (name.clone(), fs::read(fixture("media").join(name)).unwrap(), expected.clone())
    };
    all[kind].as_object().unwrap().iter().map(case).collect()
}

/// The largest difference, and the mean one.
fn gap(actual: &[u8], expected: &[u8]) -> (u8, f64) {
    assert_eq!(actual.len(), expected.len());
    let gaps = actual.iter().zip(expected).map(|(a, b)| a.abs_diff(*b));
    (gaps.clone().max().unwrap(), gaps.map(f64::from).sum::<f64>() / actual.len() as f64)
}

fn bytes(base64: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(base64.as_str().unwrap()).unwrap()
}

fn frames(count: usize, rate: Option<f64>) -> Form {
    Form::Frames { size: SIZE, count, rate: rate.and_then(FrameRate::new) }
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(bytes)
}

fn heard(file: &[u8], transcoder: &dyn Transcoder) -> Vec<f32> {
    floats(&shape(file, &[WAVE], transcoder).unwrap()[0])
}

fn ffmpeg(dir: &Path, options: &str) -> Vec<u8> {
    let ran = Command::new("ffmpeg").args(["-v", "error"]).args(options.split(' ')).current_dir(dir).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    ran.stdout
}

fn rms(sound: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = sound.len() as f32;
    (sound.map(|value| value * value).sum::<f32>() / count).sqrt()
}

#[test]
fn pictures_give_pillows_bytes() {
    let mut gaps = Vec::new();
    for (name, file, expected) in expected("pictures") {
        let (largest, _) = gap(&shape(&file, &[Form::Picture(SIZE)], &NoFfmpeg).unwrap()[0], &bytes(&expected));
        gaps.extend((largest > u8::from(name.starts_with("cmyk"))).then_some((name, largest)));
    }
    assert_eq!(gaps, []);
}

#[test]
#[ignore = "needs ffmpeg"]
fn videos_give_pyavs_frames_whether_one_model_asks_or_two() {
    let (forms, mut gaps) = ([frames(4, None), frames(4, Some(7.0))], Vec::new());
    for (name, file, expected) in expected("videos") {
        let both = shape(&file, &forms, &Here).unwrap();
        for (index, form) in forms.iter().enumerate() {
            assert_eq!(shape(&file, &[*form], &Here).unwrap()[0], both[index], "{name}");
            let gap = gap(&both[index], &bytes(&expected[index]));
            // Older ffmpegs put the colour of 10-bit video half a pixel to one side, and this pattern is all sharp colour.
            let is_close = if name.contains("10-bit") { gap.1 < 4.0 } else { gap.0 <= 2 };
            gaps.extend((!is_close).then(|| (name.clone(), gap)));
        }
        assert!(matches!(shape(&file[..200], &forms, &Here), Err(Fault::Broken(_))), "{name}");
    }
    assert_eq!(gaps, []);
}

#[test]
#[ignore = "needs ffmpeg"]
fn sounds_give_ffmpegs_samples_and_the_usual_ones_do_so_without_it() {
    let (dir, mut gaps) = (tempdir().unwrap(), Vec::new());
    for (name, rate, seconds, options, is_usual) in [
        ("a.wav", 16_000, 1.0, "-ac 1", true),
        ("b.wav", 8000, 6.5, "-ac 1 -c:a pcm_u8", true),
        ("c.wav", 44_100, 7.3, "-c:a pcm_s24le", true),
        ("d.wav", 22_050, 1.0, "-c:a pcm_f32le", true),
        ("e.wav", 37_813, 6.1, "-ac 1", true),
        ("f.flac", 96_000, 6.2, "-sample_fmt s32", true),
        ("g.flac", 11_025, 2.0, "-ac 1", true),
        ("h.mp3", 44_100, 7.0, "-q:a 3", true),
        ("i.mp3", 24_000, 1.5, "-ac 1", false),
        ("untagged.mp3", 44_100, 7.0, "-q:a 5 -write_xing 0 -af volume=gt(t\\,1):eval=frame", false),
        ("mono.mp3", 32_000, 2.0, "-ac 1 -b:a 48k", true),
        ("j.ogg", 48_000, 6.7, "-c:a libvorbis", true),
        ("k.m4a", 44_100, 6.4, "-c:a aac", false),
        ("l.ogg", 48_000, 1.0, "-c:a libopus", false),
        ("m.wav", 48_000, 1.0, "-ac 6", false),
    ] {
        let source = format!("aevalsrc=0.3*sin(900*t*t)+0.2*random(0)|0.3*sin(2500*t):s={rate}:d={seconds}");
        ffmpeg(dir.path(), &format!("-f lavfi -i {source} {options} {name}"));
        let all = floats(&ffmpeg(dir.path(), &format!("-i {name} -f f32le -ac 1 -ar 16000 -")));
        let expected = all[all.len().saturating_sub(96_000) / 2..].iter().chain(std::iter::repeat(&0.0));
        let actual = heard(&fs::read(dir.path().join(name)).unwrap(), if is_usual { &NoFfmpeg } else { &Here });
        let gap = actual.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        gaps.extend((gap > 1e-4).then_some((name, gap)));
    }
    assert_eq!(gaps, []);
    assert!(matches!(shape(b"no sound at all", &[WAVE], &Here), Err(Fault::Broken(_))));
}

#[test]
fn a_sound_that_no_model_could_take_is_undecodable() {
    for sound in [&[][..], &[0.1, f32::NAN], &[1e30]] {
        assert!(matches!(shape(&wav(sound, 16_000), &[WAVE], &NoFfmpeg), Err(Fault::Broken(_))), "{sound:?}");
    }
    assert!((1..40).all(|length| heard(&wav(&vec![0.5; length], 44_100), &NoFfmpeg)[0] > 0.4));
}

/// One dataset, of which three samples are damaged.
fn with_damage(dir: &Path, lane: Lane, threads: usize) -> Manifest {
    let name = "set-holdout-a";
    write(
        dir.join("suite.yaml"),
        format!("datasets: [{{name: {name}, path: set, source: local, modality: {lane}, media_type: real}}]"),
    );
    _ = fs::remove_dir_all(dir.join("store"));
    let mut rules = rules().draw(lane);
    rules.full.aug_per_dataset = 3;
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| draw(dir, &rules, 0).unwrap())
}

/// The first damaged sample.
fn damaged(dir: &Path, lane: Lane) -> Vec<u8> {
    let manifest = with_damage(dir, lane, 1);
    assert_eq!(with_damage(dir, lane, 5), manifest);
    let window = manifest.window(lane, 1);
    assert_eq!(window.datasets[1].name, format!("{}+damage", window.datasets[0].name));
    assert!(!window.datasets[0].name.contains("set") && window.samples(RunKind::Exam) == 0);
    assert_eq!(window.datasets[1].full_samples, window.datasets[0].full_samples.min(3));
    manifest.bytes_of(window.datasets[0].full_samples as usize).unwrap()
}

#[test]
fn a_damaged_picture_keeps_its_size_and_its_scene_and_loses_its_finest_detail() {
    let (dir, scene) = (tempdir().unwrap(), |x: u32, y: u32| (40 + x / 4 + y / 8) as u8);
    fs::create_dir(dir.path().join("set")).unwrap();
    let grainy = image::GrayImage::from_fn(520, 300, |x, y| [scene(x, y) - 12 + 24 * (x % 2) as u8].into());
    grainy.save(dir.path().join("set/0.bmp")).unwrap();
    let copy = decode(&damaged(dir.path(), Lane::Image)).unwrap();
    let smooth = Vec::from_iter((0..520 * 300 * 3).map(|at| scene(at / 3 % 520, at / 3 / 520)));
    assert!(copy.size == [300, 520] && gap(&copy.pixels, &smooth).1 < 2.0);
}

#[test]
fn a_damaged_sound_loses_its_upper_half_and_six_decibels_and_gains_noise() {
    let (dir, tone) = (tempdir().unwrap(), |hertz: f64, at: usize| {
        0.4 * (std::f64::consts::TAU * hertz * at as f64 / 16e3).sin() as f32
    });
    write(
        dir.path().join("set/0.wav"),
        wav(&Vec::from_iter((0..96_000).map(|at| tone(500.0, at) + tone(6000.0, at))), 16_000),
    );
    let copy = heard(&damaged(dir.path(), Lane::Audio), &NoFfmpeg);
    let noise = rms(copy.iter().enumerate().map(|(at, value)| value - 0.5012 * tone(500.0, at)));
    let decibels = 20.0 * (noise / rms(copy.iter().copied())).log10();
    assert!((decibels + 30.0).abs() < 0.3, "{decibels}");
}

#[test]
fn a_folder_of_frames_is_one_video_and_its_last_frame_fills_a_shortfall() {
    let dir = tempdir().unwrap();
    for (clip, frame) in (0..5).flat_map(|clip| (0..3).map(move |frame| (clip, frame))) {
        write(dir.path().join(format!("set/{clip}/frame-{frame}.png")), png(40 * frame + clip));
    }
    write(dir.path().join("set/0/notes.txt"), "not a frame");
    let first = with_damage(dir.path(), Lane::Video, 1).bytes_of(0).unwrap();
    let reds = |sample: &[u8]| {
        let frames = shape(sample, &[frames(5, Some(1.0))], &NoFfmpeg).unwrap().concat();
        Vec::from_iter(frames.iter().step_by(SIZE[0] * SIZE[1] * 3).copied())
    };
    let (reds, copy) = (reds(&first), reds(&damaged(dir.path(), Lane::Video)));
    assert_eq!(Vec::from_iter(reds.iter().map(|red| red - reds[0])), [0, 40, 80, 80, 80]);
    assert!(copy[0] < copy[1] && copy[1] < copy[2] && copy[2] == copy[4], "{copy:?}");
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_damaged_video_is_halved_and_keeps_its_frames_at_their_times() {
    let dir = tempdir().unwrap();
    fs::create_dir(dir.path().join("set")).unwrap();
    ffmpeg(
        dir.path(),
        "-f lavfi -i testsrc2=size=646x520:rate=15:duration=1 -vf gblur=sigma=8 -colorspace bt709 -preset ultrafast set/0.mp4",
    );
    let (original, copy) = (fs::read(dir.path().join("set/0.mp4")).unwrap(), damaged(dir.path(), Lane::Video));
    write(dir.path().join("copy.mp4"), &copy);
    assert_eq!(ffmpeg(dir.path(), "-i copy.mp4 -pix_fmt gray -f rawvideo -").len(), 15 * 322 * 260);
    let seen = |file: &[u8], rate| {
        shape(file, &[Form::Frames { size: [40, 48], count: 5, rate: FrameRate::new(rate) }], &Here).unwrap().concat()
    };
    let [same, other] = [5.0, 15.0].map(|rate| gap(&seen(&copy, rate), &seen(&original, 5.0)).1);
    assert!(same > 0.0 && same < 6.0 && other > 1.5 * same, "{same} {other}");
}
