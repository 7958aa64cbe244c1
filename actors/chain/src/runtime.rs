//! One version of the runtime: how it encodes storage, events, calls and transactions.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use regnal_events::{Block, Digest, Hotkey, Signature};
use subxt::{
    Metadata, OfflineClient, OfflineClientAtBlock, SubstrateConfig,
    config::{DefaultExtrinsicParamsBuilder, substrate::SpecVersionForRange},
    dynamic,
    events::Phase,
    ext::{
        frame_decode::{
            runtime_apis::{RuntimeApiTypeInfo, encode_runtime_api_inputs},
            storage::{StorageTypeInfo, encode_storage_key},
        },
        scale_decode::DecodeAsType,
        scale_value::{Composite, Value},
    },
    transactions::DynamicPayload,
    utils::{AccountId32, H256, MultiSignature},
};

use crate::{
    fields::{self, Fields},
    items::Item,
};

pub type Call = DynamicPayload<Composite<()>>;

pub struct Runtime(OfflineClientAtBlock<SubstrateConfig>);

/// The blocks in which a transaction is valid.
#[derive(Clone, Copy)]
pub struct Era {
    pub birth: Block,
    pub birth_hash: Digest,
    /// A power of two.
    pub period: u64,
}

pub(crate) struct Event {
    pub name: &'static str,
    /// The index of the extrinsic that caused it.
    pub extrinsic: Option<usize>,
    pub fields: Fields,
}

impl Runtime {
    pub fn new(metadata: &[u8], spec_version: u32, transaction_version: u32, genesis: Digest) -> Result<Self> {
        let metadata = Metadata::decode_from(metadata).context("the runtime's metadata cannot be read")?;
        let config = SubstrateConfig::builder()
            .set_genesis_hash(H256(genesis.0))
            .set_metadata_for_spec_versions([(spec_version, metadata.into())])
            .set_spec_version_for_block_ranges([SpecVersionForRange {
                block_range: 0..1,
                spec_version,
                transaction_version,
            }])
            .build();
        Ok(Self(OfflineClient::new_with_config(config).at_block(0_u64)?))
    }

    pub fn metadata(&self) -> &Metadata {
        self.0.metadata_ref()
    }

    pub fn spec_version(&self) -> u32 {
        self.0.spec_version()
    }

    pub fn block_time(&self) -> Result<Duration> {
        let half_ms = self.0.constants().entry(dynamic::constant::<u64>("Timestamp", "MinimumPeriod"))?;
        Ok(Duration::from_millis(2 * half_ms))
    }

    /// The item with as many of its keys as this runtime has, or `None` if it lacks the item.
    pub(crate) fn fit(&self, mut item: Item) -> Option<Item> {
        let keys = self.metadata().storage_info(&item.pallet, &item.name).ok()?.keys.len();
        item.keys.truncate(keys);
        (item.keys.len() == keys).then_some(item)
    }

    pub fn key(&self, item: &Item) -> Result<Vec<u8>> {
        let metadata = self.metadata();
        encode_storage_key(&item.pallet, &item.name, &item.keys, metadata, metadata.types())
            .map_err(|error| anyhow!("this release cannot look up {item} ({error}); upgrade regnal"))
    }

    /// An absent value is the item's default, if it has one.
    pub fn value<T: DecodeAsType>(&self, item: &Item, bytes: Option<&[u8]>) -> Result<Option<T>> {
        let info = self.metadata().storage_info(&item.pallet, &item.name).map_err(|error| error.into_owned())?;
        let decode = |mut bytes| T::decode_as_type(&mut bytes, info.value_id, self.metadata().types());
        let value = bytes.or(info.default_value.as_deref()).map(decode).transpose();
        value.map_err(|error| anyhow!("this release cannot read {item} ({error}); upgrade regnal"))
    }

    /// The events with these names, each given with its pallet. One that cannot be read hides all
    /// that follow it, so it is an error.
    pub(crate) fn events(&self, bytes: &[u8], wanted: &[(&str, &'static str)]) -> Result<Vec<Event>> {
        let (all, mut events) = (self.0.events().from_bytes(bytes.into()), Vec::new());
        for event in all.iter() {
            let event = event.context("this release cannot read an event; upgrade regnal")?;
            if let Some(&(_, name)) = wanted.iter().find(|wanted| **wanted == (event.pallet_name(), event.event_name()))
            {
                let extrinsic =
                    if let Phase::ApplyExtrinsic(index) = event.phase() { Some(index as usize) } else { None };
                events.push(Event { name, extrinsic, fields: Fields(event.decode_fields_unchecked_as()?) });
            }
        }
        Ok(events)
    }

    /// The name of the error with which an extrinsic failed, if it did.
    pub(crate) fn failure(&self, events: &[u8], extrinsic: usize) -> Result<Option<String>> {
        let failures = self.events(events, &[("System", "ExtrinsicFailed")])?;
        let Some(event) = failures.iter().find(|event| event.extrinsic == Some(extrinsic)) else { return Ok(None) };
        let error = event.fields.get("dispatch_error", 0)?;
        let name = match (fields::variant(error), fields::bytes(error).as_slice()) {
            ("Module", [pallet, index, ..]) => {
                self.metadata().pallet_by_error_index(*pallet).and_then(|pallet| pallet.error_variant_by_index(*index))
            }
            _ => None,
        };
        Ok(Some(name.map_or_else(|| error.to_string(), |variant| variant.name.clone())))
    }

    pub(crate) fn api_arguments(&self, api: &str, method: &str, arguments: Vec<Value>) -> Result<Vec<u8>> {
        let metadata = self.metadata();
        encode_runtime_api_inputs(api, method, arguments, metadata, metadata.types())
            .map_err(|error| anyhow!("{error}"))
    }

    pub(crate) fn api_answer<T: DecodeAsType>(&self, api: &str, method: &str, mut bytes: &[u8]) -> Result<T> {
        let info = self.metadata().runtime_api_info(api, method).map_err(|error| error.into_owned())?;
        T::decode_as_type(&mut bytes, info.output_id, self.metadata().types())
            .map_err(|error| anyhow!("this release cannot read {api}.{method} ({error}); upgrade regnal"))
    }

    pub fn call_bytes(&self, call: &Call) -> Result<Vec<u8>> {
        Ok(self.0.tx().call_data(call)?)
    }

    pub fn call_from_bytes(&self, bytes: &[u8]) -> Result<Call> {
        Ok(self.0.tx().from_call_data_bytes(bytes)?)
    }

    /// A signed extrinsic, with no tip. Without an era it never expires.
    pub fn transaction(
        &self,
        call: &Call,
        (signer, nonce): (Hotkey, u64),
        era: Option<Era>,
        sign: impl FnOnce(&[u8]) -> Signature,
    ) -> Result<Vec<u8>> {
        let params = DefaultExtrinsicParamsBuilder::<SubstrateConfig>::new().nonce(nonce);
        let params = match era {
            Some(era) => params.mortal_from_unchecked(era.period, era.birth.0, H256(era.birth_hash.0)),
            None => params.immortal(),
        };
        let mut unsigned = self.0.tx().create_v4_signable_offline(call, params.build())?;
        let signature = match sign(&unsigned.signer_payload()?) {
            Signature::Sr25519(bytes) => MultiSignature::Sr25519(bytes),
            Signature::Ed25519(bytes) => MultiSignature::Ed25519(bytes),
        };
        Ok(unsigned.sign_with_account_and_signature(&AccountId32(signer.0), &signature)?.into_encoded())
    }
}
