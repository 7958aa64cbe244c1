//! The engine API: our server of it, and the client of someone else's.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    routing::{get, post},
};
use hyper::{HeaderMap, StatusCode, body::Bytes, header::CONTENT_TYPE};
use regnal_events::Digest;
use regnal_web::{Url, below};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{Asked, Decider, Decision, Members, Reference};
use crate::{btauth, generators::miners::at_once};

pub const DECIDE: &str = "/internal/v1/decide";
pub const TOKEN_HEADER: &str = "x-s1m-internal-token";
pub const MAX_REPLY_BYTES: usize = 256 << 10;
/// An image of 4 MiB in base64, and the rest.
const MAX_REQUEST_BYTES: usize = 6 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Call<'a> {
    deadline_unix_ms: Option<u64>,
    #[serde(borrow)]
    state: &'a RawValue,
    #[serde(borrow)]
    questions: Members<Asked<'a>>,
    #[serde(default)]
    images: Vec<String>,
}

pub fn request(decision: &Decision, patience: Duration) -> String {
    let (id, deadline) = (fastrand::u128(..), btauth::now() / 1_000_000 + patience.as_millis());
    let mut json = format!("{{\"request_id\":\"{id:032x}\",\"deadline_unix_ms\":{deadline},");
    decision.write(&mut json);
    json + "}"
}

pub fn routes(decider: Decider, token: &str) -> Router {
    Router::new()
        .route("/health", get(async || "ok"))
        .route(DECIDE, post(decide))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(Arc::new((decider, Digest::of(token))))
}

async fn decide(
    State(served): State<Arc<(Decider, Digest)>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<impl axum::response::IntoResponse, (StatusCode, String)> {
    let (decider, token) = &*served;
    // Hashes are compared, so that the time taken says nothing of the token.
    if headers.get(TOKEN_HEADER).map(Digest::of) != Some(*token) {
        return Err((StatusCode::UNAUTHORIZED, "send the token as X-S1M-Internal-Token".into()));
    }
    let read = || {
        let Call { deadline_unix_ms, state, questions, images } = serde_json::from_slice(&body)?;
        ensure!(images.is_empty(), "this engine reads text only");
        let left =
            deadline_unix_ms.map(|ms| Duration::from_millis(ms.saturating_sub((btauth::now() / 1_000_000) as u64)));
        Ok((Decision::read(state, questions)?, left.unwrap_or(PATIENCE)))
    };
    let (decision, left) = read().map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")))?;
    let answers = tokio::time::timeout(left, decider.ask(std::slice::from_ref(&decision))).await;
    let answers = answers.map_err(|_| (StatusCode::GATEWAY_TIMEOUT, "the deadline has passed".into()))?;
    let answers = answers.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))?;
    Ok((
        [(CONTENT_TYPE, "application/json")],
        json!({"answers": {&decision.name: decision.answer(&answers[0])}}).to_string(),
    ))
}

/// A reference that the operator runs, such as REAX's own image.
pub struct Remote {
    pub url: Url,
    pub token: String,
}

impl Reference for Remote {
    fn decide(&self, decisions: &[Decision]) -> Result<Vec<Vec<f64>>> {
        let (agent, url) = (regnal_web::agent(), below(&self.url, DECIDE.split('/').skip(1)));
        let ask = |decision: &Decision| {
            let call = agent.post(url.as_str()).header(TOKEN_HEADER, &self.token).content_type("application/json");
            let call = call.config().timeout_recv_response(Some(PATIENCE)).timeout_per_read(Some(PATIENCE)).build();
            let response = call.send(request(decision, PATIENCE)).map_err(regnal_web::describe)?;
            ensure!(response.status() == StatusCode::OK, "it answers {}", response.status());
            let reply = response.into_body().into_with_config().limit(MAX_REPLY_BYTES as u64).read_to_vec()?;
            decision.read_engines(&reply).context("its answer is malformed")
        };
        // In parts, so that one that hangs is given up after its first.
        let part =
            |decisions| at_once(decisions, |decision| Some(ask(decision)))?.into_iter().collect::<Result<Vec<_>>>();
        Ok(decisions.chunks(256).map(part).collect::<Result<Vec<_>>>()?.concat())
    }
}
