//! Commitments: reading other people's, and writing one.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use regnal_events::{Block, Blocks, Hotkey, chain::Change, sending::Transaction};
use subxt::{
    dynamic,
    ext::{
        codec::{DecodeAll, Encode},
        scale_decode::DecodeAsType,
        scale_value::{Composite, Value},
    },
};

use crate::{
    Call, Runtime, Subtensor, fields,
    follow::Activity,
    items::{self, commitments, subtensor, system},
    node::{Node, Place},
    timelock,
    wallet::Signer,
};

const RAW_BYTES: usize = 128;
const BIG_RAW_BYTES: usize = 512;
const SEALED_BYTES: usize = 1024;
const MAX_FIELDS: usize = 3;
/// What the quota counts for a smaller commitment.
const LEAST_COST: u64 = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Plain(Vec<u8>),
    Sha256([u8; 32]),
    Sealed { encrypted: Vec<u8>, round: u64 },
}

#[derive(DecodeAsType)]
#[decode_as_type(crate_path = "subxt::ext::scale_decode")]
struct Registration {
    info: Info,
}

#[derive(DecodeAsType)]
#[decode_as_type(crate_path = "subxt::ext::scale_decode")]
struct Info {
    fields: Vec<Value>,
}

#[derive(DecodeAsType)]
#[decode_as_type(crate_path = "subxt::ext::scale_decode")]
struct Usage {
    last_epoch: u64,
    used_space: u64,
}

pub fn commitment_call(netuid: u16, fields: &[Field]) -> Call {
    let data = fields.iter().map(|field| match field {
        Field::Plain(bytes) if bytes.len() <= RAW_BYTES => {
            Value::unnamed_variant(format!("Raw{}", bytes.len()), [Value::from_bytes(bytes)])
        }
        Field::Plain(bytes) => Value::unnamed_variant("BigRaw", [Value::from_bytes(bytes)]),
        Field::Sha256(hash) => Value::unnamed_variant("Sha256", [Value::from_bytes(hash)]),
        Field::Sealed { encrypted, round } => Value::named_variant(
            "TimelockEncrypted",
            [("encrypted", Value::from_bytes(encrypted)), ("reveal_round", (*round).into())],
        ),
    });
    let info = Value::named_composite([("fields", Value::unnamed_composite(data))]);
    dynamic::tx("Commitments", "set_commitment", Composite::named([("netuid", netuid.into()), ("info", info)]))
}

impl Runtime {
    /// What a stored commitment says in the clear, and whether it has a sealed field too.
    pub fn commitment(&self, hotkey: Hotkey, stored: &[u8]) -> Result<Vec<Change>> {
        let record: Option<Registration> = self.value(&commitments("CommitmentOf"), Some(stored))?;
        let data = record.map(|record| record.info.fields).unwrap_or_default();
        let is_plain = |field: &&Value| !fields::variant(field).starts_with("Timelock");
        let committed = Change::Committed { hotkey, fields: data.iter().filter(is_plain).map(fields::bytes).collect() };
        let is_sealed = data.iter().any(|field| fields::variant(field) == "TimelockEncrypted");
        Ok([committed].into_iter().chain(is_sealed.then_some(Change::Sealed(hotkey))).collect())
    }
}

impl Subtensor {
    /// The events say only who. The chain opens timelocks before it runs a block's extrinsics.
    pub(crate) async fn commitments(
        &self,
        node: &Node,
        runtime: &Rc<Runtime>,
        activity: &Activity,
        place: Place,
    ) -> Result<Vec<Change>> {
        let revealed = |hotkey: &Hotkey| commitments("RevealedCommitments").at(self.netuid()).of(*hotkey);
        let record = |hotkey: &Hotkey| commitments("CommitmentOf").at(self.netuid()).of(*hotkey);
        let items: Vec<_> =
            activity.revealed.iter().map(revealed).chain(activity.committed.iter().map(record)).collect();
        let (values, mut changes) = (node.read(runtime, &items, place.hash).await?, Vec::new());
        for hotkey in &activity.revealed {
            let all: Vec<(Vec<u8>, u64)> = values.optional(&revealed(hotkey))?.unwrap_or_default();
            let opened = all.into_iter().filter(|(_, block)| *block == place.number.0);
            // The SDK seals a text behind its length, and other clients seal it bare.
            let fields = opened.map(|(bytes, _)| Vec::decode_all(&mut bytes.as_slice()).unwrap_or(bytes)).collect();
            changes.push(Change::Revealed { hotkey: *hotkey, fields });
        }
        for hotkey in &activity.committed {
            // A hotkey that was evicted in the same block has none.
            if let Some(stored) = values.raw(&record(hotkey))? {
                changes.extend(runtime.commitment(*hotkey, stored)?);
            }
        }
        Ok(changes)
    }

    /// The fields in the clear of the hotkey's commitment, at the finalized head.
    pub async fn own_commitment(&self) -> Result<Vec<Vec<u8>>> {
        Ok(self.commitments_of(&[self.hotkey()]).await?.pop().map(|(_, fields)| fields).unwrap_or_default())
    }

    /// The same, of each of these that has one.
    pub async fn commitments_of(&self, hotkeys: &[Hotkey]) -> Result<Vec<(Hotkey, Vec<Vec<u8>>)>> {
        let records =
            Vec::from_iter(hotkeys.iter().map(|hotkey| commitments("CommitmentOf").at(self.netuid()).of(*hotkey)));
        let read = async |node: &Node| {
            let (_, values) = self.read_as_made(node, node.finalized().await?.number, &records).await?;
            let mut found = Vec::new();
            for (hotkey, record) in hotkeys.iter().zip(&records) {
                let changes =
                    values.raw(record)?.map(|stored| values.runtime.commitment(*hotkey, stored)).transpose()?;
                if let Some(Change::Committed { hotkey, fields }) = changes.into_iter().flatten().next() {
                    found.push((hotkey, fields));
                }
            }
            Ok(found)
        };
        self.0.endpoints.with(read).await
    }

    /// Checks that the chain would take these texts as the signer's commitment, and signs it. Each
    /// begins a field. With `sealed_for`, nobody can read it until that many blocks have passed.
    pub async fn sign_commitment(
        &self,
        signer: &Signer,
        texts: &[Vec<u8>],
        sealed_for: Option<Blocks>,
    ) -> Result<Transaction> {
        self.0.endpoints.with(async |node| self.prepare_commitment(node, signer, texts, sealed_for).await).await?
    }

    /// The inner error is one that another endpoint would give too.
    async fn prepare_commitment(
        &self,
        node: &Node,
        signer: &Signer,
        texts: &[Vec<u8>],
        sealed_for: Option<Blocks>,
    ) -> Result<Result<Transaction>> {
        let text = texts.concat();
        let (netuid, hotkey, signing) = (self.netuid(), signer.hotkey(), self.begin_signing(node).await?);
        let (uid, usage) = (subtensor("Uids").at(netuid).of(hotkey), commitments("UsedSpaceOf").at(netuid).of(hotkey));
        let (epoch, space) = (self.of_subnet("SubnetEpochIndex"), commitments("MaxSpace"));
        let items = [uid.clone(), usage.clone(), epoch.clone(), space.clone(), items::now(), timelock::beacon()];
        let values = node.read(&signing.runtime, &items, signing.best.hash).await?;
        let final_nonce = self.nonce_at(node, &signing.runtime, signing.era.birth_hash).await?;

        Ok((|| {
            ensure!(
                values.optional::<u16>(&uid)?.is_some(),
                "{hotkey} is not registered on subnet {netuid}; register it first"
            );
            ensure!(
                final_nonce == signing.nonce,
                "an earlier transaction of {hotkey} is not yet final, and a commitment could overwrite it unseen; wait a minute"
            );
            let (fields, bytes) = match sealed_for {
                None => {
                    let most = MAX_FIELDS * BIG_RAW_BYTES;
                    ensure!(
                        text.len() <= most,
                        "the commitment has {} bytes, and the chain takes {most}; use a shorter key",
                        text.len()
                    );
                    (
                        texts
                            .iter()
                            .flat_map(|text| text.chunks(BIG_RAW_BYTES))
                            .map(|part| Field::Plain(part.into()))
                            .collect(),
                        text.len(),
                    )
                }
                Some(Blocks(blocks)) => {
                    let wait = signing.runtime.block_time()?.mul_f64(blocks as f64 + 1.0);
                    let round = timelock::round_at(Duration::from_millis(values.get(&items::now())?) + wait);
                    let encrypted = timelock::seal(&timelock::beacon_key(node, &values)?, round, &text.encode())?;
                    let bytes = encrypted.len();
                    ensure!(bytes <= SEALED_BYTES, "the commitment is too long to seal; use a shorter key");
                    (vec![Field::Sealed { encrypted, round }], bytes)
                }
            };
            let epoch = values.get::<u64>(&epoch)?;
            let used = values.optional::<Usage>(&usage)?.filter(|usage| usage.last_epoch == epoch);
            ensure!(
                used.map_or(0, |usage| usage.used_space) + LEAST_COST.max(bytes as u64) <= values.get(&space)?,
                "{hotkey} has used its quota of commitments for this epoch; wait for the next"
            );
            signing.sign(signer, &commitment_call(netuid, &fields), regnal_events::sending::Route::Direct)
        })())
    }

    /// Searches the finalized blocks after `after` for a transaction, until its era ends.
    pub async fn await_inclusion(&self, transaction: &Transaction, mut after: Block) -> Result<Block> {
        while after < transaction.last_block {
            let found = self.0.endpoints.with(async |node| {
                while after < node.finalized().await?.number.min(transaction.last_block) {
                    let number = after + Blocks(1);
                    let extrinsics = node.extrinsics(node.hash(number).await?).await?;
                    if let Some(index) = extrinsics.iter().position(|bytes| *bytes == transaction.bytes) {
                        let (_, values) = self.read_as_made(node, number, &[system("Events")]).await?;
                        let events = values.raw(&system("Events"))?.unwrap_or_default();
                        return Ok(Some((number, values.runtime.failure(events, index)?)));
                    }
                    after = number;
                }
                Ok(None)
            });
            match found.await.context("it is not known whether the transaction landed; look before sending another")? {
                Some((number, None)) => return Ok(number),
                Some((number, Some(failure))) => {
                    bail!("the chain refused the transaction in block {number}, with {failure}")
                }
                None => tokio::time::sleep(self.block_time().unwrap_or_default() / 4).await,
            }
        }
        bail!("no block included the transaction by block {after}, and none can now; send it again")
    }
}
