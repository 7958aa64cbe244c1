//! A miner of the inference lane.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    routing::post,
};
use hyper::{
    HeaderMap, StatusCode,
    body::Bytes,
    header::{CONTENT_TYPE, HeaderValue},
};
use regnal_chain::wallet::Signer;
use regnal_events::{Digest, Hotkey};
use tokio::sync::watch;

use super::protocol::{self, Request};
use crate::{
    btauth::{self, Nonces},
    reax::decisions::{Decider, Decision},
};

/// What answers a pool's decisions.
pub trait Backend: Send + Sync + 'static {
    fn answer(&self, decisions: &[Decision]) -> impl Future<Output = Result<Vec<Vec<f64>>>> + Send;
}

impl Backend for Decider {
    async fn answer(&self, decisions: &[Decision]) -> Result<Vec<Vec<f64>>> {
        self.ask(decisions).await
    }
}

pub struct Miner<B> {
    pub signer: Arc<Signer>,
    /// Those whom it answers.
    pub validators: watch::Receiver<BTreeSet<Hotkey>>,
    /// Each with its manifest.
    pub pools: BTreeMap<String, (String, B)>,
}

impl<B: Backend> Miner<B> {
    pub fn routes(self) -> Router {
        Router::new()
            .route(protocol::PATH, post(Self::decide))
            .layer(DefaultBodyLimit::max(protocol::MAX_REQUEST_BYTES))
            .with_state(Arc::new((self, Nonces::default())))
    }

    async fn decide(
        State(served): State<Arc<(Self, Nonces)>>,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(HeaderMap, Vec<u8>), (StatusCode, String)> {
        let (Self { signer, validators, pools }, nonces) = &*served;
        let refuse = |status, reason: &str| (status, reason.to_owned());
        let (sender, nonce) = btauth::verify(&headers, signer.hotkey(), protocol::subject(Digest::of(&body)))
            .ok_or_else(|| refuse(StatusCode::UNAUTHORIZED, "the request is not signed for this miner"))?;
        if !validators.borrow().contains(&sender) {
            return Err(refuse(StatusCode::FORBIDDEN, "only validators with enough stake are answered"));
        } else if !nonces.admit(sender, nonce) {
            return Err(refuse(StatusCode::UNAUTHORIZED, "the request is old, or has been seen; check your clock"));
        }
        let request = Request::read(&body).map_err(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")))?;
        let (_, backend) = (pools.get(&request.pool).filter(|(manifest, _)| *manifest == request.manifest))
            .ok_or_else(|| refuse(StatusCode::CONFLICT, "this miner does not serve that pool with that manifest"))?;
        let answers = backend.answer(&request.decisions).await;
        let answers = answers.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))?;
        let (mut headers, body) = request.reply(&answers, signer, sender);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok((headers, body))
    }
}
