//! What a child gives up before it reads anyone else's bytes.

use std::{
    collections::BTreeMap,
    env, fmt, fs,
    path::{Path, PathBuf},
    thread,
};

use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, AccessNet, LandlockStatus, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
    path_beneath_rules,
};
use regnal_engine::ffmpeg;
use rustix::process::{self, Resource, Rlimit, Signal};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde::{Deserialize, Serialize};

use super::Sandbox;

/// The newest of Landlock's rights that are asked for. An older kernel gives those that it has.
const LANDLOCK: ABI = ABI::V6;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bounds {
    pub memory_bytes: u64,
    /// Whether to use Landlock and seccomp.
    pub is_confined: bool,
}

/// The files that a child needs, besides its temporary folder.
#[derive(Default)]
pub(super) struct Cell {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub has_gpu: bool,
}

/// What the kernel said that it put in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    /// The version of Landlock, if files are confined.
    pub landlock: Option<u32>,
    pub seccomp: bool,
    pub memory_bytes: Option<u64>,
}

impl Confinement {
    pub fn is_whole(&self) -> bool {
        self.landlock.is_some() && self.seccomp && self.memory_bytes.is_some()
    }
}

impl Cell {
    /// Landlock binds only the calling thread and those that it starts, so no other may exist yet.
    pub fn enter(self, bounds: Bounds) -> Confinement {
        // A failure does not matter: a child also ends when its pipes close.
        _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        let has_gpu = self.has_gpu;
        Confinement {
            memory_bytes: limit_memory(bounds),
            landlock: bounds.is_confined.then(|| self.confine_files().ok()).flatten().flatten(),
            seccomp: bounds.is_confined && confine_calls(has_gpu).is_ok(),
        }
    }

    fn confine_files(mut self) -> Result<Option<u32>> {
        // For counting cores. Not all of /proc, where root could read the node's environment.
        self.readable.extend(["/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/sys"].map(PathBuf::from));
        self.writable.push(env::temp_dir());
        if self.has_gpu {
            let variables = ["LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
            self.readable.extend(
                variables
                    .flat_map(|paths| env::split_paths(&paths).filter(|path| path.is_absolute()).collect::<Vec<_>>()),
            );
            self.readable.extend(["/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/dev/urandom"].map(PathBuf::from));
            self.readable.extend(["/proc/driver", "/proc/devices", "/proc/modules", "/proc/sys/vm"].map(PathBuf::from));
            let devices = fs::read_dir("/dev")?
                .flatten()
                .filter(|device| device.file_name().to_string_lossy().starts_with("nvidia"));
            self.writable
                .extend(devices.map(|device| device.path()).chain(["/proc/self/task".into(), "/dev/dxg".into()]));
        }
        restrict(&self.readable, &self.writable, &[])
    }
}

fn limit_memory(bounds: Bounds) -> Option<u64> {
    _ = fs::write("/proc/self/oom_score_adj", "1000");
    let limit = Some(
        process::getrlimit(Resource::Data).maximum.map_or(bounds.memory_bytes, |most| most.min(bounds.memory_bytes)),
    );
    process::setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit }).ok().and(limit)
}

/// Binds this thread, and all that it starts. Gives the version of Landlock, if that is in force.
fn restrict(readable: &[PathBuf], writable: &[PathBuf], programs: &[PathBuf]) -> Result<Option<u32>> {
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(LANDLOCK))?
        .handle_access(AccessNet::from_all(LANDLOCK))?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::ReadFile | AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(writable, AccessFs::from_all(LANDLOCK) & !AccessFs::Execute))?
        .add_rules(path_beneath_rules(programs, AccessFs::from_read(LANDLOCK)))?
        .restrict_self()?;
    Ok(match status.landlock {
        LandlockStatus::Available { effective_abi, .. } if status.ruleset != landlock::RulesetStatus::NotEnforced => {
            Some((effective_abi as u32).min(LANDLOCK as u32))
        }
        _ => None,
    })
}

/// Leaves this thread and its children one video to read, one folder to write to, ffmpeg to run, and no sockets.
fn restrict_to_ffmpeg(video: Option<&Path>, folder: &Path) -> Result<()> {
    // Its libraries are beside it, in a prefix such as /usr or a conda environment.
    let homes = ["ffmpeg", "ffprobe"]
        .into_iter()
        .flat_map(ffmpeg::locate)
        .flat_map(|program| [program.with_file_name("../lib"), program]);
    let libraries = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let libraries = env::split_paths(&libraries).filter(|path| path.is_absolute());
    let programs =
        Vec::from_iter(homes.chain(libraries).chain(["/usr", "/lib", "/lib64", "/nix/store"].map(PathBuf::from)));
    let readable = ["/etc/ld.so.cache", "/proc/cpuinfo", "/sys", "/dev/urandom", "/dev/null"]
        .map(Path::new)
        .into_iter()
        .chain(video);
    restrict(&Vec::from_iter(readable.map(PathBuf::from)), &[folder.into()], &programs)?;
    let sockets = [libc::SYS_socket, libc::SYS_io_uring_setup].map(|call| (call, Vec::new()));
    let filter = SeccompFilter::new(
        sockets.into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::ENOSYS as u32),
        env::consts::ARCH.try_into()?,
    )?;
    // A kernel without seccomp is reported where a worker starts.
    _ = seccompiler::apply_filter(&BpfProgram::try_from(filter)?);
    Ok(())
}

/// For a whole process, which has no other thread yet.
pub(super) fn enter_ffmpeg_cell(bounds: Bounds) -> Result<()> {
    limit_memory(bounds);
    if bounds.is_confined { restrict_to_ffmpeg(None, &env::temp_dir()) } else { Ok(()) }
}

impl Sandbox {
    /// Does the work on a thread whose children can read one video, write to one folder, and make no connection.
    pub fn around_ffmpeg<T: Send>(
        &self,
        video: Option<&Path>,
        folder: &Path,
        work: impl FnOnce() -> T + Send,
    ) -> Result<T> {
        let confined = || {
            self.bounds.is_confined.then(|| restrict_to_ffmpeg(video, folder)).transpose()?;
            Ok(work())
        };
        thread::scope(|scope| scope.spawn(confined).join().expect("a panic ends the process"))
    }
}

/// Files, memory, threads and time. There is no way to connect, start a program, signal another
/// process or change a file's mode.
fn confine_calls(has_gpu: bool) -> Result<()> {
    use libc::*;
    let mut allowed = vec![
        SYS_read,
        SYS_readv,
        SYS_pread64,
        SYS_write,
        SYS_writev,
        SYS_pwrite64,
        SYS_openat,
        SYS_close,
        SYS_lseek,
        SYS_fstat,
        SYS_newfstatat,
        SYS_statx,
        SYS_fstatfs,
        SYS_statfs,
        SYS_getdents64,
        SYS_readlinkat,
        SYS_faccessat,
        SYS_faccessat2,
        SYS_getcwd,
        SYS_fcntl,
        SYS_flock,
        SYS_fsync,
        SYS_fdatasync,
        SYS_ftruncate,
        SYS_mkdirat,
        SYS_unlinkat,
        SYS_renameat,
        SYS_renameat2,
        SYS_copy_file_range,
        SYS_sendfile,
        SYS_ppoll,
        SYS_mmap,
        SYS_munmap,
        SYS_mremap,
        SYS_mprotect,
        SYS_madvise,
        SYS_brk,
        SYS_futex,
        SYS_set_robust_list,
        SYS_rseq,
        SYS_membarrier,
        SYS_sched_yield,
        SYS_sched_getaffinity,
        SYS_getcpu,
        SYS_gettid,
        SYS_getpid,
        SYS_getuid,
        SYS_geteuid,
        SYS_rt_sigaction,
        SYS_rt_sigprocmask,
        SYS_rt_sigreturn,
        SYS_sigaltstack,
        SYS_restart_syscall,
        SYS_clock_gettime,
        SYS_clock_nanosleep,
        SYS_nanosleep,
        SYS_gettimeofday,
        SYS_getrandom,
        SYS_getrusage,
        SYS_sysinfo,
        SYS_uname,
        SYS_exit,
        SYS_exit_group,
    ];
    #[cfg(target_arch = "x86_64")]
    allowed.extend([
        SYS_open,
        SYS_stat,
        SYS_lstat,
        SYS_access,
        SYS_readlink,
        SYS_mkdir,
        SYS_unlink,
        SYS_rename,
        SYS_poll,
    ]);
    if has_gpu {
        allowed.extend([
            SYS_ioctl,
            SYS_eventfd2,
            SYS_pipe2,
            SYS_memfd_create,
            SYS_mlock,
            SYS_munlock,
            SYS_get_mempolicy,
            SYS_mbind,
        ]);
        allowed.extend([SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_bind, SYS_listen, SYS_setsockopt]);
    }
    let mut rules: BTreeMap<_, _> = allowed.into_iter().map(|call| (call, Vec::new())).collect();

    let first =
        |test, value: u64| SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value)?]);
    let is = |value: c_int| first(SeccompCmpOp::Eq, value as u64);
    rules.insert(SYS_clone, vec![first(SeccompCmpOp::MaskedEq(CLONE_THREAD as u64), CLONE_THREAD as u64)?]);
    rules.insert(SYS_tgkill, vec![is(std::process::id() as c_int)?]);
    rules.insert(SYS_prlimit64, vec![is(0)?]);
    rules.insert(SYS_prctl, vec![is(PR_SET_NAME)?, is(PR_GET_NAME)?, is(PR_GET_THP_DISABLE)?]);
    if has_gpu {
        // The driver opens a local socket of its own, and listens on it.
        rules.insert(SYS_socket, vec![is(AF_UNIX)?]);
    }
    // As if the call did not exist, so that a library tries the older one that it replaced.
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Errno(ENOSYS as u32),
        SeccompAction::Allow,
        env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?)
}

impl fmt::Display for Confinement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = self
            .landlock
            .map_or("files are NOT confined".into(), |version| format!("Landlock {version} confines files"));
        let calls = if self.seccomp { "seccomp bars the network" } else { "the network is NOT barred" };
        let memory = self.memory_bytes.map_or("is NOT limited".into(), |bytes| {
            format!("is limited to {:.1} GiB", bytes as f64 / f64::from(1 << 30))
        });
        write!(f, "{files}, {calls}, and memory {memory}")
    }
}
