//! A node's secret under a password.

use anyhow::{Context, Result, anyhow};
use argon2::{Algorithm, Argon2, Params, Version};
use crypto_secretbox::{KeyInit, XSalsa20Poly1305, aead::Aead};
use rand_core::{OsRng, RngCore};
use serde::{Deserialize, Serialize};

use crate::Secret;

/// Argon2id as RFC 9106 recommends where memory is short, then an XSalsa20-Poly1305 secretbox.
#[derive(Serialize, Deserialize)]
pub(super) struct Vault {
    salt: [u8; 16],
    nonce: [u8; 24],
    sealed: Vec<u8>,
}

impl Vault {
    pub fn lock(secret: &Secret, password: &str) -> Result<Self> {
        let mut vault = Self { salt: [0; 16], nonce: [0; 24], sealed: Vec::new() };
        OsRng.fill_bytes(&mut vault.salt);
        OsRng.fill_bytes(&mut vault.nonce);
        vault.sealed = vault
            .cipher(password)?
            .encrypt(&vault.nonce.into(), &secret.0[..])
            .map_err(|_| anyhow!("cannot encrypt"))?;
        Ok(vault)
    }

    pub fn unlock(&self, password: &str) -> Result<Secret> {
        let plain = self.cipher(password)?.decrypt(&self.nonce.into(), &self.sealed[..]).ok();
        plain.and_then(|plain| plain.try_into().ok()).map(Secret).context("the password is not this backup's")
    }

    fn cipher(&self, password: &str) -> Result<XSalsa20Poly1305> {
        let mut key = [0; 32];
        Params::new(64 * 1024, 3, 4, Some(key.len()))
            .and_then(|params| {
                Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_password_into(
                    password.as_bytes(),
                    &self.salt,
                    &mut key,
                )
            })
            .map_err(|error| anyhow!("cannot derive a key from the password: {error}"))?;
        Ok(XSalsa20Poly1305::new(&key.into()))
    }
}
