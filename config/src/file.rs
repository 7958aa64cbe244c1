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
        at(path, format_args!("line {line}: {}", with_suggestion(error.message())))
    })
}

/// Serde quotes an unknown key first, and then the known ones.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let typed =
        quoted.next().filter(|_| message.starts_with("unknown field") || message.starts_with("unknown variant"));
    match typed.and_then(|typed| Some((typed, nearest(typed, quoted)?))) {
        Some((typed, known)) => format!("`{typed}` is not known here; did you mean `{known}`?"),
        None => message.into(),
    }
}

/// The name that was probably meant.
pub(crate) fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), name);
    known.filter(|name| likeness(name) > 0.85).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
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
