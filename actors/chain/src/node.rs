//! One connection to one node of the chain. Every request has a deadline.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use regnal_events::{Block, Digest, Hotkey};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use subxt::{
    ext::{
        codec::{Decode, Encode},
        jsonrpsee::ws_client::WsClientBuilder,
        scale_decode::DecodeAsType,
    },
    rpcs::{self, RpcClient, client::RpcParams, methods::legacy::Bytes},
    utils::H256,
};
use tokio::{sync::Mutex, time::timeout};
use url::Url;

use crate::{Runtime, items::Item};

/// Metadata is large, and a catch-up needs the runtime of the past besides that of the present.
const RUNTIMES_KEPT: usize = 3;
/// A block can have 10 MiB, its events more, and both come as hex.
const MAX_ANSWER_BYTES: u32 = 128 << 20;
/// The pool already has these very bytes.
const ALREADY_IMPORTED: i32 = 1013;

pub(crate) struct Node {
    rpc: RpcClient,
    deadline: Duration,
    pub genesis: Digest,
    runtimes: Rc<Runtimes>,
}

/// By spec version.
#[derive(Default)]
pub(crate) struct Runtimes {
    known: RefCell<BTreeMap<u32, Rc<Runtime>>>,
    loading: Mutex<()>,
}

#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub number: Block,
    pub hash: Digest,
    pub parent: Digest,
}

/// Storage as it was at one block.
pub(crate) struct Values {
    pub runtime: Rc<Runtime>,
    found: HashMap<Vec<u8>, Vec<u8>>,
}

impl Runtimes {
    pub fn get(&self, spec_version: u32) -> Option<Rc<Runtime>> {
        self.known.borrow().get(&spec_version).cloned()
    }

    pub fn latest(&self) -> Option<Rc<Runtime>> {
        self.known.borrow().values().next_back().cloned()
    }
}

impl Values {
    pub fn raw(&self, item: &Item) -> Result<Option<&[u8]>> {
        Ok(self.found.get(&self.runtime.key(item)?).map(Vec::as_slice))
    }

    /// `None` if the item is optional, and absent.
    pub fn optional<T: DecodeAsType>(&self, item: &Item) -> Result<Option<T>> {
        self.runtime.value(item, self.raw(item)?)
    }

    pub fn get<T: DecodeAsType>(&self, item: &Item) -> Result<T> {
        self.optional(item)?.with_context(|| format!("the chain has no {item}"))
    }

    pub fn hotkey(&self, item: &Item) -> Result<Hotkey> {
        self.get(item).map(Hotkey)
    }
}

impl Node {
    pub async fn connect(url: &Url, deadline: Duration, runtimes: Rc<Runtimes>) -> Result<Self> {
        let client = WsClientBuilder::new().max_response_size(MAX_ANSWER_BYTES).request_timeout(2 * deadline);
        let client = timeout(deadline, client.connection_timeout(2 * deadline).build(url))
            .await
            .map_err(|_| anyhow!("no connection within {deadline:?}"))?
            .map_err(|error| anyhow!("cannot connect ({error})"))?;
        let rpc = RpcClient::new(client);
        let node = Self { rpc, deadline, genesis: Digest::default(), runtimes };
        Ok(Self { genesis: node.hash(Block(0)).await?, ..node })
    }

    async fn attempt<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<Result<T, rpcs::UserError>> {
        let mut list = RpcParams::new();
        params.as_array().into_iter().flatten().try_for_each(|param| list.push(param))?;
        match timeout(self.deadline, self.rpc.request(method, list)).await {
            Ok(Ok(value)) => Ok(Ok(value)),
            Ok(Err(rpcs::Error::User(refusal))) => Ok(Err(refusal)),
            Ok(Err(error)) => bail!("the connection failed ({})", cause(&error)),
            Err(_) => bail!("no answer within {:?}", self.deadline),
        }
    }

    async fn request<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        self.attempt(method, params).await?.map_err(|refusal| {
            if refusal.message.contains("State already discarded") {
                anyhow!("there is a gap, since this node has pruned the state; add an archive node to the endpoints")
            } else {
                anyhow!("{method} is refused: {refusal}")
            }
        })
    }

    pub async fn hash(&self, number: Block) -> Result<Digest> {
        let hash: Option<H256> = self.request("chain_getBlockHash", json!([number])).await?;
        Ok(Digest(hash.with_context(|| format!("it does not have block {number}"))?.0))
    }

    pub async fn place(&self, hash: Digest) -> Result<Place> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            number: String,
            parent_hash: H256,
        }
        let header: Option<Header> = self.request("chain_getHeader", json!([H256(hash.0)])).await?;
        let Header { number, parent_hash } = header.with_context(|| format!("it does not have the block {hash}"))?;
        let number = Block(u64::from_str_radix(number.trim_start_matches("0x"), 16)?);
        Ok(Place { number, hash, parent: Digest(parent_hash.0) })
    }

    pub async fn finalized(&self) -> Result<Place> {
        self.place(Digest(self.request::<H256>("chain_getFinalizedHead", json!([])).await?.0)).await
    }

    pub async fn best(&self) -> Result<Place> {
        self.place(Digest(self.request::<H256>("chain_getBlockHash", json!([])).await?.0)).await
    }

    /// Other people's extrinsics need not be in any format that we know, so they stay bytes.
    pub async fn extrinsics(&self, at: Digest) -> Result<Vec<Vec<u8>>> {
        let mut block: Value = self.request("chain_getBlock", json!([H256(at.0)])).await?;
        let body = block.pointer_mut("/block/extrinsics").with_context(|| format!("it lacks the body of {at}"))?;
        Ok(Vec::<Bytes>::deserialize(body.take())?.into_iter().map(|bytes| bytes.0).collect())
    }

    /// Reads the items in one round trip.
    pub async fn read(&self, runtime: &Rc<Runtime>, items: &[Item], at: Digest) -> Result<Values> {
        #[derive(Deserialize)]
        struct ChangeSet {
            changes: Vec<(Bytes, Option<Bytes>)>,
        }
        let keys = items.iter().map(|item| runtime.key(item).map(Bytes)).collect::<Result<Vec<_>>>()?;
        let mut found = HashMap::new();
        if !keys.is_empty() {
            let sets: Vec<ChangeSet> = self.request("state_queryStorageAt", json!([keys, H256(at.0)])).await?;
            let answers: HashMap<_, _> =
                sets.into_iter().flat_map(|set| set.changes).map(|(key, value)| (key.0, value)).collect();
            if keys.iter().any(|key| !answers.contains_key(&key.0)) {
                bail!("it left a key out of its answer, which is not the same as having no value");
            }
            found.extend(answers.into_iter().filter_map(|(key, value)| Some((key, value?.0))));
        }
        Ok(Values { runtime: runtime.clone(), found })
    }

    pub async fn call(&self, function: &str, arguments: Vec<u8>, at: Digest) -> Result<Vec<u8>> {
        Ok(self.request::<Bytes>("state_call", json!([function, Bytes(arguments), H256(at.0)])).await?.0)
    }

    /// The runtime in a block's final state, which makes the block after it.
    pub async fn runtime(&self, at: Digest) -> Result<Rc<Runtime>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            spec_version: u32,
            transaction_version: u32,
        }
        let Version { spec_version, transaction_version } =
            self.request("state_getRuntimeVersion", json!([H256(at.0)])).await?;
        let _alone = self.runtimes.loading.lock().await;
        if let Some(runtime) = self.runtimes.get(spec_version) {
            return Ok(runtime);
        }
        let runtime =
            Rc::new(Runtime::new(&self.metadata(at).await?, spec_version, transaction_version, self.genesis)?);
        let mut known = self.runtimes.known.borrow_mut();
        if known.len() == RUNTIMES_KEPT {
            known.pop_first();
        }
        known.insert(spec_version, runtime.clone());
        Ok(runtime)
    }

    async fn metadata(&self, at: Digest) -> Result<Vec<u8>> {
        for version in [15_u32, 16] {
            let answer = self.call("Metadata_metadata_at_version", version.encode(), at).await?;
            if let Some(metadata) = Option::<Vec<u8>>::decode(&mut answer.as_slice())? {
                return Ok(metadata);
            }
        }
        bail!("the runtime's metadata is in a format that this release cannot read; upgrade regnal")
    }

    pub fn runtimes(&self) -> &Runtimes {
        &self.runtimes
    }

    /// Counts the transactions that wait in the pool too.
    pub async fn next_nonce(&self, hotkey: Hotkey) -> Result<u64> {
        self.request("system_accountNextIndex", json!([hotkey])).await
    }

    /// The inner error is the pool's refusal. After the outer one, the outcome is unknown.
    pub async fn submit(&self, transaction: &[u8]) -> Result<Result<(), String>> {
        Ok(match self.attempt::<H256>("author_submitExtrinsic", json!([Bytes(transaction.into())])).await? {
            Ok(_) => Ok(()),
            Err(refusal) if refusal.code == ALREADY_IMPORTED => Ok(()),
            Err(refusal) if (1010..=1020).contains(&refusal.code) => Err(explain(&refusal)),
            Err(refusal) => bail!("author_submitExtrinsic is refused: {refusal}"),
        })
    }
}

fn explain(refusal: &rpcs::UserError) -> String {
    let detail = refusal.data.as_ref().map_or("", |data| data.get().trim_matches('"'));
    let meaning = match (refusal.code, detail.strip_prefix("Custom error: ")) {
        (_, Some("1")) => "the hotkey has too little stake",
        (_, Some("3")) => "there is no such subnet",
        (_, Some("6")) => "the rate limit has not passed",
        (_, Some("15")) => "the timelock's round has passed",
        (_, Some("19")) => "the hotkey is not registered",
        (1012 | 1014, _) => "another transaction with this nonce is or was in the pool",
        _ => detail,
    };
    format!("the pool refused the transaction with {refusal}: {meaning:.200}")
}

/// The innermost message, without the layers that each say "client error".
fn cause(error: &rpcs::Error) -> String {
    error.to_string().replace("RPC error: client error: ", "").replace("; restart required", "")
}
