//! The evaluator's side.

use std::{
    cell::RefCell,
    io,
    net::SocketAddr,
    ops::Range,
    pin::pin,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Empty};
use hyper::{
    Request, Response, StatusCode,
    body::{Body, Bytes},
    client::conn::http1::{self, SendRequest},
    header,
};
use hyper_util::rt::TokioIo;
use regnal_chain::wallet::Signer;
use regnal_events::{
    Hotkey,
    witness::{Manifest, Submission},
};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, rustls};
use zstd::zstd_safe;

use super::{MAX_RANGE_BYTES, tls};
use crate::btauth;

const CONNECTIONS: usize = 2;
const PATIENCE: Duration = Duration::from_secs(30);
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(500);
/// By how much a frame may be longer than what it holds.
const FRAME_SLACK: u64 = 64 << 10;

/// Why a miner's server gave nothing.
#[derive(Debug, PartialEq)]
pub enum Trouble {
    /// It answered, and wrongly.
    Refused(String),
    NoZstd,
    /// It may have been our own network.
    Silent(String),
}

pub struct Client<'a> {
    address: SocketAddr,
    submission: Submission,
    miner: Hotkey,
    signer: &'a Signer,
    tls: TlsConnector,
    idle: RefCell<Vec<SendRequest<Empty<Bytes>>>>,
}

fn silent(error: impl std::fmt::Display) -> Trouble {
    Trouble::Silent(format!("its server does not answer ({error})"))
}

/// One frame that says its size, with no dictionary and nothing after it. It is unpacked straight
/// into a buffer of that size, so its window takes no memory.
fn unpack(frame: &[u8], length: usize) -> Option<Vec<u8>> {
    let is_plain = zstd_safe::get_frame_content_size(frame).ok()? == Some(length as u64)
        && zstd_safe::find_frame_compressed_size(frame) == Ok(frame.len())
        && zstd_safe::get_dict_id_from_frame(frame).is_none();
    is_plain.then(|| zstd::bulk::decompress(frame, length).ok())?.filter(|bytes| bytes.len() == length)
}

impl<'a> Client<'a> {
    pub fn new(address: SocketAddr, submission: Submission, miner: Hotkey, signer: &'a Signer) -> Self {
        Self {
            address,
            submission,
            miner,
            signer,
            tls: tls::connector(submission.certificate),
            idle: RefCell::default(),
        }
    }

    async fn connect(&self) -> Result<SendRequest<Empty<Bytes>>, Trouble> {
        let stream = TcpStream::connect(self.address)
            .await
            .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
            .map_err(silent)?;
        let stream =
            self.tls.connect(self.address.ip().into(), stream).await.map_err(|error: io::Error| {
                match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(_)) => {
                        Trouble::Refused("its server's certificate is not the one that it committed to".into())
                    }
                    _ => silent(error),
                }
            })?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(silent)?;
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn exchange(&self, target: &str, encoding: &str, most: u64) -> Result<Response<Bytes>, Trouble> {
        let idle = self.idle.borrow_mut().pop().filter(|sender| !sender.is_closed());
        let mut sender = if let Some(sender) = idle { sender } else { self.connect().await? };
        sender.ready().await.map_err(silent)?;
        let nonce = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let request = Request::get(target)
            .header(header::HOST, self.address.to_string())
            .header(header::ACCEPT_ENCODING, encoding);
        let request = btauth::sign(self.signer, self.miner, btauth::Subject::get(target), nonce)
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value));
        let (head, body) = sender
            .send_request(request.body(Empty::new()).expect("it is made of plain text"))
            .await
            .map_err(silent)?
            .into_parts();
        if head.status != StatusCode::OK {
            return Ok(Response::from_parts(head, Bytes::new()));
        }
        if body.size_hint().exact().is_none_or(|length| length > most) {
            return Err(Trouble::Refused("its server sends too much, or does not say how much".into()));
        }
        let bytes = body.collect().await.map_err(silent)?.to_bytes();
        self.idle.borrow_mut().push(sender);
        Ok(Response::from_parts(head, bytes))
    }

    /// A busy server is waited for without end, so the caller must bound the time.
    async fn get(&self, path: &str, encoding: &str, most: u64) -> Result<Response<Bytes>, Trouble> {
        let (target, mut failures) = (format!("/v1/models/{}/{path}", self.submission.manifest), 0);
        loop {
            let outcome = timeout(PATIENCE, self.exchange(&target, encoding, most))
                .await
                .unwrap_or_else(|_| Err(silent("30 s have passed")));
            let trouble = match outcome.map(|response| (response.status().as_u16(), response)) {
                Ok((200, response)) => return Ok(response),
                Ok((406, _)) => return Err(Trouble::NoZstd),
                Ok((429, _)) => None,
                Ok((status, _)) => Some(Trouble::Refused(format!("its server answers {status}"))),
                Err(trouble) => Some(trouble),
            };
            failures += u32::from(trouble.is_some());
            match trouble {
                Some(trouble) if failures == TRIES => return Err(trouble),
                _ => sleep(PAUSE).await,
            }
        }
    }

    pub async fn manifest(&self) -> Result<Bytes, Trouble> {
        Ok(self.get("manifest", "identity", Manifest::MAX_BYTES as u64).await?.into_body())
    }

    async fn range(&self, file: usize, offset: u64, length: u64) -> Result<Vec<u8>, Trouble> {
        let response = self
            .get(&format!("files/{file}?offset={offset}&length={length}"), "zstd, identity;q=0", length + FRAME_SLACK)
            .await?;
        let is_zstd = response.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding == "zstd");
        is_zstd.then(|| unpack(response.body(), length as usize)).flatten().ok_or(Trouble::NoZstd)
    }

    /// Gives those bytes of a file to `take`, in order. The outer error is one of `take`'s.
    pub async fn file<E>(
        &self,
        file: usize,
        bytes: Range<u64>,
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<Result<(), Trouble>, E> {
        if let Err(trouble) = self.range(0, 0, 1).await {
            return Ok(Err(trouble));
        }
        let offsets = stream::iter(bytes.clone().step_by(MAX_RANGE_BYTES as usize));
        let mut ranges = pin!(
            offsets
                .map(|offset| self.range(file, offset, MAX_RANGE_BYTES.min(bytes.end - offset)))
                .buffered(CONNECTIONS)
        );
        while let Some(range) = ranges.next().await {
            match range {
                Ok(bytes) => take(&bytes)?,
                Err(trouble) => return Ok(Err(trouble)),
            }
        }
        Ok(Ok(()))
    }
}
