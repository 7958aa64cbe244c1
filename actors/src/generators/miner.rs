//! A generator miner, which answers validators' challenges from the operator's providers.

use std::{collections::BTreeSet, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::{Bytes, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::{get, post},
};
use regnal_chain::wallet::Signer;
use regnal_events::{
    Digest, Hotkey,
    gas::{Lane, generators::Tier},
};
use regnal_web::{Url, Web};
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};
use tracing::{info, warn};

use super::{
    Providers, Wish,
    epistula::{self, Claim, Replays},
    miners::signed,
};
use crate::competition::tidy;

const MAX_REQUEST_BYTES: usize = 64 << 10;
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);
const TASKS: usize = 32;
const DELIVERY_PATIENCE: Duration = Duration::from_secs(600);
/// Before each try at a delivery.
const WAITS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(5), Duration::from_secs(60)];

type Refusal = (StatusCode, String);

pub struct Miner {
    signer: Arc<Signer>,
    providers: Providers,
    /// Those who may challenge it.
    validators: watch::Receiver<BTreeSet<Hotkey>>,
    web: Web,
    replays: Replays,
    tasks: Arc<Semaphore>,
}

fn reply(status: StatusCode, body: Value) -> impl IntoResponse {
    (status, [(CONTENT_TYPE, "application/json")], body.to_string())
}

impl Miner {
    pub fn routes(
        signer: Arc<Signer>,
        providers: Providers,
        validators: watch::Receiver<BTreeSet<Hotkey>>,
        is_local_network: bool,
    ) -> Router {
        let info = json!({"miner_type": "GENERATOR", "hotkey": signer.hotkey()});
        let miner = Self {
            signer,
            providers,
            validators,
            web: Web::new(is_local_network),
            replays: Replays::default(),
            tasks: Semaphore::new(TASKS).into(),
        };
        let accept = |lane| {
            post(async move |State(miner): State<Arc<Self>>, request| {
                miner.accept(lane, request).await.map(|name| reply(StatusCode::ACCEPTED, json!({"task_id": name})))
            })
        };
        Router::new()
            .route(
                "/miner_info",
                get(async move |State(miner): State<Arc<Self>>, request| {
                    miner.admit(request).await.map(|_| reply(StatusCode::OK, info))
                }),
            )
            .route("/gen_image", accept(Lane::Image))
            .route("/gen_video", accept(Lane::Video))
            .with_state(miner.into())
    }

    async fn admit(&self, request: Request) -> Result<(Hotkey, HeaderMap, Bytes), Refusal> {
        let (head, body) = request.into_parts();
        let claim = Claim::read(
            &head.headers,
            self.signer.hotkey(),
            |hotkey| self.validators.borrow().contains(hotkey),
            epistula::now_ms(),
        )?;
        let body = timeout(REQUEST_PATIENCE, to_bytes(body, MAX_REQUEST_BYTES)).await.ok().and_then(Result::ok);
        let body = body.ok_or((StatusCode::BAD_REQUEST, "its body is too large, or too slow".into()))?;
        claim.verify(&Digest::of(&body), &self.replays)?;
        Ok((claim.sender, head.headers, body))
    }

    async fn accept(self: Arc<Self>, lane: Lane, request: Request) -> Result<String, Refusal> {
        let (validator, headers, body) = self.admit(request).await?;
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let webhook: Option<Url> = headers.get("x-webhook-url").and_then(|url| url.to_str().ok()?.parse().ok());
        let (prompt, webhook) = body["prompt"]
            .as_str()
            .zip(webhook)
            .ok_or((StatusCode::BAD_REQUEST, "it needs a `prompt` and an X-Webhook-URL".into()))?;
        let tier =
            body["parameters"]["resolution"].as_str().and_then(|name| Tier::named(name, lane)).unwrap_or(Tier::Low);
        // A challenge that is refused counts for nothing, and one that fails counts against the miner.
        let turn =
            self.tasks.clone().try_acquire_owned().ok().filter(|_| self.providers.of_lane(lane).next().is_some());
        let turn = turn.ok_or((StatusCode::SERVICE_UNAVAILABLE, format!("this miner makes no {lane} just now")))?;
        let (name, wish) = (epistula::uuid(), Wish { prompt: prompt.into(), lane, tier });
        let task = name.clone();
        thread::spawn(move || {
            match self.answer(validator, &webhook, &task, &wish) {
                Ok(answer) => info!("{validator} says of the {lane} {task}: {answer}"),
                Err(error) => warn!("The {lane} {task} is not delivered: {error:#}"),
            }
            drop(turn);
        });
        Ok(name)
    }

    /// The lane's providers are tried in their order.
    fn answer(&self, validator: Hotkey, webhook: &Url, task: &str, wish: &Wish) -> Result<String> {
        let generate = |provider| self.providers.generate(provider, wish).inspect_err(|error| warn!("{error:#}")).ok();
        let (status, kind, body) = match self.providers.of_lane(wish.lane).find_map(generate) {
            Some(media) => ("completed", "application/octet-stream", media.context("it is told to be silent")?),
            None => {
                ("failed", "application/json", json!({"error_message": "no provider could make it"}).to_string().into())
            }
        };
        let deliver = |wait: &Duration| {
            thread::sleep(*wait);
            let request = self
                .web
                .for_strangers()
                .post(webhook.as_str())
                .content_type(kind)
                .header("task-id", task)
                .header("task-status", status);
            let sent = signed(request, &self.signer, validator, &body, DELIVERY_PATIENCE).send(&body);
            let mut response = sent.ok().filter(|response| !response.status().is_server_error())?;
            Some(tidy(&response.body_mut().with_config().limit(1 << 16).read_to_string().unwrap_or_default()))
        };
        WAITS.iter().find_map(deliver).context("the validator cannot be reached")
    }
}
