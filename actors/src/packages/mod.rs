//! Getting miners' packages, and keeping them within a budget.

mod download;
mod folder;
mod hosts;
mod repos;
mod shelf;

use std::{io::Read, path::Path};

use anyhow::Result;
use regnal_events::reax::Revision;

pub use self::{
    download::{Download, Refused, Wanted},
    folder::FolderHost,
    hosts::Hosts,
    repos::{Copy, Listing, Repo, Supplier, key_of},
    shelf::{Budget, Needs, Shelf, Usage},
};

pub(crate) use self::{
    hosts::{SIGNATURE_LIFE, content, hub_token, s3_bucket, segments},
    shelf::Claim,
};

pub trait ModelHost: Send + Sync {
    /// The object under a miner's key, from an offset if the host can do that. An error means that
    /// the host does not work.
    fn open(&self, key: &str, from: u64) -> Result<Opened>;
    /// What a stranger sees of a repository on the hub.
    fn repo(&self, model: &Revision) -> Result<Repo>;
    /// The operator's store, if that is a folder.
    fn folder(&self) -> Option<&Path>;
    /// Whether miners may have private addresses.
    fn is_local_network(&self) -> bool {
        false
    }
}

pub enum Opened {
    /// The miner's fault: the host works, and has nothing that we may take under the key.
    Missing(String),
    Content {
        bytes: Box<dyn Read>,
        /// The offset at which `bytes` begins.
        from: u64,
        /// Of the whole object, if the host says.
        size: Option<u64>,
    },
}

impl Opened {
    fn nothing_under(key: &str) -> Self {
        Self::Missing(format!("there is no package under the key {key:?}; upload it, then commit again"))
    }
}
