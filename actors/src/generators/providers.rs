//! The services that generate media, behind one interface and one spending cap.

use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use regnal_config::{Api, Provider, ProvidersFile, Service, is_loopback};
use regnal_events::gas::{Lane, generators::Tier};
use regnal_web::{Request, Url, Web};
use serde_json::{Value, json};
use ureq::{Body, RequestBuilder, http::Response, typestate::WithBody, unversioned::multipart::Form};

use super::{Certificate, Wish, clock, sketch};
use crate::{
    competition::tidy,
    paid::{self, Failure, Purse},
};

const MAX_BYTES: u64 = 256 << 20;
const LONGEST_JOB: Duration = Duration::from_secs(1800);
const RUNWAY_VERSION: (&str, &str) = ("X-Runway-Version", "2024-11-06");
/// In UTF-16 units.
const RUNWAY_PROMPT: usize = 1000;

pub struct Providers {
    pub all: Vec<Provider>,
    purse: Purse,
}

struct Client<'a> {
    provider: &'a Provider,
    service: Service,
    purse: &'a Purse,
}

impl Providers {
    /// What has been spent is kept beside the file, so that all who use one file share its cap.
    pub fn read(path: &Path) -> Result<Self> {
        let ProvidersFile { daily_cap, provider: all } = ProvidersFile::read(path)?;
        for provider in &all {
            paid::key(&provider.service())?;
            provider.certificate.as_deref().map(Certificate::read).transpose()?;
        }
        Ok(Self { all, purse: Purse { dir: path.with_extension("spending"), daily_cap, setting: "daily_cap" } })
    }

    pub fn of_lane(&self, lane: Lane) -> impl Iterator<Item = &Provider> {
        self.all.iter().filter(move |provider| provider.lane == lane)
    }

    /// `None` only for a sketch that is told to be silent.
    pub fn generate(&self, provider: &Provider, wish: &Wish) -> Result<Option<Vec<u8>>> {
        let client = Client { provider, service: provider.service(), purse: &self.purse };
        match provider.api {
            Api::OpenAi => client.openai(wish),
            Api::OpenRouter => client.openrouter(wish),
            Api::Stability => client.stability(wish),
            Api::Runway => client.runway(wish),
            Api::Sketch => {
                let certificate =
                    Certificate::read(provider.certificate.as_deref().context("a sketch needs a `certificate`")?)?;
                return sketch::answer(
                    wish,
                    provider.conduct,
                    &certificate,
                    &provider.model,
                    fastrand::u64(..),
                    clock(),
                );
            }
        }
        .map(Some)
    }
}

fn parse(reply: Response<Vec<u8>>) -> Result<Value> {
    serde_json::from_slice(reply.body()).context("the provider's answer is not JSON")
}

fn first_image(reply: &Value) -> Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(reply["data"][0]["b64_json"].as_str().context("the provider's answer has no image")?)?)
}

impl Client<'_> {
    fn fields(&self, mut fields: Value) -> Value {
        self.provider.options.iter().for_each(|(name, value)| fields[name] = value.clone());
        fields
    }

    fn versioned<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        if self.provider.api == Api::Runway { request.header(RUNWAY_VERSION.0, RUNWAY_VERSION.1) } else { request }
    }

    /// The request that is paid for. One whose answer is lost counts too.
    fn buy(
        &self,
        path: &[&str],
        send: impl Fn(RequestBuilder<WithBody>) -> Result<Response<Body>, ureq::Error>,
    ) -> Result<Response<Vec<u8>>> {
        paid::persist(&self.provider.model, || {
            let deposit = self.purse.reserve(self.provider.price)?;
            let request = self.versioned(regnal_web::agent().post(paid::address(&self.service, path)));
            let reply = paid::ask(&self.service, request, MAX_BYTES, &send)?;
            if let Err(Failure::Refused(..)) = reply {
                self.purse.settle(&deposit, 0.0)?;
            }
            Ok(reply)
        })
    }

    fn order(&self, path: &str, fields: Value) -> Result<Value> {
        let body = self.fields(fields).to_string();
        parse(
            self.buy(&Vec::from_iter(path.split('/')), |request| request.content_type("application/json").send(&body))?,
        )
    }

    /// Asks after a job until it has the status `done`, or one that is not among `waiting`.
    fn poll(&self, folder: &str, job: &Value, waiting: &[&str], done: &str) -> Result<Value> {
        let (id, start) = (job["id"].as_str().context("the provider's answer has no id")?, Instant::now());
        loop {
            thread::sleep(Duration::from_secs_f64(self.provider.poll_seconds));
            let request = || self.versioned(regnal_web::agent().get(paid::address(&self.service, &[folder, id])));
            let job = parse(paid::persist(&self.provider.model, || {
                paid::ask(&self.service, request(), MAX_BYTES, |request| request.call())
            })?)?;
            match job["status"].as_str().unwrap_or_default() {
                status if status == done => return Ok(job),
                status if waiting.contains(&status) => {
                    ensure!(start.elapsed() < LONGEST_JOB, "{} is not done after half an hour", self.provider.model)
                }
                status => bail!(
                    "{} ends as {:?}: {}",
                    self.provider.model,
                    tidy(status),
                    tidy(job["error"].as_str().or(job["failure"].as_str()).unwrap_or_default())
                ),
            }
        }
    }

    /// The key goes to the provider's own origin alone.
    fn download(&self, url: Url) -> Result<Vec<u8>> {
        let (web, key) = (Web::new(is_loopback(&self.service.url)), paid::key(&self.service)?);
        paid::persist(&self.provider.model, || {
            let request = Request {
                is_trusted: url.origin() == self.service.url.origin(),
                url: url.clone(),
                token: key.as_deref(),
                from: 0,
            };
            Ok(match web.get(request) {
                Err(error) => Err(Failure::Lost(error)),
                Ok(response) => match response? {
                    response if response.status().is_success() => response
                        .into_body()
                        .into_with_config()
                        .limit(MAX_BYTES)
                        .read_to_vec()
                        .map_err(|error| Failure::Lost(regnal_web::describe(error))),
                    response => {
                        Err(Failure::Refused(response.status().as_u16(), None, "the media cannot be fetched".into()))
                    }
                },
            })
        })
    }

    fn openai(&self, Wish { prompt, tier, .. }: &Wish) -> Result<Vec<u8>> {
        // None of its sizes has the shorter side that 4K needs.
        let size = if *tier == Tier::Low { "1024x1024" } else { "2048x2048" };
        first_image(
            &self.order("images/generations", json!({"model": self.provider.model, "prompt": prompt, "size": size}))?,
        )
    }

    fn openrouter(&self, Wish { prompt, lane, tier }: &Wish) -> Result<Vec<u8>> {
        let fields = json!({"model": self.provider.model, "prompt": prompt, "resolution": tier.name(*lane)});
        if *lane != Lane::Video {
            return first_image(&self.order("images", fields)?);
        }
        let job = self.poll("videos", &self.order("videos", fields)?, &["pending", "in_progress"], "completed")?;
        self.download(
            paid::address(&self.service, &["videos", job["id"].as_str().unwrap_or_default(), "content"]).parse()?,
        )
    }

    fn stability(&self, wish: &Wish) -> Result<Vec<u8>> {
        let (model, mut fields) = (self.provider.model.as_str(), self.fields(json!({"prompt": wish.prompt})));
        let service = if model.starts_with("sd3") { "sd3" } else { model };
        if service != model {
            fields["model"] = model.into();
        }
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let fields = Vec::from_iter(fields.as_object().into_iter().flatten().map(|(name, value)| (name, text(value))));
        let reply = self.buy(&["stable-image", "generate", service], |request| {
            request
                .header("Accept", "image/*")
                .send(fields.iter().fold(Form::new(), |form, (name, value)| form.text(name, value)))
        })?;
        ensure!(
            reply.headers().get("finish-reason").is_none_or(|reason| reason != "CONTENT_FILTERED"),
            "{model} has blurred the image, by its content filter"
        );
        Ok(reply.into_body())
    }

    fn runway(&self, Wish { prompt, lane, tier }: &Wish) -> Result<Vec<u8>> {
        let mut units = 0;
        let prompt = String::from_iter(prompt.chars().take_while(|letter| {
            units += letter.len_utf16();
            units <= RUNWAY_PROMPT
        }));
        let model = &self.provider.model;
        let job = match lane {
            Lane::Video => self.order("text_to_video", json!({"model": model, "promptText": prompt, "ratio": "1280:720", "duration": 5})),
            _ => self.order("text_to_image", json!({"model": model, "promptText": prompt, "ratio": if *tier == Tier::Low { "1024:1024" } else { "1920:1080" }})),
        }?;
        let job = self.poll("tasks", &job, &["PENDING", "THROTTLED", "RUNNING"], "SUCCEEDED")?;
        self.download(job["output"][0].as_str().context("the provider's answer has no output")?.parse()?)
    }
}
