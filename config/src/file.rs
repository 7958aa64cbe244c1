//! Reading a TOML file of ours.

use std::{
    env,
    fmt::Display,
    fs,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use crate::Error;

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = fs::read_to_string(path).map_err(|error| at(path, error))?;
    // The parser would quote the line, and a URL in it may hold a key.
    toml::from_str(&text).map_err(|error: toml::de::Error| {
        let line =
            error.span().map_or(1, |span| 1 + text.bytes().take(span.start).filter(|byte| *byte == b'\n').count());
        at(path, format_args!("line {line}: {}", error.message()))
    })
}

/// A path in a file is relative to that file, or to `~`.
pub(crate) fn resolve(path: &mut PathBuf, file: &Path) {
    *path = match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => file.parent().unwrap_or(Path::new("")).join(&*path),
    };
}

pub(crate) fn at(path: &Path, problem: impl Display) -> Error {
    Error(format!("{}: {}", path.display(), problem.to_string().trim_end()))
}
