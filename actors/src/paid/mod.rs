//! Requests to services that the operator has a key for, and pays for.

mod purse;

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use regnal_config::Service;
use ureq::{
    Body, RequestBuilder,
    http::{Response, header},
};

pub use self::purse::Purse;
use crate::competition::tidy;

const TRIES: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub enum Failure {
    /// The service said no, and so charges nothing. It may say when to come back.
    Refused(u16, Option<Duration>, String),
    /// It may have done the work.
    Lost(anyhow::Error),
}

/// The outer error is ours, and no retry mends it.
pub type Attempt<T> = Result<Result<T, Failure>>;

pub fn key(service: &Service) -> Result<Option<String>> {
    let read = |path: &std::path::PathBuf| {
        fs::read_to_string(path).with_context(|| format!("cannot read the key in {}", path.display()))
    };
    Ok(service.key_file.as_ref().map(read).transpose()?.map(|key| key.trim_start_matches('\u{feff}').trim().into()))
}

pub fn address(service: &Service, path: &[&str]) -> String {
    if path.is_empty() { service.url.clone() } else { regnal_web::below(&service.url, path.iter().copied()) }.into()
}

/// Adds the key to a request, sends it, and reads at most `limit` bytes of the answer.
pub fn ask<B>(
    service: &Service,
    request: RequestBuilder<B>,
    limit: u64,
    send: impl FnOnce(RequestBuilder<B>) -> Result<Response<Body>, ureq::Error>,
) -> Attempt<Response<Vec<u8>>> {
    let (key, patience) = (key(service)?, Some(Duration::from_secs_f64(service.timeout_seconds)));
    // A model is silent while it thinks.
    let request =
        request.config().timeout_per_call(patience).timeout_recv_response(patience).timeout_per_read(patience).build();
    let request =
        key.iter().fold(request, |request, key| request.header(header::AUTHORIZATION, format!("Bearer {key}")));
    let lost = |error| Failure::Lost(regnal_web::describe(error));
    Ok(send(request).map_err(lost).and_then(|mut response| {
        let bytes = response.body_mut().with_config().limit(limit).read_to_vec();
        if response.status().is_success() {
            return bytes.map(|bytes| response.map(|_| bytes)).map_err(lost);
        }
        let wait = response.headers().get(header::RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let said = key.iter().fold(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned(), |text, key| {
            text.replace(key, "KEY")
        });
        Err(Failure::Refused(response.status().as_u16(), wait.map(Duration::from_secs), tidy(&said)))
    }))
}

/// Tries again after a failure that may pass. `name` is the service's, as the subject of a sentence.
pub fn persist<T>(name: &str, attempt: impl Fn() -> Attempt<T>) -> Result<T> {
    for tries in 1.. {
        let (wait, error) = match attempt()? {
            Ok(reply) => return Ok(reply),
            Err(Failure::Lost(error)) => (None, error),
            Err(Failure::Refused(status @ (408 | 409 | 429 | 500..), wait, said)) => {
                (wait, anyhow!("it answers {status}: {said}"))
            }
            Err(Failure::Refused(status, _, said)) => bail!("{name} answers {status}: {said}"),
        };
        if tries == TRIES {
            return Err(error.context(format!("{name} failed {TRIES} times")));
        }
        thread::sleep(wait.unwrap_or(FIRST_WAIT * tries * tries).min(LONGEST_WAIT));
    }
    unreachable!("the tries end")
}
