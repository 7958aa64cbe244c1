//! The JSON-RPC methods that Regnal and the Python SDK use.

use regnal_events::{Digest, sending::extrinsic_hash};
use serde_json::{Value, json};
use subxt::ext::codec::Encode;

use crate::{Fault, Ledger, NETUID, pool::Refusal};

/// How many blocks' state a pruning node keeps.
const PRUNING_DEPTH: u64 = 256;

fn to_hex(bytes: impl AsRef<[u8]>) -> Value {
    format!("0x{}", hex::encode(bytes)).into()
}

fn from_hex(value: &Value) -> Vec<u8> {
    value.as_str().and_then(|text| hex::decode(text.trim_start_matches("0x")).ok()).unwrap_or_default()
}

impl Ledger {
    pub(crate) fn answer(&mut self, method: &str, params: &Value, fault: Fault) -> Result<Value, Refusal> {
        let (best, finalized) = match fault {
            Fault::StuckAt(block) => (block, block),
            _ => (self.best(), self.finalized()),
        };
        let block_of = |hash: &Value| match from_hex(hash).try_into() {
            Ok(hash) => self.numbers.get(&Digest(hash)).copied().filter(|number| *number <= best),
            Err(_) => Some(best),
        };
        let state_at = |hash: &Value| match block_of(hash) {
            Some(number) if fault != Fault::Pruned || number + PRUNING_DEPTH > finalized => Ok(number),
            Some(_) => Err((4003, "Client error: UnknownBlock: State already discarded", String::new())),
            None => Err((4003, "Client error: UnknownBlock: Header was not found", String::new())),
        };
        let value = |key: &Value, at| self.raw(&from_hex(key), at).filter(|_| fault != Fault::Blank).map(to_hex);
        let hash_of =
            |number: u64| self.blocks.get(number as usize).filter(|_| number <= best).map(|block| to_hex(block.hash.0));
        let header = |number: u64| {
            let zero = to_hex([0; 32]);
            let parent = number.checked_sub(1).and_then(hash_of).unwrap_or(zero.clone());
            json!({"parentHash": parent, "number": format!("{number:#x}"), "stateRoot": zero, "extrinsicsRoot": zero, "digest": {"logs": []}})
        };
        Ok(match method {
            "chain_getBlockHash" | "chain_getHead" => json!(hash_of(params[0].as_u64().unwrap_or(best))),
            "chain_getFinalizedHead" => json!(hash_of(finalized)),
            "chain_getHeader" => json!(block_of(&params[0]).map(header)),
            "chain_getBlock" => json!(block_of(&params[0]).map(|number| {
                let extrinsics: Vec<_> = self.blocks[number as usize].extrinsics.iter().map(to_hex).collect();
                json!({"block": {"header": header(number), "extrinsics": extrinsics}})
            })),
            "state_getRuntimeVersion" | "chain_getRuntimeVersion" => {
                let spec_version = self.blocks[state_at(&params[0])? as usize].code.runtime.spec_version();
                json!({"specName": "node-subtensor", "specVersion": spec_version, "transactionVersion": 1, "apis": []})
            }
            "state_getStorage" | "state_getStorageAt" => json!(value(&params[0], state_at(&params[1])?)),
            "state_queryStorageAt" => {
                let at = state_at(&params[1])?;
                let changes: Vec<_> =
                    params[0].as_array().into_iter().flatten().map(|key| json!([key, value(key, at)])).collect();
                json!([{"block": hash_of(at), "changes": changes}])
            }
            "state_call" => {
                let (block, arguments) = (&self.blocks[state_at(&params[2])? as usize], from_hex(&params[1]));
                to_hex(match params[0].as_str().unwrap_or_default() {
                    "Metadata_metadata_at_version" => {
                        (arguments == 15_u32.encode()).then_some(&*block.code.metadata).encode()
                    }
                    "SubnetInfoRuntimeApi_get_metagraph" if arguments == NETUID.encode() => self.metagraph(block),
                    "SubnetInfoRuntimeApi_get_metagraph" => vec![0],
                    function => return Err((4003, "Client error: Execution failed", function.into())),
                })
            }
            "system_accountNextIndex" | "account_nextIndex" => {
                let hotkey = params[0].as_str().and_then(|address| address.parse().ok());
                json!(self.next_nonce(hotkey.ok_or((-32602, "Invalid params", String::new()))?))
            }
            "author_submitExtrinsic" => {
                let bytes = from_hex(&params[0]);
                if fault == Fault::LosesTransactions {
                    self.offered.push(bytes.clone())
                } else {
                    self.offer(bytes.clone())?
                }
                to_hex(extrinsic_hash(&bytes).0)
            }
            _ => return Err((-32601, "Method not found", method.into())),
        })
    }
}
