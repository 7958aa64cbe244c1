//! `POST /generative_callback`, where miners deliver. None is answered before its delivery is in the log.

use std::{
    fs::File,
    io::{Read, Seek, Write},
    sync::Arc,
    thread::available_parallelism,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use futures::StreamExt;
use regnal_events::{
    Digest, Hotkey, Observation, Rulebook, Time,
    gas::{
        self, Gas, Lane,
        generators::{Delivery, Fact, Stage, TaskId},
    },
};
use regnal_storage::durable;
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    Challenger, clock,
    epistula::{Claim, Replays, now_ms},
};
use crate::{Reporter, competition::tidy};

const BODY_PATIENCE: Duration = Duration::from_secs(600);
/// Of all the bodies on their way, which wait on disk.
const ROOM_KIB: usize = 16 << 20;
const MAX_REPORT_BYTES: u64 = 64 << 10;
/// A quick miner's delivery can overtake its answer to the challenge.
const OVERTAKING: (u32, Duration) = (200, Duration::from_millis(50));

type Answer = (StatusCode, String);

struct Desk {
    reporter: Reporter<Gas>,
    replays: Replays,
    room: Semaphore,
    /// So that no more media is in memory than is being worked on.
    examiners: Semaphore,
    /// A delivery is judged against all before it, and is told the verdict that the log gives.
    turn: Mutex<()>,
}

struct Received<'a> {
    file: File,
    digest: Digest,
    _room: Vec<SemaphorePermit<'a>>,
}

pub(crate) fn routes(reporter: Reporter<Gas>) -> Router {
    let examiners = Semaphore::new(available_parallelism().map_or(1, usize::from));
    let desk = Desk {
        reporter,
        replays: Replays::default(),
        room: Semaphore::new(ROOM_KIB),
        examiners,
        turn: Mutex::default(),
    };
    // It goes on if the miner hangs up, since a miner that has sent everything has delivered.
    let take = async |State(desk): State<Arc<Desk>>, request| match tokio::spawn(
        async move { desk.take(request).await },
    )
    .await
    {
        Ok(Ok(answer) | Err(answer)) => answer,
        Err(error) => ours(error),
    };
    Router::new().route("/generative_callback", post(take)).with_state(desk.into())
}

fn bad(reason: impl Into<String>) -> Answer {
    (StatusCode::BAD_REQUEST, reason.into())
}

fn ours(error: impl std::fmt::Display) -> Answer {
    tracing::warn!("A delivery cannot be taken: {error:#}");
    (StatusCode::SERVICE_UNAVAILABLE, "the validator cannot take it just now".into())
}

fn ignored() -> Answer {
    (StatusCode::OK, "no such task is open".into())
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl Desk {
    fn challenger(&self) -> &Challenger {
        self.reporter.surroundings.challenger.as_ref().expect("only a challenger listens")
    }

    async fn take(&self, request: Request) -> Result<Answer, Answer> {
        let ((head, body), state, at) = (request.into_parts(), self.reporter.state(), clock());
        let claim = Claim::read(
            &head.headers,
            self.challenger().validator,
            |hotkey| state.chain().uid(hotkey).is_some(),
            now_ms(),
        )?;
        let (name, kind) = (header(&head.headers, "task-id"), header(&head.headers, "content-type").to_lowercase());
        let has_failed = header(&head.headers, "task-status").eq_ignore_ascii_case("failed");
        if name.is_empty() {
            return Err(bad("it has no `task-id`"));
        }
        if !has_failed && !["image/", "video/", "application/octet-stream"].iter().any(|start| kind.starts_with(start))
        {
            return Err(bad("its type must be image/*, video/* or application/octet-stream"));
        }
        let limit =
            if has_failed { MAX_REPORT_BYTES } else { state.rulebook().rules().generators.rounds.media_mib << 20 };
        if header(&head.headers, "content-length").parse().is_ok_and(|length: u64| length > limit) {
            return Err(too_large(limit));
        }
        drop(state);
        let received = match timeout(BODY_PATIENCE, self.receive(body, limit))
            .await
            .map_err(|_| bad("its body came too slowly"))?
        {
            Ok(received) => received?,
            Err(error) => {
                // Its signature cannot be checked, but all that a forger could gain is a lapse that costs nothing.
                let task = self.find(claim.sender, Digest::of(name)).await;
                return Err(self.fumble(task.map(|(task, _)| task), error).await);
            }
        };
        claim.verify(&received.digest, &self.replays)?;
        if received.digest == Digest::of([]) {
            return Err(bad("its body is empty"));
        }
        let (task, lane) = self.find(claim.sender, Digest::of(name)).await.ok_or_else(ignored)?;
        let judged = async { self.judge(task, self.examine(received.file, has_failed, lane, at).await?).await };
        match judged.await {
            Ok(answer) => Ok(answer),
            Err(error) => Err(self.fumble(Some(task), error).await),
        }
    }

    async fn receive(&self, body: Body, limit: u64) -> Result<Result<Received<'_>, Answer>> {
        let (spool, usage) = (self.reporter.surroundings.data.spool(), self.reporter.surroundings.shelf.usage()?);
        ensure!(usage.free_bytes > usage.reserve_bytes.saturating_add(limit), "the disk is down to its reserve");
        durable::create_dir(spool.dir())?;
        let (mut file, mut hasher, mut room, mut size) =
            (tempfile::tempfile_in(spool.dir())?, Sha256::new(), Vec::<SemaphorePermit>::new(), 0);
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let Ok(chunk) = chunk else { return Ok(Err(bad("its body broke off"))) };
            let before = size;
            size += chunk.len() as u64;
            if size > limit {
                return Ok(Err(too_large(limit)));
            }
            if size >> 20 > before >> 20 {
                room.push(
                    self.room
                        .try_acquire_many((((size >> 20) - (before >> 20)) << 10) as u32)
                        .context("too much is on its way")?,
                );
            }
            hasher.update(&chunk);
            file.write_all(&chunk)?;
        }
        Ok(Ok(Received { file, digest: hasher.into(), _room: room }))
    }

    /// The hotkey's open task of that name.
    async fn find(&self, hotkey: Hotkey, name: Digest) -> Option<(TaskId, Lane)> {
        for _ in 0..OVERTAKING.0 {
            let (state, sent) =
                (self.reporter.state(), self.challenger().sent.lock().expect("a panic ends the process").clone());
            let open = || {
                state
                    .rulebook()
                    .generators()
                    .tasks()
                    .filter(|task| task.is_open() && task.challenge.id.hotkey == hotkey)
            };
            let mut named = open().filter(|task| {
                task.stage == Stage::Accepted(name) || sent.get(&task.challenge.id) == Some(&Some(name))
            });
            match named.next() {
                None if open().any(|task| sent.get(&task.challenge.id) == Some(&None)) => {}
                found => return found.map(|task| (task.challenge.id, task.challenge.lane)),
            }
            sleep(OVERTAKING.1).await;
        }
        None
    }

    async fn examine(&self, mut file: File, has_failed: bool, lane: Lane, at: Time) -> Result<Delivery> {
        let (_examiner, surroundings) = (self.examiners.acquire().await?, self.reporter.surroundings.clone());
        let examine = move || {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
            if has_failed {
                let report: Value = serde_json::from_slice(&bytes).unwrap_or_default();
                return Ok(Delivery::GivenUp(tidy(report["error_message"].as_str().unwrap_or("it gave no reason"))));
            }
            surroundings.challenger.as_ref().context("there is no challenger")?.examine(
                &surroundings.data.spool(),
                lane,
                &bytes,
                at,
            )
        };
        spawn_blocking(examine).await?
    }

    async fn judge(&self, task: TaskId, delivery: Delivery) -> Result<Answer> {
        let _turn = self.turn.lock().await;
        let state = self.reporter.state();
        let (generators, rules) = (state.rulebook().generators(), &state.rulebook().rules().generators.checks);
        let Some(open) = generators.open_task(&task) else { return Ok(ignored()) };
        let answer = match (generators.receive(rules, open, &delivery), &delivery) {
            (Ok(()), _) => (StatusCode::OK, "it is received".into()),
            (_, Delivery::GivenUp(_)) => (StatusCode::OK, "the failure is recorded".into()),
            (Err(failure), _) => bad(failure.to_string()),
        };
        self.report(Fact::Delivered { task, delivery }).await.map(|()| answer)
    }

    async fn report(&self, fact: Fact) -> Result<()> {
        self.reporter.observe(Observation::Reported(gas::Fact::Generators(fact))).await
    }

    async fn fumble(&self, task: Option<TaskId>, error: anyhow::Error) -> Answer {
        if let Some(task) = task {
            // If even this is refused, the node is paused or ending, which excuses the task too.
            _ = self.report(Fact::Fumbled(task)).await;
        }
        ours(error)
    }
}

fn too_large(limit: u64) -> Answer {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("its body may have {limit} bytes"))
}
