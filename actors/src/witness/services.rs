//! Requests to the operator's endpoints: chat completions, transcription and sound tagging.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use regnal_config::{Service, Spending};
use regnal_events::witness::Judge;
use serde_json::{Value, json};
use ureq::{
    Body, RequestBuilder,
    http::Response,
    typestate::WithBody,
    unversioned::multipart::{Form, Part},
};

use crate::paid::{self, Attempt, Failure, Purse};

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

type Sender<'a> = &'a dyn Fn(RequestBuilder<WithBody>) -> Result<Response<Body>, ureq::Error>;

fn post(service: &Service, path: &[&str], send: Sender) -> Attempt<String> {
    let reply = paid::ask(service, regnal_web::agent().post(paid::address(service, path)), MAX_REPLY_BYTES, send)?;
    Ok(reply.map(|reply| String::from_utf8_lossy(reply.body()).into()))
}

fn persist(name: &str, service: Option<&Service>, attempt: impl Fn(&Service) -> Attempt<String>) -> Result<String> {
    let service = service.with_context(|| format!("the evaluator's file has no [{name}]"))?;
    paid::persist(&format!("the endpoint under [{name}]"), || attempt(service))
}

/// The text of the model's reply.
pub(super) fn complete(
    service: Option<&Service>,
    spending: Option<Spending>,
    purse: &std::path::Path,
    request: &Request,
) -> Result<String> {
    let terms = spending.context("the evaluator's file has no [spending]")?;
    let purse = Purse { dir: purse.into(), daily_cap: terms.daily_cap, setting: "spending.daily_cap" };
    let price = |input: u64, output: u64| (input as f64 * terms.input_price + output as f64 * terms.output_price) / 1e6;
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
    let (most, body) = (price(input, MAX_OUTPUT_TOKENS), body.to_string());
    persist("judge", service, |service| {
        let deposit = purse.reserve(most)?;
        let reply =
            post(service, &["chat", "completions"], &|request| request.content_type("application/json").send(&body))?;
        let reply = reply.map(|text| serde_json::from_str::<Value>(&text).unwrap_or_default());
        let used = match &reply {
            Ok(reply) => reply["usage"]["prompt_tokens"]
                .as_u64()
                .zip(reply["usage"]["completion_tokens"].as_u64())
                .map(|(input, output)| price(input, output)),
            Err(Failure::Refused(..)) => Some(0.0),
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
