//! Requests to the operator's endpoints: chat completions, transcription and sound tagging.

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use regnal_config::Service;
use regnal_events::witness::Judge;
use serde_json::{Value, json};
use ureq::{
    Body, RequestBuilder,
    http::{Response, header},
    typestate::WithBody,
    unversioned::multipart::{Form, Part},
};

use super::spending::{Purse, Tokens};
use crate::competition::tidy;

const TRIES: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 4 << 20;
/// With its reasoning. The decisions on 64 claims take about 6,000.
const MAX_OUTPUT_TOKENS: u64 = 32_000;
/// More than any provider counts for a sheet.
const SHEET_TOKENS: u64 = 5000;

pub(super) struct Request<'a> {
    pub judge: &'a Judge,
    /// Ours. It is the only text with authority.
    pub prompt: &'a str,
    /// JSON, in whose strings other people's words are.
    pub data: &'a str,
    pub schema: &'a Value,
    pub sheets: &'a [Vec<u8>],
}

enum Failure {
    /// The service said no, and so charges nothing. It may say when to come back.
    Refused(u16, Option<Duration>, String),
    /// It may have done the work.
    Lost(anyhow::Error),
}

pub(super) fn key(service: &Service) -> Result<Option<String>> {
    let read = |path: &std::path::PathBuf| {
        fs::read_to_string(path).with_context(|| format!("cannot read the key in {}", path.display()))
    };
    Ok(service.key_file.as_ref().map(read).transpose()?.map(|key| key.trim_start_matches('\u{feff}').trim().into()))
}

type Sender<'a> = &'a dyn Fn(RequestBuilder<WithBody>) -> Result<Response<Body>, ureq::Error>;

fn post(service: &Service, path: &[&str], send: Sender) -> Result<Result<String, Failure>> {
    let (mut url, key, limit) =
        (service.url.clone(), key(service)?, Some(Duration::from_secs_f64(service.timeout_seconds)));
    if !path.is_empty() {
        url.path_segments_mut().expect("a web address has a path").pop_if_empty().extend(path);
    }
    // A model is silent while it thinks.
    let request = regnal_web::agent()
        .post(url.as_str())
        .config()
        .timeout_per_call(limit)
        .timeout_recv_response(limit)
        .timeout_per_read(limit)
        .build();
    let request =
        key.iter().fold(request, |request, key| request.header(header::AUTHORIZATION, format!("Bearer {key}")));
    let lost = |error| Failure::Lost(regnal_web::describe(error));
    Ok(send(request).map_err(lost).and_then(|mut response| {
        let text = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_string();
        if response.status().is_success() {
            return text.map_err(lost);
        }
        let wait = response.headers().get(header::RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let said = key.iter().fold(text.unwrap_or_default(), |text, key| text.replace(key, "KEY"));
        Err(Failure::Refused(response.status().as_u16(), wait.map(Duration::from_secs), tidy(&said)))
    }))
}

fn persist(
    name: &str,
    service: Option<&Service>,
    attempt: impl Fn(&Service) -> Result<Result<String, Failure>>,
) -> Result<String> {
    let service = service.with_context(|| format!("the evaluator's file has no [{name}]"))?;
    for tries in 1.. {
        let (wait, error) = match attempt(service)? {
            Ok(reply) => return Ok(reply),
            Err(Failure::Lost(error)) => (None, error),
            Err(Failure::Refused(status @ (408 | 409 | 429 | 500..), wait, said)) => {
                (wait, anyhow!("it answers {status}: {said}"))
            }
            Err(Failure::Refused(status, _, said)) => bail!("the endpoint under [{name}] answers {status}: {said}"),
        };
        if tries == TRIES {
            return Err(error.context(format!("the endpoint under [{name}] failed {TRIES} times")));
        }
        thread::sleep(wait.unwrap_or(FIRST_WAIT * tries * tries).min(LONGEST_WAIT));
    }
    unreachable!("the tries end")
}

/// The text of the model's reply.
pub(super) fn complete(service: Option<&Service>, purse: &Purse, request: &Request) -> Result<String> {
    let Request { judge, prompt, data, schema, sheets } = *request;
    let picture = |sheet| json!({"type": "image_url", "image_url": {"url": format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(sheet)), "detail": "high"}});
    let content = Vec::from_iter([json!({"type": "text", "text": data})].into_iter().chain(sheets.iter().map(picture)));
    let mut body = json!({
        "model": judge.model, "messages": [{"role": "system", "content": prompt}, {"role": "user", "content": content}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "strict": true, "schema": schema}},
        "max_completion_tokens": MAX_OUTPUT_TOKENS,
    });
    if !judge.effort.is_empty() {
        body["reasoning_effort"] = judge.effort.clone().into();
    }
    // No token is shorter than a byte.
    let input = (prompt.len() + data.len() + schema.to_string().len()) as u64 + SHEET_TOKENS * sheets.len() as u64;
    let (most, body) = (Tokens { input, output: MAX_OUTPUT_TOKENS }, body.to_string());
    persist("judge", service, |service| {
        let deposit = purse.reserve(most)?;
        let reply =
            post(service, &["chat", "completions"], &|request| request.content_type("application/json").send(&body))?;
        let reply = reply.map(|text| serde_json::from_str::<Value>(&text).unwrap_or_default());
        let used = match &reply {
            Ok(reply) => reply["usage"]["prompt_tokens"]
                .as_u64()
                .zip(reply["usage"]["completion_tokens"].as_u64())
                .map(|(input, output)| Tokens { input, output }),
            Err(Failure::Refused(..)) => Some(Tokens { input: 0, output: 0 }),
            Err(Failure::Lost(_)) => None,
        };
        used.into_iter().try_for_each(|used| purse.settle(&deposit, used))?;
        Ok(reply.map(|reply| {
            reply["choices"][0]["message"]["content"].as_str().map_or_else(|| reply.to_string(), String::from)
        }))
    })
}

/// The reply of OpenAI's transcription interface, with its segments.
pub(super) fn transcribe(service: Option<&Service>, wav: &[u8]) -> Result<String> {
    persist("speech", service, |service| {
        post(service, &["audio", "transcriptions"], &|request| {
            let form = Form::new()
                .text("model", service.model.as_deref().unwrap_or_default())
                .text("response_format", "verbose_json");
            request.send(form.part("file", Part::bytes(wav).file_name("clip.wav").mime_str("audio/wav")?))
        })
    })
}

/// The reply of Hugging Face's interface for audio classification: labels with scores.
pub(super) fn tag(service: Option<&Service>, wav: &[u8]) -> Result<String> {
    persist("sound", service, |service| post(service, &[], &|request| request.content_type("audio/wav").send(wav)))
}
