//! `/healthz`, `/metrics` and the export. Nothing can be changed through them.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use regnal_storage::DataDir;
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};
use tower_http::services::ServeDir;
use tracing::{error, info};

use super::{Running, metrics::Metrics};
use crate::Competition;

/// The server's tasks must be `Send` and the node is not, so they ask it for a reading.
type Asking = mpsc::Sender<oneshot::Sender<Metrics>>;

pub(super) async fn listen(address: Option<SocketAddr>, key: &str, what: &str) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}; change `{key}`"))?;
    info!("{what} at http://{}", listener.local_addr()?);
    Ok(Some(listener))
}

/// On a thread of its own, so that no crowd can slow the following of the chain.
pub(super) fn serve_apart(routes: Router, listener: TcpListener) {
    let listener = listener.into_std();
    actix::Arbiter::new().spawn(async move {
        let served = async { axum::serve(TcpListener::from_std(listener?)?, routes).await };
        _ = served.await.inspect_err(|error| error!("A server has ended: {error}"));
    });
}

pub(super) fn serve_export(data: &DataDir, listener: TcpListener) {
    serve_apart(Router::new().fallback_service(ServeDir::new(data.export())), listener);
}

pub(super) async fn serve<R: Competition>(running: &Running<R>, listener: Option<TcpListener>) {
    let (asking, mut asked) = mpsc::channel(16);
    if let Some(listener) = listener {
        let routes = Router::new().route("/healthz", get(health)).route("/metrics", get(metrics));
        tokio::spawn(axum::serve(listener, routes.with_state(asking.clone())).into_future());
    }
    while let Some(answer) = asked.recv().await {
        _ = answer.send(Metrics { status: running.status(), stages: running.surroundings.timings.buckets() });
    }
}

async fn read(asking: Asking) -> Result<Metrics, StatusCode> {
    let (answer, reading) = oneshot::channel();
    _ = asking.send(answer).await;
    reading.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

async fn health(State(asking): State<Asking>) -> Result<impl IntoResponse, StatusCode> {
    let status = read(asking).await?.status;
    let is_ok = status.alarms.is_empty();
    let body = json!({"ok": is_ok, "block": status.block, "lag": status.lag, "alarms": status.alarms});
    let code = if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Ok((code, [(CONTENT_TYPE, "application/json")], body.to_string()))
}

async fn metrics(State(asking): State<Asking>) -> Result<impl IntoResponse, StatusCode> {
    let text = read(asking).await?.text().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
