//! A dashboard and a read-only API. They read only an export, so they show nothing that is sealed and
//! never hold up a node.

mod api;
mod index;
mod server;
mod shown;
mod watched;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, RwLock},
    thread,
};

use anyhow::Result;
use regnal_events::{Rulebook, gas::Gas, reax::Reax, witness::Witness};
use regnal_storage::{History, replay::rulebook_of};
use tokio::sync::watch;

#[cfg(feature = "node")]
pub use self::watched::attach;
pub use self::{
    index::Index,
    shown::{Run, Shown, link, panel},
    watched::Watched,
};
use crate::{
    output::{Output, Verdict},
    research::chronicle::require_gas,
};

pub const USUAL_ADDRESS: &str = "127.0.0.1:9635";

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
    pub fn of(log: &std::path::Path, listen: SocketAddr) -> Self {
        Self { log: log.into(), listen, attached: false }
    }

    #[cfg(feature = "node")]
    pub fn beside_node(data: &std::path::Path, listen: SocketAddr) -> Result<std::process::Child> {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        attach(command.arg("serve").arg(data).args(["--listen", &listen.to_string()]).env_clear())
    }

    pub fn run(self, output: Output) -> Result<Verdict> {
        let (watched, history) = Watched::open(&self.log, self.attached)?;
        let serve = match rulebook_of(history.source())?.as_str() {
            Reax::NAME => Self::serve::<Reax>,
            Witness::NAME => Self::serve::<Witness>,
            _ => require_gas(&history).map(|()| Self::serve::<Gas>)?,
        };
        serve(self, history, watched, output)
    }

    fn serve<R: Shown>(self, history: History, watched: Watched, output: Output) -> Result<Verdict> {
        let index = Arc::new(RwLock::new(Index::<R>::of(history)?));
        let (grown, growth) = watch::channel(());
        let followed = index.clone();
        thread::spawn(move || follow(&watched, &followed, &grown));
        server::serve(self.listen, index, growth, output).map(|()| Verdict::Done)
    }
}

fn follow<R: Shown>(watched: &Watched, index: &RwLock<Index<R>>, grown: &watch::Sender<()>) {
    loop {
        let history = watched.look_again();
        let mut index = index.write().expect("no reader writes");
        let before = (index.size(), index.trouble.take());
        index.trouble = history.and_then(|history| index.extend(history)).err().map(|error| {
            tracing::debug!("The log cannot be read: {error:#}");
            "The log cannot be read just now, or no longer extends what is shown here".into()
        });
        if before != (index.size(), index.trouble.clone()) {
            grown.send_replace(());
        }
    }
}
