//! A dashboard and a read-only API. They read only an export, so they show nothing that is sealed and
//! never hold up a node.

mod api;
mod index;
mod server;
mod shown;

use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    process,
    sync::{Arc, RwLock},
    thread,
    time::Duration,
};

use anyhow::Result;
use regnal_events::{Rulebook, gas::Gas, reax::Reax, witness::Witness};
use regnal_storage::{DataDir, History, replay::rulebook_of};
use tokio::sync::watch;

use self::index::Index;
pub use self::shown::{Run, Shown};
use crate::{
    output::{Output, Verdict},
    research::chronicle::require_gas,
};

pub const USUAL_ADDRESS: &str = "127.0.0.1:9635";
const LOOK_AT_DISK: Duration = Duration::from_millis(250);
/// A block.
const LOOK_AT_URL: Duration = Duration::from_secs(12);

/// Serve a log's dashboard and JSON API, and keep them current
#[derive(clap::Args)]
#[command(after_help = "Example: regnal serve https://example.org/log")]
pub struct Serve {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    /// An IP address and port
    #[arg(long, default_value = USUAL_ADDRESS)]
    listen: SocketAddr,
    /// Wait for the log to begin, and end when stdin closes
    #[arg(long, hide = true)]
    attached: bool,
}

impl Serve {
    #[cfg(feature = "node")]
    pub fn of(log: &Path, listen: SocketAddr) -> Self {
        Self { log: log.into(), listen, attached: false }
    }

    /// In a process of its own, so that nothing a reader does can end a validator. It lasts as long as the handle.
    #[cfg(feature = "node")]
    pub fn beside_node(data: &Path, listen: SocketAddr) -> Result<process::Child> {
        use std::process::{Command, Stdio};
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").arg(data).args(["--attached", "--json", "--listen", &listen.to_string()]).env_clear();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .map_err(|error| anyhow::anyhow!("cannot start the dashboard: {error}"))
    }

    pub fn run(self, output: Output) -> Result<Verdict> {
        // Opening the store would lock a node out of it.
        let data = DataDir::new(&self.log);
        let log = if self.attached || data.holds_log() { data.export() } else { self.log.clone() };
        if self.attached {
            thread::spawn(|| {
                _ = io::copy(&mut io::stdin(), &mut io::sink());
                process::exit(0)
            });
            while !log.join("checkpoint").exists() {
                thread::sleep(LOOK_AT_DISK);
            }
        }
        let cache = if log.exists() { PathBuf::new() } else { crate::places::cache()? };
        let history = History::open(&log, &cache)?;
        let serve = match rulebook_of(history.source())?.as_str() {
            Reax::NAME => Self::serve::<Reax>,
            Witness::NAME => Self::serve::<Witness>,
            _ => require_gas(&history).map(|()| Self::serve::<Gas>)?,
        };
        serve(self, history, log, cache, output)
    }

    fn serve<R: Shown>(self, history: History, log: PathBuf, cache: PathBuf, output: Output) -> Result<Verdict> {
        let index = Arc::new(RwLock::new(Index::<R>::of(history)?));
        let (grown, growth) = watch::channel(());
        let followed = index.clone();
        thread::spawn(move || follow(&log, &cache, &followed, &grown));
        server::serve(self.listen, index, growth, output).map(|()| Verdict::Done)
    }
}

fn follow<R: Shown>(log: &Path, cache: &Path, index: &RwLock<Index<R>>, grown: &watch::Sender<()>) {
    loop {
        thread::sleep(if log.exists() { LOOK_AT_DISK } else { LOOK_AT_URL });
        let history = History::open(log, cache);
        let mut index = index.write().expect("no reader writes");
        let before = (index.size(), index.trouble.take());
        index.trouble = history.map_err(Into::into).and_then(|history| index.extend(history)).err().map(|error| {
            tracing::debug!("The log cannot be read: {error:#}");
            "The log cannot be read just now, or no longer extends what is shown here".into()
        });
        if before != (index.size(), index.trouble.clone()) {
            grown.send_replace(());
        }
    }
}
