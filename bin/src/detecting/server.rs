//! The request and its answer.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    body::to_bytes,
    extract::{Request, State},
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE},
    },
    response::IntoResponse,
    routing::post,
};
use regnal_engine::Fault;
use regnal_events::{
    Digest,
    gas::{Lane, metrics},
};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

use super::{Benches, bench::Bench};
use crate::{listening, output::Output};

const MAX_MIB: u32 = 128;
/// Of all the bodies that are being read or wait. Each counts as at least 1.
const ROOM_MIB: usize = 1024;
const UPLOAD_PATIENCE: Duration = Duration::from_secs(120);

type Refusal = (StatusCode, String);

struct Service {
    token: Digest,
    benches: Benches,
    room: Semaphore,
}

/// Until Ctrl-C.
pub fn serve(address: SocketAddr, token: Digest, benches: Benches, output: Output) -> Result<()> {
    let service = Arc::new(Service { token, benches, room: Semaphore::new(ROOM_MIB) });
    let routes = Router::new().route("/v1/detect", post(reply)).with_state(service);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = listening::bind("the server", address).await?;
        let url = format!("http://{}/v1/detect", listener.local_addr()?);
        output.record(&json!({"detect": url}))?;
        output.say(format_args!("The kings answer at {url}, until Ctrl-C"))?;
        listening::serve(listener, routes).await
    })
}

async fn reply(State(service): State<Arc<Service>>, request: Request) -> impl IntoResponse {
    let (status, body) = match service.detect(request).await {
        Ok(answer) => (StatusCode::OK, answer),
        Err((status, error)) => (status, json!({"error": error})),
    };
    (status, [(CONTENT_TYPE, "application/json")], body.to_string())
}

fn bad(problem: impl Into<String>) -> Refusal {
    (StatusCode::BAD_REQUEST, problem.into())
}

impl Service {
    async fn detect(&self, request: Request) -> Result<Value, Refusal> {
        let (head, body) = request.into_parts();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let token = header(AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // Hashes are compared, so that the time taken says nothing of the token.
        if token.is_none_or(|(_, token)| Digest::of(token.trim()) != self.token) {
            return Err((StatusCode::UNAUTHORIZED, "send the token, as in `Authorization: Bearer TOKEN`".into()));
        }
        let (mut lane, mut is_ensemble) = (None, false);
        for (name, value) in url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()) {
            match (&*name, &*value.to_lowercase()) {
                ("lane", name) => lane = Some(name.parse().map_err(bad)?),
                ("model", "king") => is_ensemble = false,
                ("model", "ensemble") => is_ensemble = true,
                _ => return Err(bad("the query may have `lane`, and `model=king` or `model=ensemble`")),
            }
        }
        if header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with("multipart/")) {
            return Err(bad("send the file itself as the body, as curl's --data-binary does"));
        }
        let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("a file may have {MAX_MIB} MiB"));
        let mib = header(CONTENT_LENGTH)
            .and_then(|length| length.parse::<u64>().ok())
            .map_or(MAX_MIB.into(), |bytes| bytes.div_ceil(1 << 20));
        let mib = u32::try_from(mib).ok().filter(|mib| *mib <= MAX_MIB).ok_or_else(too_large)?;
        let _room = self
            .room
            .try_acquire_many(mib.max(1))
            .map_err(|_| (StatusCode::TOO_MANY_REQUESTS, "too many requests are waiting; try again shortly".into()))?;
        let media = timeout(UPLOAD_PATIENCE, to_bytes(body, (MAX_MIB as usize) << 20)).await;
        let media = media
            .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into()))?
            .map_err(|_| too_large())?;

        let unknown = || {
            (
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the body is no image, video or sound that is known; if it is one, name its `lane`".into(),
            )
        };
        let lane = lane.or_else(|| lane_of(&head.headers, &media)).ok_or_else(unknown)?;
        let bench = self.benches.lock().expect("nothing here panics").get(&lane).cloned();
        let bench =
            bench.ok_or_else(|| (StatusCode::SERVICE_UNAVAILABLE, format!("the {lane} lane has no king just now")))?;
        match bench.ask(media, if is_ensemble { bench.judges.len() } else { 1 }).await {
            (Ok(logits), batch) => Ok(answer(lane, &bench, &logits, batch)),
            (Err(Fault::Broken(reason)), _) => {
                Err((StatusCode::UNPROCESSABLE_ENTITY, format!("the {lane} cannot be classified: {reason}")))
            }
            (Err(fault), _) => {
                tracing::warn!("A request has failed: {fault}");
                Err((
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "the models have failed, and the operator's log says why".into(),
                ))
            }
        }
    }
}

/// As the sender says, or else as the bytes do.
fn lane_of(headers: &HeaderMap, media: &[u8]) -> Option<Lane> {
    let of_type = |kind: &str| kind.split_once('/')?.0.parse().ok();
    let stated = headers.get(CONTENT_TYPE).and_then(|kind| of_type(kind.to_str().ok()?));
    stated.or_else(|| of_type(infer::get(media)?.mime_type()))
}

/// An ensemble's probabilities are the mean of its models'.
fn answer(lane: Lane, bench: &Bench, logits: &[Vec<f32>], batch: usize) -> Value {
    let each = Vec::from_iter(
        logits.iter().map(|logits| metrics::probabilities(&metrics::widen(logits), bench.classes.len())),
    );
    let mean = Vec::from_iter(
        (0..bench.classes.len()).map(|class| each.iter().map(|own| own[class]).sum::<f64>() / each.len() as f64),
    );
    let models = bench.judges.iter().zip(&each).map(|(judge, probabilities)| {
        let reign = &judge.reign;
        json!({"model": reign.model, "hotkey": reign.hotkey, "file_hash": reign.file_hash, "from_block": reign.from_block, "probabilities": probabilities})
    });
    json!({
        "lane": lane,
        "class": bench.classes[metrics::prediction(&mean, mean.len())],
        "classes": bench.classes,
        "probabilities": mean,
        "models": Vec::from_iter(models),
        "batch": batch,
    })
}
