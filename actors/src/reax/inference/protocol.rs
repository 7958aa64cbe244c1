//! `reax-s1/1`: the bodies of a request and of its reply, and what their signatures cover.

use anyhow::{Result, ensure};
use fastrand::Rng;
use hyper::body::Bytes;
use regnal_chain::wallet::Signer;
use regnal_events::{Digest, Hotkey, reax::inference::MOST_DECISIONS};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    btauth::{self, Claim, Subject},
    reax::decisions::{Answer, Asked, Decision, Members, items},
};

const PROTOCOL: &str = "reax-s1/1";
pub const PATH: &str = "/v1/s1/decide";
pub const MAX_REQUEST_BYTES: usize = 512 << 10;
pub const MAX_REPLY_BYTES: usize = 256 << 10;
pub const MAX_PROBE_REPLY_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: String,
    pub pool: String,
    pub manifest: String,
    /// One for each decision.
    pub ids: Vec<String>,
    pub decisions: Vec<Decision>,
}

/// A reply, as yet unchecked.
pub struct Signed {
    pub claim: Option<Claim>,
    pub body: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RequestBody<'a> {
    protocol: String,
    request_id: String,
    model: String,
    manifest_id: String,
    #[serde(borrow)]
    decisions: Vec<DecisionBody<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DecisionBody<'a> {
    id: String,
    #[serde(borrow)]
    state: &'a RawValue,
    #[serde(borrow)]
    questions: Members<Asked<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ReplyBody {
    protocol: String,
    request_id: String,
    miner_version: String,
    results: Vec<ResultBody>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ResultBody {
    id: String,
    answers: Members<Answer>,
}

fn is_id(id: &str) -> bool {
    (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub fn subject(body: Digest) -> Subject<'static> {
    Subject { method: "POST", target: PATH, body }
}

impl Request {
    /// The same seed gives the same request, so a probe need not keep its own.
    pub fn generate(seed: Digest, pool: &str, manifest: &str, count: u32) -> Self {
        let mut rng = Rng::with_seed(seed.seed());
        let (ids, decisions) = (0..count).map(|index| (format!("d{index}"), items::decision(&mut rng))).unzip();
        Self { id: hex::encode(&seed.0[16..]), pool: pool.into(), manifest: manifest.into(), ids, decisions }
    }

    pub fn body(&self) -> Bytes {
        let Self { id, pool, manifest, .. } = self;
        let mut json = format!(
            r#"{{"protocol":"{PROTOCOL}","request_id":"{id}","model":"{pool}","manifest_id":"{manifest}","decisions":["#
        );
        for (index, (id, decision)) in self.ids.iter().zip(&self.decisions).enumerate() {
            json.extend([if index == 0 { "" } else { "," }, "{\"id\":\"", id, "\","]);
            decision.write(&mut json);
            json.push('}');
        }
        (json + "]}").into_bytes().into_boxed_slice().into()
    }

    pub fn read(body: &[u8]) -> Result<Self> {
        let RequestBody { protocol, request_id: id, model: pool, manifest_id: manifest, decisions } =
            serde_json::from_slice(body)?;
        let ids: Vec<_> = decisions.iter().map(|decision| decision.id.clone()).collect();
        ensure!(protocol == PROTOCOL, "the protocol is {PROTOCOL}");
        ensure!((1..=MOST_DECISIONS as usize).contains(&ids.len()), "a request has 1 to {MOST_DECISIONS} decisions");
        ensure!(ids.iter().chain([&id]).all(|id| is_id(id)), "an id is 1 to 64 letters, digits, _ and -");
        ensure!((1..ids.len()).all(|index| !ids[..index].contains(&ids[index])), "two decisions have one id");
        let decisions =
            decisions.into_iter().map(|it| Decision::read(it.state, it.questions)).collect::<Result<_>>()?;
        Ok(Self { id, pool, manifest, ids, decisions })
    }

    fn covering<T>(&self, reply: &[u8], with: impl FnOnce(Subject) -> T) -> T {
        with(Subject { method: "REAX-RESPONSE", target: &format!("{PATH}/{}", self.id), body: Digest::of(reply) })
    }

    /// Its headers and its body, from each decision's probabilities.
    pub fn reply(&self, answers: &[Vec<f64>], signer: &Signer, validator: Hotkey) -> (hyper::HeaderMap, Vec<u8>) {
        let result = |((id, decision), probabilities): ((&String, &Decision), &Vec<f64>)| ResultBody {
            id: id.clone(),
            answers: Members(vec![(decision.name.clone(), decision.answer(probabilities))]),
        };
        let body = ReplyBody {
            protocol: PROTOCOL.into(),
            request_id: self.id.clone(),
            miner_version: env!("CARGO_PKG_VERSION").into(),
            results: self.ids.iter().zip(&self.decisions).zip(answers).map(result).collect(),
        };
        let body = serde_json::to_vec(&body).expect("its keys are strings");
        (self.covering(&body, |subject| btauth::headers(signer, validator, subject)), body)
    }

    /// Each decision's probabilities, unless the reply is forged or malformed. The signature covers
    /// this request's id, which is never used again, so no reply can be replayed.
    pub fn check(&self, Signed { claim, body }: &Signed, miner: Hotkey, validator: Hotkey) -> Option<Vec<Vec<f64>>> {
        self.covering(body, |subject| claim.as_ref()?.verify(validator, subject))
            .filter(|(sender, _)| *sender == miner)?;
        let ReplyBody { protocol, request_id, results, .. } = serde_json::from_slice(body).ok()?;
        (protocol == PROTOCOL && request_id == self.id && results.len() == self.ids.len()).then_some(())?;
        let answer = |(id, decision): (&String, &Decision)| {
            let answers = &results.iter().find(|result| result.id == *id)?.answers;
            decision.check(answers.get(&decision.name).filter(|_| answers.0.len() == 1)?)
        };
        self.ids.iter().zip(&self.decisions).map(answer).collect()
    }
}
