//! The root of all draw seeds and salts. It is never evidence.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use rand_core::{OsRng, RngCore};
use regnal_events::{Digest, codec};
use regnal_storage::{
    DataDir, Notary,
    durable::{self, Access},
};

#[derive(Clone)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    /// Makes a data directory in which a history may begin.
    pub fn create(data: &DataDir) -> Result<Self> {
        data.create_empty()?;
        Self::write_new(&data.secret())
    }

    fn write_new(path: &Path) -> Result<Self> {
        let secret = Self(entropy().0);
        durable::write(path, &codec::seal(&secret.0), Access::Owner)?;
        Ok(secret)
    }

    /// A simulation draws from its scenario's seed, but two simulations must not sign with one key.
    pub(crate) fn of_simulation(data: &DataDir) -> Result<Self> {
        let path = data.simulation().join("secret");
        durable::create_dir(&data.simulation())?;
        if path.exists() || data.export().join("identity").exists() {
            Self::read_file(&path)
        } else {
            Self::write_new(&path)
        }
    }

    /// The secret that signs a data directory's log, and whether that is a simulation's.
    pub(crate) fn of_either(data: &DataDir) -> Result<(Self, bool)> {
        let simulated = data.simulation().join("secret");
        Ok(if simulated.exists() { (Self::read_file(&simulated)?, true) } else { (Self::read(data)?, false) })
    }

    pub(crate) fn write_either(&self, data: &DataDir, is_simulation: bool) -> Result<()> {
        let path = if is_simulation { data.simulation().join("secret") } else { data.secret() };
        durable::create_dir(durable::parent(&path))?;
        Ok(durable::write(&path, &codec::seal(&self.0), Access::Owner)?)
    }

    fn read_file(path: &Path) -> Result<Self> {
        let bytes = if path.try_exists().unwrap_or(true) { fs::read(path) } else { Ok(Vec::new()) };
        let secret = codec::unseal(&bytes.with_context(|| format!("cannot read {}", path.display()))?);
        secret.map(Self).with_context(|| {
            format!("{} is missing or damaged; bring it back with `regnal restore BACKUP`", path.display())
        })
    }

    pub fn notary(&self, rulebook: &str) -> Notary {
        Notary::new(self.derive("log key"), rulebook)
    }

    /// Only `regnal init` makes a secret, so a mistyped directory never starts a new history.
    pub fn read(data: &DataDir) -> Result<Self> {
        ensure!(
            data.secret().try_exists().unwrap_or(true) || data.restored().exists() || data.holds_log(),
            "{} is not a validator's data directory; correct `data`, or begin a new history with `regnal init`",
            data.root().display()
        );
        Self::read_file(&data.secret())
    }

    /// A secret for one purpose, which reveals nothing of the root or of any other.
    pub fn derive(&self, purpose: &str) -> Digest {
        Digest::of_parts(&[&self.0, purpose.as_bytes(), &self.0])
    }
}

pub fn entropy() -> Digest {
    let mut entropy = Digest::default();
    OsRng.fill_bytes(&mut entropy.0);
    entropy
}

/// A file's one line.
pub fn read_token(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read the token in {}", path.display()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(!token.is_empty(), "{} is empty; put a token in it", path.display());
    Ok(token.into())
}
