//! The miners that a validator challenges: on the web, or in a scenario.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use rayon::prelude::*;
use regnal_chain::wallet::Signer;
use regnal_config::{ChainConfig, Conduct};
use regnal_events::{
    Digest, Hotkey, State, Time,
    gas::{
        Gas,
        generators::{Fact, Stage, TaskId},
    },
};
use regnal_web::{Url, Web, below};
use serde_json::{Value, json};
use ureq::{Body, RequestBuilder, http::Response};

use super::{Certificate, Wish, clock, epistula, jobs::prompt, sketch};
use crate::{Surroundings, block_on, validator::subtensor};

const AT_ONCE: usize = 64;
const INFO_PATIENCE: Duration = Duration::from_secs(10);
const CHALLENGE_PATIENCE: Duration = Duration::from_secs(240);
const MAX_ANSWER_BYTES: u64 = 64 << 10;

pub trait Miners: Send + Sync {
    /// The time by which signatures are dated, given the chain's.
    fn now(&self, chain: Time) -> Time;
    /// Those of these hotkeys that say they are generators.
    fn generators(&self, hotkeys: &[Hotkey]) -> Result<Vec<Hotkey>>;
    /// The miner's name for the task, if it accepts.
    fn challenge(&self, hotkey: Hotkey, wish: &Wish) -> Option<String>;
    /// What a scripted miner delivers.
    fn script(&self, _task: TaskId, _wish: &Wish, _now: Time) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

/// For work that is nearly all waiting.
pub(crate) fn at_once<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> Option<U> + Sync) -> Result<Vec<U>> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(items.len().clamp(1, AT_ONCE)).build()?;
    Ok(pool.install(|| items.par_iter().with_max_len(1).filter_map(&work).collect()))
}

pub struct Axons {
    chain: ChainConfig,
    signer: Arc<Signer>,
    web: Web,
    callback: Url,
    /// As of the latest round.
    addresses: Mutex<BTreeMap<Hotkey, SocketAddr>>,
}

/// Adds Epistula's headers, and a deadline for the whole exchange.
pub(super) fn signed<B>(
    request: RequestBuilder<B>,
    signer: &Signer,
    receiver: Hotkey,
    body: &[u8],
    patience: Duration,
) -> RequestBuilder<B> {
    let patience = Some(patience);
    let request =
        request.config().timeout_global(patience).timeout_recv_response(patience).timeout_per_read(patience).build();
    epistula::sign(signer, receiver, body, epistula::now_ms())
        .into_iter()
        .fold(request, |request, (name, value)| request.header(name, value))
}

fn answer(response: Result<Response<Body>, ureq::Error>, statuses: &[u16]) -> Option<Value> {
    let response = response.ok().filter(|response| statuses.contains(&response.status().as_u16()))?;
    serde_json::from_slice(&response.into_body().into_with_config().limit(MAX_ANSWER_BYTES).read_to_vec().ok()?).ok()
}

impl Axons {
    pub fn new(chain: ChainConfig, signer: Arc<Signer>, url: &Url, is_local_network: bool) -> Self {
        Self {
            chain,
            signer,
            web: Web::new(is_local_network),
            callback: below(url, ["generative_callback"]),
            addresses: Mutex::default(),
        }
    }
}

impl Miners for Axons {
    fn now(&self, _: Time) -> Time {
        clock()
    }

    fn generators(&self, hotkeys: &[Hotkey]) -> Result<Vec<Hotkey>> {
        // A connection of its own, so that no round can hold up the following of the chain.
        let read = async { subtensor(&self.chain, None, self.signer.hotkey(), false).served(hotkeys).await };
        let addresses = block_on(read)?;
        self.addresses.lock().expect("a panic ends the process").clone_from(&addresses);
        at_once(&Vec::from_iter(addresses), |&(hotkey, address)| {
            let request = self.web.for_strangers().get(format!("http://{address}/miner_info"));
            let info = answer(signed(request, &self.signer, hotkey, &[], INFO_PATIENCE).call(), &[200])?;
            info["miner_type"].as_str()?.eq_ignore_ascii_case("generator").then_some(hotkey)
        })
    }

    fn challenge(&self, hotkey: Hotkey, Wish { prompt, lane, tier }: &Wish) -> Option<String> {
        let address = *self.addresses.lock().expect("a panic ends the process").get(&hotkey)?;
        let body = json!({"prompt": prompt, "parameters": {"resolution": tier.name(*lane)}}).to_string();
        let request =
            self.web.for_strangers().post(format!("http://{address}/gen_{lane}")).content_type("application/json");
        let request = signed(
            request.header("X-Webhook-URL", self.callback.as_str()),
            &self.signer,
            hotkey,
            body.as_bytes(),
            CHALLENGE_PATIENCE,
        );
        answer(request.send(&body), &[201, 202])?["task_id"].as_str().map(String::from)
    }
}

pub struct Scripted {
    pub conducts: BTreeMap<Hotkey, Conduct>,
    pub certificate: Certificate,
}

impl Miners for Scripted {
    fn now(&self, chain: Time) -> Time {
        chain
    }

    fn generators(&self, hotkeys: &[Hotkey]) -> Result<Vec<Hotkey>> {
        Ok(hotkeys.iter().copied().filter(|hotkey| self.conducts.contains_key(hotkey)).collect())
    }

    fn challenge(&self, _: Hotkey, _: &Wish) -> Option<String> {
        Some("task".into())
    }

    fn script(&self, task: TaskId, wish: &Wish, now: Time) -> Result<Option<Vec<u8>>> {
        let seed = Digest::of_parts(&[&task.hotkey.0, &task.round.to_le_bytes()]).seed();
        match self.conducts.get(&task.hotkey) {
            None | Some(Conduct::Silent) => Ok(None),
            Some(conduct) => sketch::answer(wish, *conduct, &self.certificate, "sketch", seed, now),
        }
    }
}

/// What scripted miners deliver for the tasks that they have accepted.
pub(crate) fn scripted(Surroundings { challenger, data, .. }: &Surroundings, state: &State<Gas>) -> Result<Vec<Fact>> {
    let (Some(challenger), spool, now, mut facts) = (challenger, data.spool(), state.chain().time(), Vec::new()) else {
        return Ok(Vec::new());
    };
    for challenge in state
        .rulebook()
        .generators()
        .tasks()
        .filter(|task| matches!(task.stage, Stage::Accepted(_)))
        .map(|task| &task.challenge)
    {
        let wish = Wish {
            prompt: prompt(&spool, &challenge.prompt)?.unwrap_or_default(),
            lane: challenge.lane,
            tier: challenge.tier,
        };
        if let Some(media) = challenger.miners.script(challenge.id, &wish, now)? {
            facts.push(Fact::Delivered {
                task: challenge.id,
                delivery: challenger.examine(&spool, challenge.lane, &media, now)?,
            });
        }
    }
    Ok(facts)
}
