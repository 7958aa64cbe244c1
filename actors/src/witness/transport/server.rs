//! The miner's side. It gives its weights to validators, and to nobody else.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    fs::File,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use regnal_events::{
    Hotkey,
    witness::{Manifest, canonical},
};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    task::spawn_blocking,
    time::timeout,
};

use super::{Identity, MAX_RANGE_BYTES};
use crate::btauth;

const OLDEST_VIEW: Duration = Duration::from_secs(120);
const REQUESTS_OF_ONE: usize = 2;
const REQUESTS: usize = 4;
const CONNECTIONS: usize = 512;
/// For a handshake, and for the head of each request.
const PATIENCE: Duration = Duration::from_secs(10);
/// A download has no more time than this in all.
const CONNECTION_LIFE: Duration = Duration::from_secs(900);

/// Who may download, and when the chain last said so.
#[derive(Clone, Debug, Default)]
pub struct Voters(pub Option<(SystemTime, BTreeSet<Hotkey>)>);

pub struct Server {
    dir: PathBuf,
    manifest: Manifest,
    prefix: String,
    hotkey: Hotkey,
    voters: watch::Receiver<Voters>,
    traffic: Mutex<Traffic>,
}

#[derive(Default)]
struct Traffic {
    nonces: btauth::Nonces,
    under_way: BTreeMap<Hotkey, usize>,
}

/// A request that counts against the limits while it lasts.
struct Place<'a>(&'a Server, Hotkey);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.traffic().under_way.entry(self.1).and_modify(|count| *count -= 1);
    }
}

impl Server {
    pub fn new(dir: PathBuf, manifest: Manifest, hotkey: Hotkey, voters: watch::Receiver<Voters>) -> Self {
        Self {
            dir,
            prefix: format!("/v1/models/{}/", manifest.id()),
            manifest,
            hotkey,
            voters,
            traffic: Mutex::default(),
        }
    }

    pub async fn serve(self, listener: TcpListener, identity: Identity) -> Result<Infallible> {
        let (server, tls, room) = (Arc::new(self), identity.acceptor()?, Arc::new(Semaphore::new(CONNECTIONS)));
        loop {
            let permit = room.clone().acquire_owned().await?;
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(PATIENCE / 100).await;
                continue;
            };
            let (server, tls) = (server.clone(), tls.clone());
            tokio::spawn(timeout(CONNECTION_LIFE, async move {
                let (_permit, _) = (permit, stream.set_nodelay(true));
                let stream = timeout(PATIENCE, tls.accept(stream)).await.ok()?.ok()?;
                let service = service_fn(|request| server.clone().respond(request));
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(PATIENCE)
                    .serve_connection(TokioIo::new(stream), service)
                    .await
                    .ok()
            }));
        }
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().expect("nothing panics with the lock")
    }

    fn admit(&self, request: &Request<Incoming>) -> Result<Place<'_>, StatusCode> {
        let target = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
        let (sender, nonce) = target
            .and_then(|target| btauth::verify(request.headers(), self.hotkey, btauth::Subject::get(target.as_str())))
            .ok_or(StatusCode::FORBIDDEN)?;
        let may_download = |(seen, voters): &(SystemTime, BTreeSet<Hotkey>)| {
            seen.elapsed().unwrap_or_default() <= OLDEST_VIEW && voters.contains(&sender)
        };
        let Traffic { nonces, under_way } = &mut *self.traffic();
        if !(self.voters.borrow().0.as_ref().is_some_and(may_download) && nonces.admit(sender, nonce)) {
            tracing::info!(
                "A request of {sender} is refused: it is no validator with enough stake, a clock is wrong, or the chain is out of reach"
            );
            return Err(StatusCode::FORBIDDEN);
        }
        if under_way.values().sum::<usize>() >= REQUESTS || under_way.get(&sender) >= Some(&REQUESTS_OF_ONE) {
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        *under_way.entry(sender).or_default() += 1;
        Ok(Place(self, sender))
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> hyper::http::Result<Response<Full<Bytes>>> {
        match self.answer(&request).await {
            Ok((None, body)) => Response::builder().header(header::CONTENT_TYPE, "application/json").body(body.into()),
            Ok((Some(encoding), body)) => {
                Response::builder().header(header::CONTENT_ENCODING, encoding).body(body.into())
            }
            Err(status) => Response::builder().status(status).header(header::CONNECTION, "close").body(Full::default()),
        }
    }

    /// With its encoding.
    async fn answer(&self, request: &Request<Incoming>) -> Result<(Option<&'static str>, Vec<u8>), StatusCode> {
        let (place, path) = (self.admit(request)?, request.uri().path().strip_prefix(&self.prefix));
        if path == Some("manifest") {
            tracing::info!("{} begins to download the model", place.1);
            return Ok((None, canonical::json(&self.manifest)));
        }
        let file = path
            .and_then(|path| self.manifest.files.get(path.strip_prefix("files/")?.parse::<usize>().ok()?))
            .ok_or(StatusCode::NOT_FOUND)?;
        let fields =
            BTreeMap::from_iter(url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()));
        let number = |name: &str| fields.get(name)?.parse::<u64>().ok();
        let fits = |(offset, length): &(u64, u64)| {
            (1..=MAX_RANGE_BYTES.min(file.size.saturating_sub(*offset))).contains(length)
        };
        let (offset, length) =
            number("offset").zip(number("length")).filter(fits).ok_or(StatusCode::RANGE_NOT_SATISFIABLE)?;
        let path = self.dir.join(&file.name);
        let read = move || {
            let mut bytes = vec![0; length as usize];
            File::open(&path)
                .and_then(|file| file.read_exact_at(&mut bytes, offset))
                .inspect_err(|error| tracing::error!("{}: {error}", path.display()))?;
            zstd::bulk::compress(&bytes, 1)
        };
        Ok((
            Some("zstd"),
            spawn_blocking(read).await.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)?,
        ))
    }
}
