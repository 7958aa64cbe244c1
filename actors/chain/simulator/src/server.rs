//! A WebSocket endpoint, and the ways in which it can fail.

use std::{
    net::{SocketAddr, TcpListener},
    thread,
    time::Duration,
};

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{
    net::TcpStream,
    select,
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use tokio_tungstenite::{accept_async, tungstenite::Message};

use crate::Simulator;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// Sockets stay open and say nothing, and new ones hang before their handshake.
    Silent,
    /// Sockets are closed as soon as they are used.
    Drops,
    /// It answers, and knows no block after this one.
    StuckAt(u64),
    /// It has only recent state.
    Pruned,
    /// It says that every storage item is absent.
    Blank,
    /// It accepts transactions, and they go nowhere.
    LosesTransactions,
    /// It takes transactions in, and never says so.
    MuteOnSubmit,
    /// Every answer takes this long.
    Delay(Duration),
}

/// It stops when it is dropped.
pub struct Endpoint {
    address: SocketAddr,
    fault: watch::Sender<Fault>,
}

impl Endpoint {
    pub(crate) fn start(simulator: Simulator, port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).expect("the port is free");
        listener.set_nonblocking(true).expect("it is a socket");
        let (address, (fault, mut watched)) =
            (listener.local_addr().expect("it is bound"), watch::channel(Fault::None));
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).expect("it is a socket");
            loop {
                select! {
                    Ok((stream, _)) = listener.accept() => drop(tokio::spawn(converse(simulator.clone(), stream, watched.clone()))),
                    Err(_) = watched.changed() => return,
                }
            }
        };
        thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().expect("it starts").block_on(serve)
        });
        Self { address, fault }
    }

    pub fn url(&self) -> String {
        format!("ws://{}", self.address)
    }

    pub fn fail(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }
}

async fn converse(simulator: Simulator, stream: TcpStream, mut fault: watch::Receiver<Fault>) -> Option<()> {
    fault.wait_for(|fault| *fault != Fault::Silent).await.ok()?;
    stream.set_nodelay(true).ok()?;
    let (mut sink, mut requests) = accept_async(stream).await.ok()?.split();
    let (queue, mut answers) = mpsc::unbounded_channel::<(Instant, String)>();
    let write = async {
        while let Some((due, answer)) = answers.recv().await {
            sleep_until(due).await;
            sink.send(Message::text(answer)).await.ok()?;
        }
        None
    };
    let read = async {
        loop {
            let Ok(request) = serde_json::from_slice::<Value>(&requests.next().await?.ok()?.into_data()) else {
                continue;
            };
            let (method, fault) = (request["method"].as_str().unwrap_or_default(), *fault.borrow());
            let delay = match fault {
                Fault::Silent => continue,
                Fault::Drops => return None,
                Fault::Delay(delay) => delay,
                _ => Duration::ZERO,
            };
            let answer = match simulator.ledger().answer(method, &request["params"], fault) {
                Ok(result) => json!({"jsonrpc": "2.0", "id": request["id"], "result": result}),
                Err((code, message, data)) => {
                    json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": code, "message": message, "data": data}})
                }
            };
            if fault != Fault::MuteOnSubmit || method != "author_submitExtrinsic" {
                queue.send((Instant::now() + delay, answer.to_string())).ok()?;
            }
        }
    };
    select! {
        end = write => end,
        end = read => end,
    }
}
