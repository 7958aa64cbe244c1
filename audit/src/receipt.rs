//! One small file that proves one verdict, with nothing else at hand.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use regnal_events::{Decision, Event, Rulebook, codec};
use regnal_storage::{Attested, Error, Frontier, History, read};
use serde::{Deserialize, Serialize};
use tlog_tiles::{Hash, HashReader, check_record, prove_record, record_hash, stored_hashes};

use crate::memory::Signed;

const FORMAT: &str = "regnal receipt v1";

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    format: String,
    #[serde(flatten)]
    pub(crate) signed: Signed,
    pub index: u64,
    /// In base64, like the hashes.
    event: String,
    /// The event's audit path in the checkpoint's tree, from the leaf up.
    proof: Vec<String>,
}

/// Every hash of a tree, in the order in which `tlog_tiles` stores them.
struct Tree(Vec<Hash>);

impl HashReader for Tree {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        Ok(indexes.iter().map(|index| self.0[*index as usize]).collect())
    }
}

impl Receipt {
    pub fn issue(history: &History, index: u64) -> Result<Self> {
        let (mut tree, mut event) = (Tree(Vec::new()), None);
        let size = read(&history.export, Frontier::default(), None, |at, bytes| {
            let hashes = stored_hashes(at, bytes, &tree).map_err(|error| Error::Damaged(error.to_string()))?;
            tree.0.extend(hashes);
            event = event.take().or_else(|| (at == index).then(|| BASE64_STANDARD.encode(bytes)));
            Ok(())
        })?
        .size();
        let event = event.with_context(|| format!("the log has only {size} events"))?;
        let proof = prove_record(size, index, &tree)?.iter().map(ToString::to_string).collect();
        Ok(Self { format: FORMAT.into(), signed: history.attested().into(), index, event, proof })
    }

    /// The checkpoint that holds the event.
    pub fn verify(&self) -> Result<Attested> {
        ensure!(self.format == FORMAT, "it is not in the format {FORMAT:?}");
        let attested = self.signed.open().ok().context("its signatures do not hold")?;
        let holds = || {
            let proof = self.proof.iter().map(|hash| Hash::parse_hash(hash)).collect::<Result<_, _>>().ok()?;
            let (checkpoint, event) = (attested.checkpoint, BASE64_STANDARD.decode(&self.event).ok()?);
            // No log is this long, and the arithmetic on such a size could overflow.
            let size = Some(checkpoint.size).filter(|size| *size < 1 << 62)?;
            check_record(&proof, size, Hash(checkpoint.root.0), self.index, record_hash(&event)).ok()
        };
        holds().context("its event is not in the signed log")?;
        Ok(attested)
    }

    pub fn verdict<R: Rulebook>(&self) -> Result<R::Verdict> {
        match codec::decode::<Event<R>>(&BASE64_STANDARD.decode(&self.event)?)? {
            Event::Decided(Decision::Ruled(verdict)) => Ok(verdict),
            _ => anyhow::bail!("its event is not a verdict"),
        }
    }
}
