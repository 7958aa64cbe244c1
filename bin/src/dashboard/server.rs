//! HTTP: the API, the stream and the pages' files.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, RwLock},
};

use anyhow::Result;
use axum::{
    Router,
    http::{
        StatusCode, Uri,
        header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
    },
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
    routing::get,
};
use serde_json::json;
use tokio::sync::watch;

use super::{
    api::{self, Query},
    index::Index,
    shown::Shown,
};
use crate::{listening, output::Output};

const JSON: &str = "application/json";
const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html; charset=utf-8", include_str!("web/index.html")),
    ("/style.css", "text/css", include_str!("web/style.css")),
    ("/app.js", "text/javascript", include_str!("web/app.js")),
    ("/parts.js", "text/javascript", include_str!("web/parts.js")),
    ("/charts.js", "text/javascript", include_str!("web/charts.js")),
    ("/pages.js", "text/javascript", include_str!("web/pages.js")),
];

fn reply(status: StatusCode, kind: &'static str, body: impl IntoResponse) -> impl IntoResponse {
    let policy = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'";
    (
        status,
        [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, policy),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ],
        body,
    )
}

/// Until Ctrl-C.
pub fn serve<R: Shown>(
    address: SocketAddr,
    index: Arc<RwLock<Index<R>>>,
    growth: watch::Receiver<()>,
    output: Output,
) -> Result<()> {
    let mut routes = Router::new()
        .route("/api/openapi.json", get(async || reply(StatusCode::OK, JSON, api::description::<R>().to_string())));
    for (path, kind, text) in FILES {
        routes = routes.route(path, get(async move || reply(StatusCode::OK, kind, text)));
    }
    for api::Route { path, answer, .. } in api::routes::<R>() {
        let index = index.clone();
        let handle = async move |uri: Uri| {
            let fields = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
            let query = Query { id: uri.path().rsplit('/').next().unwrap_or_default().into(), fields };
            match answer(&index.read().expect("the follower does not panic"), &query) {
                Ok(answer) => reply(StatusCode::OK, JSON, answer.to_string()),
                Err((status, error)) => reply(status, JSON, json!({"error": error}).to_string()),
            }
        };
        routes = routes.route(path, get(handle));
    }
    let stream = async move || {
        let mut growth = growth.clone();
        growth.mark_changed();
        let sizes = futures::stream::unfold((growth, index.clone()), async |(mut growth, index)| {
            growth.changed().await.ok()?;
            let size = index.read().ok()?.size();
            Some((Ok::<_, Infallible>(Event::default().data(json!({"events": size}).to_string())), (growth, index)))
        });
        Sse::new(sizes).keep_alive(KeepAlive::default())
    };
    let routes = routes.route("/api/stream", get(stream));

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = listening::bind("the dashboard", address).await?;
        let url = format!("http://{}", listener.local_addr()?);
        output.record(&json!({"dashboard": url}))?;
        output.say(format_args!("The dashboard is at {url}, until Ctrl-C"))?;
        listening::serve(listener, routes).await
    })
}
