//! Where the program keeps things for its user.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use regnal_storage::History;

fn xdg(variable: &str, in_home: &str) -> Option<PathBuf> {
    let chosen = env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(in_home)))?.join("regnal"))
}

/// For whatever can be made or fetched again.
pub fn cache() -> Result<PathBuf> {
    xdg("XDG_CACHE_HOME", ".cache").context("there is no home folder for the cache; set XDG_CACHE_HOME")
}

/// For what cannot.
pub fn state() -> Option<PathBuf> {
    xdg("XDG_STATE_HOME", ".local/state")
}

pub fn audits() -> Option<PathBuf> {
    Some(state()?.join("audits"))
}

/// A data directory, an export or a URL.
pub fn open_log(log: &Path) -> Result<History> {
    Ok(History::open(log, &cache()?)?)
}
