//! Packages that registered miners upload to the operator's store. Nothing can be read back.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header::CONTENT_LENGTH},
    routing::{get, put},
};
use futures::StreamExt;
use regnal_chain::wallet::Signer;
use regnal_events::{Digest, Hotkey};
use regnal_storage::durable::{self, Access};
use regnal_web::{Url, below};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tokio::{net::TcpListener, sync::watch, time::timeout};
use walkdir::WalkDir;

use super::{Running, bytes, monitor::serve_apart};
use crate::{
    Competition, Surroundings, View,
    btauth::{self, Subject, now},
};

const FOLDER: &str = "uploads";
const CLOCKS_DIFFER: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 16;
const SILENCE: Duration = Duration::from_secs(60);
const LONGEST: Duration = Duration::from_secs(2 * 3600);

type Refusal = (StatusCode, String);

struct Desk<R: Competition> {
    hotkey: Hotkey,
    store: PathBuf,
    budget_bytes: u64,
    view: watch::Receiver<View<R>>,
    surroundings: Arc<Surroundings>,
    /// Each sender's latest nonce, and the size of its upload while that lasts.
    senders: Mutex<BTreeMap<Hotkey, (u128, Option<u64>)>>,
}

/// Gives up a sender's room, however its upload ends.
struct Turn<'a, R: Competition>(&'a Desk<R>, Hotkey);

fn folder_of(hotkey: &Hotkey) -> String {
    format!("{FOLDER}/{:.24}", Digest::of(hotkey.0))
}

/// It is short, since a commitment has little room.
pub fn key_of(hotkey: &Hotkey, file_hash: &Digest) -> String {
    format!("{}/{file_hash:.24}.zip", folder_of(hotkey))
}

fn subject(target: &str, body: Digest) -> Subject<'_> {
    Subject { method: "PUT", target, body }
}

fn ours(error: impl std::fmt::Display) -> Refusal {
    tracing::warn!("An upload cannot be stored: {error}");
    (StatusCode::INTERNAL_SERVER_ERROR, "the validator cannot store it just now".into())
}

pub(super) fn serve<R: Competition>(running: &Running<R>, hotkey: Hotkey, listener: TcpListener) -> Result<()> {
    ensure!(
        running.view.borrow().state.rulebook().upload_terms().is_some(),
        "these rules take no uploads; remove `uploads.listen`"
    );
    let store = running.surroundings.host.folder().context("uploads need a folder as `models.store`")?.to_owned();
    durable::create_dir(&store.join(FOLDER))?;
    let (view, surroundings) = (running.view.clone(), running.surroundings.clone());
    let desk = Desk {
        hotkey,
        store,
        budget_bytes: bytes(running.config.uploads.gib),
        view,
        surroundings,
        senders: Mutex::default(),
    };
    let routes = Router::new().route("/v1/uploads", get(async move || json!({"hotkey": hotkey}).to_string())).route(
        "/v1/uploads/{file_hash}",
        put(async |State(desk): State<Arc<Desk<R>>>, request| desk.take(request).await),
    );
    serve_apart(routes.with_state(desk.into()), listener);
    Ok(())
}

impl<R: Competition> Desk<R> {
    async fn take(&self, request: Request) -> Result<String, Refusal> {
        let refuse = |status, reason: &str| (status, reason.to_owned());
        let (head, body) = request.into_parts();
        let file_hash: Option<Digest> = head.uri.path().rsplit('/').next().and_then(|hash| hash.parse().ok());
        let file_hash =
            file_hash.ok_or(refuse(StatusCode::BAD_REQUEST, "the path must end in the package's SHA-256"))?;
        let (sender, nonce) = btauth::verify(&head.headers, self.hotkey, subject(head.uri.path(), file_hash))
            .ok_or(refuse(StatusCode::UNAUTHORIZED, "the request is not signed for this validator"))?;
        let size = head.headers.get(CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok());
        let _turn =
            self.admit(sender, nonce, size.ok_or(refuse(StatusCode::LENGTH_REQUIRED, "state its Content-Length"))?)?;

        let key = key_of(&sender, &file_hash);
        let path = self.store.join(&key);
        durable::create_dir(durable::parent(&path)).map_err(ours)?;
        let (mut draft, mut hasher) =
            (durable::draft(durable::parent(&path), Access::Owner).map_err(ours)?, Sha256::new());
        let (mut chunks, cut_short) =
            (body.into_data_stream(), || refuse(StatusCode::REQUEST_TIMEOUT, "the upload stalled or broke off"));
        let copy = async {
            while let Some(chunk) = timeout(SILENCE, chunks.next()).await.map_err(|_| cut_short())? {
                let chunk = chunk.map_err(|_| cut_short())?;
                hasher.update(&chunk);
                draft.write_all(&chunk).map_err(ours)?;
            }
            Result::<(), Refusal>::Ok(())
        };
        timeout(LONGEST, copy).await.map_err(|_| cut_short())??;
        if Digest::from(hasher) != file_hash {
            return Err(refuse(StatusCode::BAD_REQUEST, "the body does not have the hash in the path"));
        }
        durable::publish(draft, &path).map_err(ours)?;
        tracing::info!("{sender} has uploaded {key}");
        Ok(json!({"key": key}).to_string())
    }

    fn admit(&self, sender: Hotkey, nonce: u128, size: u64) -> Result<Turn<'_, R>, Refusal> {
        let (state, mut senders) =
            (self.view.borrow().state.clone(), self.senders.lock().expect("a panic ends the process"));
        let terms = state.rulebook().upload_terms().ok_or_else(|| ours("the rules take none"))?;
        let (last_nonce, under_way) = senders.get(&sender).copied().unwrap_or_default();
        let coming = Vec::from_iter(senders.values().filter_map(|(_, size)| *size));
        let refusal = if state.chain().uid(&sender).is_none() {
            Some((StatusCode::FORBIDDEN, "the hotkey is not registered on this subnet".into()))
        } else if nonce <= last_nonce || nonce.abs_diff(now()) > CLOCKS_DIFFER.as_nanos() {
            Some((StatusCode::UNAUTHORIZED, "the request is old, or has been seen; check your clock".into()))
        } else if size > terms.limit_mib.saturating_mul(1 << 20) {
            Some((StatusCode::PAYLOAD_TOO_LARGE, format!("a package may have {} MiB", terms.limit_mib)))
        } else if under_way.is_some() || coming.len() >= AT_ONCE {
            Some((StatusCode::TOO_MANY_REQUESTS, "other uploads are under way; try again later".into()))
        } else {
            None
        };
        refusal.map_or(Ok(()), Err)?;

        let registered = Vec::from_iter(state.chain().uids().keys().map(|hotkey| self.store.join(folder_of(hotkey))));
        let wanted = Vec::from_iter(terms.wanted_keys.iter().map(|key| self.store.join(key)));
        let stored = self.sweep(&self.store.join(folder_of(&sender)), &registered, &wanted);
        let (usage, needed) = (self.surroundings.shelf.usage().map_err(ours)?, size + coming.iter().sum::<u64>());
        if stored + needed > self.budget_bytes || needed > usage.free_bytes.saturating_sub(usage.reserve_bytes) {
            tracing::warn!("An upload is refused for lack of room; raise `uploads.gib`, or free some disk");
            return Err((
                StatusCode::INSUFFICIENT_STORAGE,
                "the validator has no room for it; tell its operator".into(),
            ));
        }
        senders.insert(sender, (nonce, Some(size)));
        Ok(Turn(self, sender))
    }

    /// Makes room, and gives the size of what is left. Besides what the rules want, the sender keeps
    /// its latest upload, whose commitment may still be sealed, and a deregistered hotkey keeps nothing.
    fn sweep(&self, senders: &Path, registered: &[PathBuf], wanted: &[PathBuf]) -> u64 {
        let files = WalkDir::new(self.store.join(FOLDER)).min_depth(2).into_iter().flatten();
        let mut files = Vec::from_iter(files.filter_map(|file| Some((file.metadata().ok()?, file.into_path()))));
        files.sort_by_key(|(metadata, _)| Reverse(metadata.modified().ok()));
        let mut own = 0;
        let stays = |(_, path): &(_, PathBuf)| {
            let (folder, is_wanted) = (durable::parent(path), wanted.contains(path));
            own += usize::from(folder == senders && !is_wanted);
            let is_spare = if folder == senders { own > 1 } else { !registered.iter().any(|known| known == folder) };
            is_wanted || !is_spare || fs::remove_file(path).is_err()
        };
        files.into_iter().filter(stays).map(|(metadata, _)| metadata.len()).sum()
    }
}

impl<R: Competition> Drop for Turn<'_, R> {
    fn drop(&mut self) {
        self.0.senders.lock().expect("a panic ends the process").entry(self.1).or_default().1 = None;
    }
}

/// The miner's side.
pub fn send(validator: &Url, signer: &Signer, package: &Path, file_hash: Digest) -> Result<()> {
    let answer = |response: Result<ureq::http::Response<ureq::Body>, ureq::Error>| {
        let mut response = response.map_err(regnal_web::describe)?;
        let text = response.body_mut().with_config().limit(1 << 16).read_to_string().unwrap_or_default();
        if !response.status().is_success() {
            bail!("the validator answers {}: {}", response.status(), crate::competition::tidy(&text));
        }
        serde_json::from_str::<Value>(&text).context("no validator takes uploads there")
    };
    let (agent, desk) = (regnal_web::agent(), below(validator, ["v1", "uploads"]));
    let receiver = serde_json::from_value(answer(agent.get(desk.as_str()).call())?["hotkey"].take())?;
    // A proxy may serve it below a path, which the validator does not see.
    let headers = btauth::sign(signer, receiver, subject(&format!("/v1/uploads/{file_hash}"), file_hash), now());
    let request = agent.put(below(&desk, [file_hash.to_string().as_str()]).as_str()).header("Expect", "100-continue");
    let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let request = request.config().timeout_per_call(Some(LONGEST)).timeout_await_100(Some(SILENCE)).build();
    answer(request.send(File::open(package)?)).map(drop)
}
