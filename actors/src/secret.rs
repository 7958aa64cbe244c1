//! The root of all draw seeds and salts. It is never evidence.

use std::{fs, io::ErrorKind};

use anyhow::{Context, Result, bail};
use rand_core::{OsRng, RngCore};
use regnal_events::{Digest, codec};
use regnal_storage::{
    DataDir,
    durable::{self, Access},
};

#[derive(Clone)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    /// Makes a data directory in which a history may begin.
    pub fn create(data: &DataDir) -> Result<Self> {
        data.create_empty()?;
        let mut secret = Self([0; 32]);
        OsRng.fill_bytes(&mut secret.0);
        durable::write(&data.secret(), &codec::seal(&secret.0), Access::Owner)?;
        Ok(secret)
    }

    /// Only `regnal init` makes a secret, so a mistyped directory never starts a new history.
    pub fn read(data: &DataDir) -> Result<Self> {
        let path = data.secret();
        match fs::read(&path) {
            Ok(bytes) => codec::unseal(&bytes)
                .map(Self)
                .with_context(|| format!("{} is damaged; restore it from a backup", path.display())),
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "{} is not a validator's data directory; correct `data`, or begin a new history with `regnal init`",
                data.root().display()
            ),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// A secret for one purpose, which reveals nothing of the root or of any other.
    pub fn derive(&self, purpose: &str) -> Digest {
        Digest::of_parts(&[&self.0, purpose.as_bytes(), &self.0])
    }
}
