//! Several endpoints, of which one is in use.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use regnal_events::Digest;
use tokio::sync::Mutex;
use tracing::warn;
use url::Url;

use crate::{
    Settings,
    node::{Node, Runtimes},
};

pub(crate) struct Endpoints {
    urls: Vec<Url>,
    deadline: Duration,
    genesis: Cell<Option<Digest>>,
    /// Counts rotations, so that many failures of one connection move on by one endpoint.
    turn: Cell<usize>,
    connected: RefCell<Option<Rc<Node>>>,
    connecting: Mutex<()>,
    pub runtimes: Rc<Runtimes>,
}

impl Endpoints {
    pub fn new(settings: &Settings) -> Self {
        regnal_web::choose_tls();
        Self {
            urls: settings.endpoints.clone(),
            deadline: settings.deadline,
            genesis: settings.genesis.into(),
            turn: Cell::default(),
            connected: RefCell::default(),
            connecting: Mutex::default(),
            runtimes: Rc::default(),
        }
    }

    /// Does the work on one connection, since two nodes may disagree on what is final. After a
    /// failure it starts again on the next, until each has had a turn.
    pub async fn with<T>(&self, mut work: impl AsyncFnMut(&Node) -> Result<T>) -> Result<T> {
        let mut failures = Vec::new();
        // A socket that closed while it lay idle says nothing about its endpoint.
        let spare = usize::from(self.connected.borrow().is_some());
        for _ in 0..self.urls.len() + spare {
            let (turn, name, node) = self.connect().await;
            let error = match node {
                Ok(node) => match work(&node).await {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            if self.turn.get() == turn {
                self.rotate();
            }
            let failure = format!("{name}: {error:#}");
            if !failures.contains(&failure) {
                if self.urls.len() > 1 {
                    warn!("{failure}");
                }
                failures.push(failure);
            }
        }
        bail!("{}", failures.join("; "))
    }

    async fn connect(&self) -> (usize, String, Result<Rc<Node>>) {
        let _alone = self.connecting.lock().await;
        let (turn, name) = (self.turn.get(), self.name());
        if let Some(node) = self.connected.borrow().clone() {
            return (turn, name, Ok(node));
        }
        let connect = async {
            let node = Rc::new(Node::connect(self.url(), self.deadline, self.runtimes.clone()).await?);
            let expected = self.genesis.get().unwrap_or(node.genesis);
            ensure!(
                node.genesis == expected,
                "it is on another chain, whose first block is {:.16} and not {expected:.16}",
                node.genesis
            );
            self.genesis.set(Some(expected));
            if self.turn.get() == turn {
                self.connected.replace(Some(node.clone()));
            }
            Ok(node)
        };
        (turn, name, connect.await)
    }

    pub fn rotate(&self) {
        self.turn.set(self.turn.get() + 1);
        self.connected.take();
    }

    fn url(&self) -> &Url {
        &self.urls[self.turn.get() % self.urls.len()]
    }

    pub fn name(&self) -> String {
        self.url().origin().ascii_serialization()
    }
}
