//! Running ffmpeg and ffprobe. A file that they refuse is [`Fault::Broken`], and all else is ours.

use std::{
    env,
    ffi::OsStr,
    io::{self, Read},
    path::{Path, PathBuf, absolute},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use regnal_events::witness::evaluation::clips::{Cut, FPS};
use regnal_models::require;
use serde_json::Value;

use super::{Reel, SAMPLE_RATE};
use crate::{Fault, Result, host};

const INSTALL: &str =
    "install it with `apt install ffmpeg`, `dnf install ffmpeg` or `conda install -c conda-forge ffmpeg`";
const PATIENCE: Duration = Duration::from_secs(600);
/// Two minutes of full-sized frames.
const MAX_OUTPUT_BYTES: u64 = 12 << 30;
const MAX_MESSAGE_BYTES: u64 = 2000;
/// Playlists are left out, since they name other files.
const CONTAINERS: &str = "mov,matroska,ogg,avi,mpeg,mpegts,flv,asf";
/// In seconds.
const CUT_TOLERANCE: f64 = 0.15;

/// Where a program is on the `PATH`.
pub fn locate(program: &str) -> Result<PathBuf> {
    let found = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|dir| dir.join(program))
        .find(|path| path.is_file());
    found
        .and_then(|path| path.canonicalize().ok())
        .ok_or_else(|| Fault::Host(format!("Witness needs {program}, which is not on the PATH; {INSTALL}")))
}

/// A command line that is being built.
pub struct Call(Command);

impl Call {
    pub fn new(program: &str) -> Result<Self> {
        let mut command = Command::new(locate(program)?);
        command
            .env_clear()
            .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .args(["-v", "error"]);
        Ok(Self(command))
    }

    /// Split at its spaces.
    pub fn with(mut self, words: &str) -> Self {
        self.0.args(words.split_whitespace());
        self
    }

    /// An absolute path cannot be taken for an option or a protocol.
    pub fn file(mut self, path: &Path) -> Result<Self> {
        self.0.arg(absolute(path).map_err(|error| host(path, error))?);
        Ok(self)
    }

    pub fn input(self, path: &Path) -> Result<Self> {
        path.metadata().map_err(|error| host(path, error))?;
        self.with(&format!("-protocol_whitelist file -format_whitelist {CONTAINERS} -i")).file(path)
    }

    /// Its output, and whatever errors it got past.
    pub fn run(mut self) -> Result<(Vec<u8>, String)> {
        let name = Path::new(self.0.get_program()).file_name().unwrap_or(OsStr::new("")).display().to_string();
        let ours = |error: io::Error| Fault::Host(format!("{name}: {error}"));
        let mut child =
            self.0.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(ours)?;
        let (pipe, mut errors) = child.stdout.take().zip(child.stderr.take()).expect("they are piped");
        let (done, outcome) = mpsc::channel();
        thread::spawn(move || {
            let mut bytes = Vec::new();
            done.send(pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| bytes))
        });
        let said = thread::spawn(move || {
            let mut first = Vec::new();
            _ = errors
                .by_ref()
                .take(MAX_MESSAGE_BYTES)
                .read_to_end(&mut first)
                .and_then(|_| io::copy(&mut errors, &mut io::sink()));
            String::from_utf8_lossy(&first).trim().replace('\n', " ")
        });
        let output = outcome.recv_timeout(PATIENCE).inspect_err(|_| _ = child.kill());
        let (status, said) = (child.wait().map_err(ours)?, said.join().unwrap_or_default());
        let is_ours =
            ["No space left", "Cannot allocate memory", "Permission denied"].iter().any(|words| said.contains(words));
        match (output, status.code()) {
            (Ok(output), Some(0)) if !is_ours => Ok((output.map_err(ours)?, said)),
            (Ok(_), Some(1..)) if !is_ours => Err(Fault::Broken(format!("{name} refuses it: {said}"))),
            _ => Err(Fault::Host(format!("{name} ended with {status}: {said}"))),
        }
    }
}

/// As ffmpeg names itself, once it is known to have all that a cut needs.
pub fn version() -> Result<String> {
    let (text, _) = locate("ffprobe")
        .and(Call::new("ffmpeg")?.with("-version").run())
        .map_err(|fault| Fault::Host(fault.to_string()))?;
    let text = String::from_utf8_lossy(&text);
    if !text.contains("--enable-libx264") {
        return Err(Fault::Host(format!("this ffmpeg lacks libx264; {INSTALL}")));
    }
    Ok(text.split_whitespace().take(3).collect::<Vec<_>>().join(" "))
}

/// The length in seconds, and the first stream of pictures. It must have sound too.
fn probe(path: &Path, options: &str) -> Result<(f64, Value, String)> {
    let entries = "-of json -show_entries format=duration:stream=codec_type,nb_read_frames,width,height";
    let (text, errors) = Call::new("ffprobe")?.with(options).with(entries).input(path)?.run()?;
    let found: Value = serde_json::from_slice(&text)
        .map_err(|error| Fault::Host(format!("ffprobe's answer cannot be read: {error}")))?;
    let stream =
        |kind: &str| found["streams"].as_array().into_iter().flatten().find(|stream| stream["codec_type"] == kind);
    let length = found["format"]["duration"]
        .as_str()
        .and_then(|seconds| seconds.parse().ok())
        .filter(|seconds: &f64| seconds.is_finite());
    match (length, stream("video"), stream("audio")) {
        (Some(length), Some(video), Some(_)) => Ok((length, video.clone(), errors)),
        _ => Err(Fault::Broken("it lacks pictures, sound or a known length".into())),
    }
}

pub fn length(source: &Path) -> Result<f64> {
    Ok(probe(source, "")?.0)
}

/// `size` is rows, then columns.
pub fn cut(source: &Path, cut: Cut, [rows, columns]: [usize; 2], to: &Path) -> Result<Reel> {
    let call = Call::new("ffmpeg")?.with(&format!("-y -ss {}", cut.span().0)).input(source)?;
    call.with(&format!("-t {} -map 0:v:0 -map 0:a:0 -vf fps={FPS},scale={columns}:{rows}:flags=lanczos -pix_fmt yuv420p", cut.duration()))
        .with(&format!("-c:v libx264 -preset medium -crf 20 -threads 1 -c:a aac -ac 1 -ar {SAMPLE_RATE}"))
        .with("-fflags +bitexact -flags:v +bitexact -flags:a +bitexact -map_metadata -1 -map_chapters -1 -movflags +faststart -f mp4")
        .file(to)?
        .run()?;
    let (length, video, errors) = probe(to, "-count_frames")?;
    let frames: u32 = video["nb_read_frames"].as_str().and_then(|count| count.parse().ok()).unwrap_or_default();
    require!(errors.is_empty(), "its clip does not decode cleanly: {errors}");
    require!(
        [length, f64::from(frames) / f64::from(FPS)]
            .iter()
            .all(|length| (length - cut.duration()).abs() <= CUT_TOLERANCE),
        "its clip has {frames} frames in {length} s, and should last {} s",
        cut.duration()
    );
    Ok(Reel { path: to.into(), frames, size: [rows, columns] })
}
