//! What the program says on stderr.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    filter::Targets,
    fmt::{self, format::FmtSpan},
    prelude::*,
};

/// A service's log is its output: it is dated, fuller by default, and JSON if asked.
pub fn start(level: Option<LevelFilter>, is_service: bool, is_json: bool) {
    let level = level.unwrap_or(if is_service { LevelFilter::INFO } else { LevelFilter::WARN });
    // Libraries log URLs, which can hold keys and signatures.
    let ours = Targets::new().with_target("regnal", level);
    let spans = if is_service && level < LevelFilter::DEBUG { FmtSpan::NONE } else { FmtSpan::CLOSE };
    let lines = fmt::layer().with_writer(io::stderr).with_span_events(spans).with_target(false);
    let lines = match (is_service, is_json) {
        (true, true) => lines.json().flatten_event(true).boxed(),
        (true, false) => lines.boxed(),
        (false, _) => lines.without_time().boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}
