use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::Value;
use tempfile::{TempDir, tempdir};

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let (output, text) = (command.output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// It printed these, in this order.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        phrases.iter().fold(all.as_str(), |rest, phrase| {
            rest.split_once(phrase).unwrap_or_else(|| panic!("no {phrase:?} in turn in:\n{all}")).1
        });
        self
    }
}

/// A process that ends with the test.
pub struct Spawned(pub Child, BufReader<ChildStdout>);

impl Spawned {
    pub fn of(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap());
        Self(child, lines)
    }

    /// The next that it prints.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        line
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// An empty folder to work in.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(tempdir().unwrap())
    }

    /// With the demo's models and suites, and a little of its media.
    pub fn furnished() -> Self {
        let desk = Self::new();
        let demo = Path::new(env!("CARGO_MANIFEST_DIR")).join("demo");
        files(&demo).iter().for_each(|file| desk.write(file.strip_prefix(&demo).unwrap(), fs::read(file).unwrap()));
        desk.run("demo-media media --per-dataset 30").exits(0);
        desk
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_regnal"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).env("XDG_CACHE_HOME", self.path("cache"));
        command.env("XDG_STATE_HOME", self.path("state")).env("CUDA_VISIBLE_DEVICES", "").env_remove("REGNAL_LOG");
        command.env("REGNAL_BACKUP_PASSWORD", "open sesame");
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// Replaces `to` with a copy of the folder `from`.
    pub fn copy(&self, from: &str, to: &str) {
        _ = fs::remove_dir_all(self.path(to));
        for file in files(&self.path(from)).into_iter().filter(|file| file.is_file()) {
            self.write(Path::new(to).join(file.strip_prefix(self.path(from)).unwrap()), fs::read(&file).unwrap());
        }
    }

    /// Each reign's model and blocks.
    pub fn reigns(&self, log: &str) -> Vec<String> {
        let reign =
            |line: &Value| format!("{} {}-{}", line["model"].as_str().unwrap(), line["from_block"], line["to_block"]);
        self.run(&format!("history {log} --json")).exits(0).lines().iter().map(reign).collect()
    }
}

pub fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}
