//! Engines in containers, through Podman's or Docker's own command.

use std::{
    fs::{self, Permissions},
    io::{Read, Seek},
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rand_core::{OsRng, RngCore};
use regnal_config::Engines;
use regnal_events::{
    Digest,
    reax::{
        Image,
        engines::{Model, SessionRules},
    },
};
use tempfile::TempDir;

use super::{
    gauge::{self, Gauge},
    screening::architecture,
    session::{Engine, Lapse, Runtime, Timed},
    socket::Socket,
};
use crate::reax::decisions::Decision;

const PATIENCE: Duration = Duration::from_secs(120);
const PULL_PATIENCE: Duration = Duration::from_secs(1800);
const USER: &str = "10002:10002";
const MOST_PROCESSES: &str = "4096";
/// What the runtime's command needs of the node's environment, in which secrets may be.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "TMPDIR", "XDG_", "DBUS_", "DOCKER_", "CONTAINER"];

#[derive(Clone)]
pub struct Containers {
    config: Arc<Engines>,
    /// Marks this node's containers.
    label: String,
}

struct Container {
    runtime: Containers,
    name: String,
    socket: Socket,
    drain: Duration,
    is_frozen: bool,
    gauge: Option<Gauge>,
    /// Without a GPU, the most main memory that it has been seen with.
    peak_bytes: u64,
    _folder: TempDir,
}

#[derive(Debug, thiserror::Error)]
#[error("`{command}` fails: {message}")]
pub(super) struct Exited {
    command: String,
    code: Option<i32>,
    message: String,
}

/// Gives the start of what it printed.
pub(super) fn output(command: &mut Command, patience: Duration) -> Result<String> {
    let (program, mut file) = (command.get_program().display().to_string(), tempfile::tempfile()?);
    let inherited =
        std::env::vars_os().filter(|(name, _)| INHERITED.iter().any(|start| name.to_string_lossy().starts_with(start)));
    let mut errors = tempfile::tempfile()?;
    command.env_clear().envs(inherited).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(errors.try_clone()?);
    let (mut child, deadline) =
        (command.spawn().with_context(|| format!("cannot start {program}"))?, Instant::now() + patience);
    while child.try_wait()?.is_none() && Instant::now() < deadline {
        sleep(Duration::from_millis(5));
    }
    _ = child.kill();
    let (status, text) = (child.wait()?, |file: &mut fs::File| {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.take(1 << 16).read_to_end(&mut bytes))
            .map(|_| String::from_utf8_lossy(&bytes).trim().to_owned())
    });
    if !status.success() {
        let message =
            if status.code().is_some() { text(&mut errors)? } else { format!("it took over {} s", patience.as_secs()) };
        bail!(Exited { command: program, code: status.code(), message });
    }
    Ok(text(&mut file)?)
}

impl Containers {
    /// `owner` tells this node's containers from any others.
    pub fn new(config: Engines, owner: Digest) -> Self {
        Self { config: config.into(), label: format!("regnal.owner={owner:.16}") }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.config.runtime[0]);
        command.args(&self.config.runtime[1..]).args(arguments);
        command
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        output(&mut self.command(arguments), PATIENCE)
    }

    pub fn version(&self) -> Result<String> {
        let version = self.run(&["info"]).and_then(|_| self.run(&["--version"]));
        version.context("no container runtime works, and an image is never run without one; install Podman or Docker, or correct `engines.runtime`")
    }

    fn remove(&self, name: &str) -> Result<()> {
        // A frozen process cannot be killed.
        _ = self.run(&["unpause", name]);
        _ = self.run(&["kill", name]);
        self.run(&["rm", "--force", "--volumes", name]).map(drop)
    }

    fn launch(&self, name: &str, image: &Image, model: &Model, folder: &std::path::Path) -> Result<()> {
        let Engines { gpu, cpus, memory_gib, models, .. } = &*self.config;
        let weights =
            &models.get(&model.name).with_context(|| format!("{} is not under [engines.models]", model.name))?.weights;
        let weights = fs::canonicalize(weights).with_context(|| format!("cannot find {}", weights.display()))?;
        ensure!(
            !weights.to_string_lossy().contains(':'),
            "a runtime cannot mount {}; move it to a path with no colon",
            weights.display()
        );
        let (memory, is_podman) = (format!("{}m", (memory_gib * 1024.0) as u64), self.version()?.starts_with("podman"));
        let cpus = cpus.min(std::thread::available_parallelism()?.get() as f64);
        let options = [
            ["--name", name],
            ["--label", &self.label],
            ["--pull", "never"],
            ["--network", "none"],
            ["--ipc", "private"],
            ["--cap-drop", "all"],
            ["--security-opt", "no-new-privileges"],
            ["--user", USER],
            ["--tmpfs", "/tmp:rw,exec,nosuid,nodev,mode=1777"],
            ["--volume", &format!("{}:/model:ro", weights.display())],
            ["--volume", &format!("{}:/io", folder.display())],
            ["--cpus", &cpus.to_string()],
            ["--memory", &memory],
            ["--memory-swap", &memory],
            ["--pids-limit", MOST_PROCESSES],
            ["--ulimit", &format!("nproc={MOST_PROCESSES}")],
            ["--ulimit", "nofile=8192"],
            ["--ulimit", "core=0"],
            ["--log-driver", "json-file"],
            ["--log-opt", "max-size=1m"],
            ["--env", "RUNTIME_UDS=/io/engine.sock"],
            ["--env", "S1M_INTERNAL_TOKEN_FILE=/io/token"],
            ["--env", "HF_HUB_OFFLINE=1"],
            ["--env", &format!("REAX_MODEL={}", model.id)],
        ];
        let mut command = self.command(&["run", "--detach", "--read-only", "--no-healthcheck"]);
        command.args(options.as_flattened());
        if is_podman {
            command.args(["--read-only-tmpfs=false", "--http-proxy=false", "--systemd=false"]);
        }
        command.args(gpu.map(|gpu| {
            if is_podman { format!("--device=nvidia.com/gpu={gpu}") } else { format!("--gpus=device={gpu}") }
        }));
        output(command.arg(image.to_string()), PATIENCE).map(drop).map_err(|error| match error.downcast_ref() {
            Some(Exited { code: Some(126 | 127), .. }) => {
                error.context(Lapse("has a command that cannot be started".into()))
            }
            _ => error,
        })
    }
}

impl Runtime for Containers {
    fn prepare(&self) -> Result<()> {
        self.version()?;
        self.run(&["ps", "--all", "--quiet", "--filter", &format!("label={}", self.label)])?
            .lines()
            .try_for_each(|name| self.remove(name))
    }

    fn pull(&self, image: &Image) -> Result<bool> {
        let inspect = || self.run(&["image", "inspect", "--format", "{{.Architecture}}", &image.to_string()]);
        let is_new = inspect().is_err();
        if is_new {
            output(&mut self.command(&["pull", "--quiet", &image.to_string()]), PULL_PATIENCE)?;
        }
        let built_for = inspect()?;
        ensure!(
            built_for == architecture(),
            "{image} is built for {built_for}, and this machine is {}",
            architecture()
        );
        Ok(is_new)
    }

    fn discard(&self, image: &Image) {
        _ = self.run(&["rmi", &image.to_string()]).inspect_err(|error| tracing::warn!("{error:#}"));
    }

    fn start(&self, image: &Image, model: &Model, rules: &SessionRules, deadline: Instant) -> Result<Box<dyn Engine>> {
        // In memory, so that what the engine writes there counts against its limit and not against the log's disk.
        let folder = tempfile::Builder::new()
            .prefix("regnal-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/dev/shm")?;
        let (shared, token) = (folder.path().join("io"), format!("{:016x}{:016x}", OsRng.next_u64(), OsRng.next_u64()));
        fs::create_dir(&shared)?;
        fs::write(shared.join("token"), &token)?;
        fs::set_permissions(shared.join("token"), Permissions::from_mode(0o644))?;
        fs::set_permissions(&shared, Permissions::from_mode(0o1777))?;
        let container = Container {
            runtime: self.clone(),
            name: format!("regnal-{:016x}", OsRng.next_u64()),
            socket: Socket { path: shared.join("engine.sock"), token },
            drain: Duration::from_millis(rules.drain_ms),
            is_frozen: false,
            gauge: self.config.gpu.map(Gauge::start).transpose()?,
            peak_bytes: 0,
            _folder: folder,
        };
        self.launch(&container.name, image, model, &shared)?;
        let deadline = deadline.min(Instant::now() + Duration::from_secs(rules.start_seconds.0));
        while !container.socket.is_healthy() {
            if self.run(&["inspect", "--format", "{{.State.Running}}", &container.name])? != "true" {
                let last = self.command(&["logs", "--tail", "5", &container.name]).output()?;
                let words = String::from_utf8_lossy(&[last.stdout, last.stderr].concat()).into_owned();
                return Err(anyhow::anyhow!("its last words were {words:.1000?}")
                    .context(Lapse("ended before it was ready".into())));
            }
            ensure!(Instant::now() < deadline, Lapse(format!("was not ready within {} s", rules.start_seconds.0)));
            sleep(Duration::from_millis(200));
        }
        Ok(Box::new(container))
    }
}

impl Engine for Container {
    fn ask(
        &mut self,
        decisions: &[Decision],
        concurrency: usize,
        patience: Duration,
        deadline: Instant,
    ) -> Result<Timed> {
        let timed = self.socket.ask(decisions, concurrency, patience, deadline)?;
        if self.gauge.is_none() {
            let usage = self.runtime.run(&["stats", "--no-stream", "--format", "{{.MemUsage}}", &self.name])?;
            self.peak_bytes = self.peak_bytes.max(gauge::bytes(&usage)?);
        }
        Ok(timed)
    }

    fn freeze(&mut self, is_frozen: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_frozen, is_frozen) != is_frozen {
            self.runtime.run(&[if is_frozen { "pause" } else { "unpause" }, &self.name])?;
            is_frozen.then(|| sleep(self.drain));
        }
        Ok(())
    }

    fn memory_mib(&mut self) -> Result<u64> {
        self.gauge.take().map_or(Ok(self.peak_bytes.div_ceil(1 << 20)), Gauge::added_mib)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        _ = self.runtime.remove(&self.name).inspect_err(|error| tracing::debug!("{error:#}"));
    }
}
