//! Running ffmpeg and ffprobe. A file that they refuse is [`Fault::Broken`], and all else is ours.

use std::{
    env,
    ffi::OsStr,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf, absolute},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use crate::{Fault, Result, host};

pub(crate) const INSTALL: &str =
    "install it with `apt install ffmpeg`, `dnf install ffmpeg` or `conda install -c conda-forge ffmpeg`";
const PATIENCE: Duration = Duration::from_secs(600);
/// Two minutes of full-sized frames.
const MAX_OUTPUT_BYTES: u64 = 12 << 30;
const MAX_MESSAGE_BYTES: u64 = 2000;
/// Playlists are left out, since they name other files.
const CONTAINERS: &str = "mov,matroska,ogg,avi,mpeg,mpegts,flv,asf,wav,w64,aiff,mp3,flac,aac";

/// Where a program is on the `PATH`.
pub fn locate(program: &str) -> Result<PathBuf> {
    let found = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|dir| dir.join(program))
        .find(|path| path.is_file());
    found
        .and_then(|path| path.canonicalize().ok())
        .ok_or_else(|| Fault::Host(format!("this needs {program}, which is not on the PATH; {INSTALL}")))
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
    pub fn run(self) -> Result<(Vec<u8>, String)> {
        let whole = |output: &mut dyn BufRead| {
            let mut bytes = Vec::new();
            output.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        };
        self.stream(PATIENCE, whole)?
            .ok_or_else(|| Fault::Host(format!("ffmpeg took more than {} s", PATIENCE.as_secs())))
    }

    /// The same, for an output that is read as it comes. `None` if time runs out.
    pub fn stream<T: Send>(
        mut self,
        patience: Duration,
        read: impl FnOnce(&mut dyn BufRead) -> io::Result<T> + Send,
    ) -> Result<Option<(T, String)>> {
        let name = Path::new(self.0.get_program()).file_name().unwrap_or(OsStr::new("")).display().to_string();
        let ours = |error: io::Error| Fault::Host(format!("{name}: {error}"));
        let mut child =
            self.0.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(ours)?;
        let (pipe, mut errors) = child.stdout.take().zip(child.stderr.take()).expect("they are piped");
        let (done, outcome) = mpsc::channel();
        let (output, said) = thread::scope(|scope| {
            scope.spawn(move || _ = done.send(read(&mut BufReader::new(pipe))));
            let said = scope.spawn(move || {
                let mut first = Vec::new();
                _ = errors
                    .by_ref()
                    .take(MAX_MESSAGE_BYTES)
                    .read_to_end(&mut first)
                    .and_then(|_| io::copy(&mut errors, &mut io::sink()));
                String::from_utf8_lossy(&first).trim().replace('\n', " ")
            });
            (outcome.recv_timeout(patience).inspect_err(|_| _ = child.kill()), said.join().unwrap_or_default())
        });
        let status = child.wait().map_err(ours)?;
        let signs = [
            "No space left",
            "Cannot allocate memory",
            "Permission denied",
            "Unrecognized option",
            "Unknown encoder",
            "shared libraries",
        ];
        let is_ours = signs.iter().any(|words| said.contains(words));
        match (output, status.code()) {
            (Err(mpsc::RecvTimeoutError::Timeout), _) => Ok(None),
            (Ok(output), Some(0)) if !is_ours => Ok(Some((output.map_err(ours)?, said))),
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
