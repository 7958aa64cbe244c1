//! Asking an engine over its Unix socket.

use std::{
    cell::Cell,
    os::fd::AsRawFd,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use hyper::{
    Request, StatusCode,
    body::Bytes,
    header::{CONTENT_TYPE, HOST},
};
use rustix::fs::{FileType, Mode, OFlags};
use tokio::{net::UnixStream, time::timeout};

use super::session::{Lapse, Timed};
use crate::{
    block_on,
    reax::decisions::{Decision, api, http::Connection},
};

const HEALTH_PATIENCE: Duration = Duration::from_secs(5);

pub struct Socket {
    pub path: PathBuf,
    pub token: String,
}

impl Socket {
    /// The engine can put a link there at any moment, to a socket of this machine such as the operator's.
    /// So the file is opened without following one, and it is that very file that is connected to.
    async fn connect(&self) -> Result<Connection> {
        let file = rustix::fs::open(&self.path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        ensure!(FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) == FileType::Socket, "it is not a socket");
        Connection::over(UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd())).await?).await
    }

    pub fn is_healthy(&self) -> bool {
        let ask = async {
            let request = Request::get("/health").header(HOST, "engine").body(Bytes::new())?;
            self.connect().await?.exchange(request, api::MAX_REPLY_BYTES).await
        };
        block_on(async { timeout(HEALTH_PATIENCE, ask).await? })
            .is_ok_and(|response| response.status() == StatusCode::OK)
    }

    /// Replies are read only once the clock has stopped.
    pub fn ask(
        &self,
        decisions: &[Decision],
        concurrency: usize,
        patience: Duration,
        deadline: Instant,
    ) -> Result<Timed> {
        let (next, lapse) = (Cell::new(0), |reason: &str| Lapse(reason.into()));
        let lane = async || {
            let (mut kept, mut replies) = (None::<Connection>, Vec::new());
            while let Some((index, decision)) = decisions.iter().enumerate().nth(next.replace(next.get() + 1)) {
                let request =
                    Request::post(api::DECIDE).header(HOST, "engine").header(CONTENT_TYPE, "application/json");
                let request =
                    request.header(api::TOKEN_HEADER, &self.token).body(api::request(decision, patience).into())?;
                let exchange = async {
                    let open = if let Some(connection) = kept.take() { connection.ready().await } else { None };
                    kept.insert(if let Some(open) = open { open } else { self.connect().await? })
                        .exchange(request, api::MAX_REPLY_BYTES)
                        .await
                };
                let began = Instant::now();
                let response = timeout(patience.min(deadline.saturating_duration_since(began)), exchange).await;
                let response = response
                    .context(lapse("left an item unanswered for too long"))?
                    .context(lapse("dropped a connection"))?;
                ensure!(
                    response.status() == StatusCode::OK,
                    Lapse(format!("answered an item with status {}", response.status().as_u16()))
                );
                replies.push((index, began.elapsed().as_secs_f64(), response.into_body()));
            }
            Ok(replies)
        };
        let (mut replies, seconds) = block_on(async {
            let began = Instant::now();
            Ok((try_join_all((0..concurrency).map(|_| lane())).await?.concat(), began.elapsed().as_secs_f64()))
        })?;
        replies.sort_by_key(|(index, ..)| *index);
        let answers = decisions.iter().zip(&replies).map(|(decision, (.., body))| decision.read_engines(body));
        let answers = answers.collect::<Option<_>>().context(lapse("gave an answer that does not fit its question"))?;
        Ok(Timed { answers, seconds, latencies: replies.iter().map(|(_, seconds, _)| *seconds).collect() })
    }
}
