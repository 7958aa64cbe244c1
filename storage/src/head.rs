//! The log's latest checkpoint, kept outside sled.
//!
//! Damage can make sled drop its newest writes without an error, and a shortened log is still a
//! valid one. The head is how we notice. It has two slots that are overwritten in turn, so a commit
//! costs one sync and a torn write leaves the slot before it.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use regnal_events::codec;

use crate::{
    At, Checkpoint, Error, Frontier, Result,
    durable::{self, Access},
};

/// A disk sector at least, so that writing one slot cannot tear the other.
const SLOT: usize = 4096;

pub(crate) struct Head {
    path: PathBuf,
    file: File,
    slot: usize,
    checkpoint: Checkpoint,
}

impl Head {
    pub fn create(path: &Path) -> Result<()> {
        let mut bytes = encode(Frontier::default().checkpoint());
        bytes.resize(2 * SLOT, 0);
        durable::write(path, &bytes, Access::Everyone)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).at(path)?;
        let slots = bytes.chunks(SLOT).enumerate().filter_map(|(slot, bytes)| Some((slot, decode(bytes)?)));
        let latest = slots.max_by_key(|(_, checkpoint)| checkpoint.size);
        let (slot, checkpoint) =
            latest.ok_or_else(|| Error::Damaged(format!("{} holds no checkpoint", path.display())))?;
        Ok(Self { path: path.into(), file: File::options().write(true).open(path).at(path)?, slot, checkpoint })
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.checkpoint
    }

    /// Durable when it returns.
    pub fn advance(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let slot = usize::from(self.slot == 0);
        self.file
            .write_all_at(&encode(checkpoint), (slot * SLOT) as u64)
            .and_then(|()| self.file.sync_data())
            .at(&self.path)?;
        (self.slot, self.checkpoint) = (slot, checkpoint);
        Ok(())
    }
}

fn encode(checkpoint: Checkpoint) -> Vec<u8> {
    codec::seal(&(checkpoint.size.to_le_bytes(), checkpoint.root))
}

fn decode(slot: &[u8]) -> Option<Checkpoint> {
    let slot = slot.get(..encode(Frontier::default().checkpoint()).len())?;
    codec::unseal(slot).map(|(size, root)| Checkpoint { size: u64::from_le_bytes(size), root })
}
