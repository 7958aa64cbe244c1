//! The servers that a command runs until Ctrl-C.

use std::{fmt::Debug, net::SocketAddr};

use anyhow::{Context, Result};
use axum::{Router, serve::Listener};
use tokio::net::TcpListener;

/// `name` is the server's, as the subject of a sentence.
pub async fn bind(name: &str, address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("{name} cannot listen on {address}; choose another address"))
}

pub async fn serve(listener: impl Listener<Addr: Debug>, routes: Router) -> Result<()> {
    tokio::select! {
        served = axum::serve(listener, routes).into_future() => Ok(served?),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}
