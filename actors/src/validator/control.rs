//! The operator's socket: one JSON request and one JSON answer for each connection.
//!
//! It lies in a folder that only the node's user can enter, and is the only way in for an order.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    net::Shutdown,
    os::{
        fd::AsRawFd,
        unix::{self, fs::PermissionsExt},
    },
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use regnal_events::{Observation, Order, Rulebook};
use regnal_storage::{DataDir, durable};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::timeout,
};
use tracing::warn;

use super::{Running, Status};
use crate::{Competition, Ruling};

const MAX_REQUEST_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
enum Request {
    Status,
    Order { order: Value, reason: String, is_rehearsal: bool },
}

/// What an order led to, or would lead to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Consequences {
    pub sentences: Vec<String>,
    /// Each hotkey whose share of emission changes, or `burn`, with the share before and after.
    pub shares: Vec<(String, f64, f64)>,
}

pub fn status(data: &DataDir) -> Result<Status> {
    ask(data, &Request::Status)
}

pub fn order<R: Rulebook>(data: &DataDir, order: &Order<R>, reason: &str, is_rehearsal: bool) -> Result<Consequences> {
    ask(data, &Request::Order { order: serde_json::to_value(order)?, reason: reason.into(), is_rehearsal })
}

/// A socket's path can have only 107 bytes, so it is reached through its open folder.
fn socket(data: &DataDir) -> io::Result<(File, PathBuf)> {
    let dir = File::open(data.control())?;
    let path = format!("/proc/self/fd/{}/socket", dir.as_raw_fd());
    Ok((dir, path.into()))
}

fn ask<T: DeserializeOwned>(data: &DataDir, request: &Request) -> Result<T> {
    let mut stream = match socket(data).and_then(|(_dir, path)| unix::net::UnixStream::connect(path)) {
        Ok(stream) => stream,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("only the node's own user may ask it; run this as that user")
        }
        Err(_) => bail!("no node is running on {}; start it with `regnal run`", data.root().display()),
    };
    stream.set_read_timeout(Some(2 * PATIENCE))?;
    stream.write_all(&serde_json::to_vec(request)?)?;
    stream.shutdown(Shutdown::Write)?;
    let answer: Result<T, String> = serde_json::from_reader(io::BufReader::new(stream))
        .context("the node gave no answer that this release can read; see its log for whether it acted")?;
    answer.map_err(|error| anyhow!(error))
}

/// The caller holds the directory's lock, so any socket there is a dead node's.
pub(super) fn listen(data: &DataDir) -> Result<UnixListener> {
    durable::create_dir(&data.control())?;
    fs::set_permissions(data.control(), Permissions::from_mode(0o700))?;
    let (_dir, path) = socket(data)?;
    _ = fs::remove_file(&path);
    UnixListener::bind(path).with_context(|| format!("cannot make a socket in {}", data.control().display()))
}

pub(super) async fn serve<R: Competition>(running: &Running<R>, listener: UnixListener) {
    loop {
        let served = async { converse(running, listener.accept().await?.0).await };
        if let Err(error) = served.await {
            warn!("The operator's socket failed: {error:#}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn converse<R: Competition>(running: &Running<R>, mut stream: UnixStream) -> Result<()> {
    let mut request = Vec::new();
    timeout(PATIENCE, (&mut stream).take(MAX_REQUEST_BYTES).read_to_end(&mut request)).await??;
    let answer = answer(running, &request).await.map_err(|error| format!("{error:#}"));
    Ok(timeout(PATIENCE, stream.write_all(&serde_json::to_vec(&answer)?)).await??)
}

async fn answer<R: Competition>(running: &Running<R>, request: &[u8]) -> Result<Value> {
    const MISMATCH: &str = "the node does not understand this; use the same release of regnal, and its config";
    let Request::Order { order, reason, is_rehearsal } = serde_json::from_slice(request).context(MISMATCH)? else {
        return Ok(json!(running.status()));
    };
    let order = Observation::ordered(serde_json::from_value(order).context(MISMATCH)?, reason);
    let view = running.view.borrow().clone();
    let rule = |state, observation| Ruling::of(state, observation, &ToString::to_string);
    // An order is dated by the latest block, logged or not.
    let quiet = view.quiet.map(|header| Observation::Block { header, changes: Vec::new() });
    let dated = quiet.as_ref().map(|block| rule(&view.state, block)).transpose()?;
    let rehearsed = rule(dated.as_ref().map_or(&view.state, |ruling| &ruling.state), &order)?;

    let (before, after) = (view.state.payout(), rehearsed.state.payout());
    let hotkeys = before.shares.keys().chain(after.shares.keys().filter(|hotkey| !before.shares.contains_key(hotkey)));
    let shares = hotkeys.map(|hotkey| {
        let [before, after] = [&before, &after].map(|payout| payout.shares.get(hotkey).copied().unwrap_or_default());
        (hotkey.to_string(), before, after)
    });
    let shares = shares.chain([("burn".into(), before.burn, after.burn)]);
    let shares = shares.filter(|(_, before, after)| (before - after).abs() > 1e-12).collect();
    let sentences = if is_rehearsal { rehearsed.sentences } else { running.node.observe(order.clone()).await? };
    Ok(json!(Consequences { sentences, shares }))
}
