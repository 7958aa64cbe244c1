//! The forms that a keyfile takes.

use anyhow::{Context, Result, anyhow, bail, ensure};
use argon2::{Algorithm, Argon2, Params, Version};
use crypto_secretbox::{KeyInit, XSalsa20Poly1305, aead::Aead};
use regnal_events::Hotkey;
use serde_json::{Map, Value};
use zeroize::{Zeroize, Zeroizing};

use super::Signer;

/// Every wallet uses this one.
const SALT: [u8; 16] = 0x1371_83df_f15a_09bc_9c90_b551_8739_e9b1_u128.to_be_bytes();

pub type Password = Zeroizing<String>;
type Secret = Zeroizing<Vec<u8>>;

pub struct Keyfile {
    pub hotkey: Hotkey,
    /// `None` if the file has only public fields.
    pub signer: Option<Signer>,
}

/// A keyfile's JSON, wiped when it is dropped.
struct Fields(Map<String, Value>);

impl Keyfile {
    /// Asks for the password only if the file is encrypted.
    pub fn parse(bytes: &[u8], password: impl FnOnce() -> Result<Password>) -> Result<Self> {
        ensure!(
            !bytes.starts_with(b"$ANSIBLE_VAULT") && !bytes.starts_with(b"gAAAAA"),
            "it is encrypted in an older form; open and save it again with a current btcli"
        );
        let plain = match bytes.strip_prefix(b"$NACL") {
            Some(sealed) => decrypt(sealed, &password()?)?,
            None => Secret::new(bytes.into()),
        };
        let text = str::from_utf8(&plain).context("it is not a keyfile")?.trim_start_matches('\u{feff}').trim();
        if text.starts_with('{') {
            // The parser's own message could quote a secret.
            return Fields(serde_json::from_str(text).map_err(|_| anyhow!("its JSON is damaged"))?).keyfile();
        }
        let secret = from_hex(text).or_else(|| from_phrase(text));
        let signer = secret.and_then(|secret| Signer::sr25519(&secret)).context("it is not a keyfile")?;
        Ok(Self { hotkey: signer.hotkey(), signer: Some(signer) })
    }
}

impl Fields {
    /// Old files have a space before one name.
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(key, value)| key.trim() == name && !value.is_null()).map(|(_, value)| value)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str().map(str::trim).filter(|text| !text.is_empty())
    }

    fn keyfile(&self) -> Result<Keyfile> {
        let crypto_type = self.get("cryptoType").map(Value::to_string);
        let curves = match (crypto_type.as_deref().map(|text| text.trim_matches('"')), self.get("hashedDescriptor")) {
            (None | Some("1"), None) => [Signer::sr25519, Signer::ed25519],
            (Some("0"), None) => [Signer::ed25519, Signer::sr25519],
            _ => bail!("it holds a kind of key that this release cannot use; use an sr25519 or ed25519 hotkey"),
        };
        let stated = self.text("ss58Address").map(str::parse::<Hotkey>).transpose();
        let stated = stated.map_err(|problem| anyhow!("its ss58Address is {problem}"))?;

        let readers: [(_, fn(&str) -> _); 3] =
            [("secretPhrase", from_phrase), ("secretSeed", from_hex), ("privateKey", from_hex)];
        let Some((name, secret)) = readers.into_iter().find_map(|(name, read)| Some((name, read(self.text(name)?))))
        else {
            let hotkey = stated.context("it has no secretPhrase, secretSeed, privateKey or ss58Address")?;
            return Ok(Keyfile { hotkey, signer: None });
        };
        let secret = secret.with_context(|| format!("its {name} is damaged"))?;
        let mut signers = curves.into_iter().filter_map(|curve| curve(&secret));
        let signer = signers
            .find(|signer| stated.is_none_or(|stated| signer.hotkey() == stated))
            .with_context(|| format!("its {name} does not give its ss58Address; restore the file from your backup"))?;
        Ok(Keyfile { hotkey: signer.hotkey(), signer: Some(signer) })
    }
}

impl Drop for Fields {
    fn drop(&mut self) {
        for value in self.0.values_mut() {
            if let Value::String(text) = value {
                text.zeroize();
            }
        }
    }
}

fn from_hex(text: &str) -> Option<Secret> {
    hex::decode(text.trim_start_matches("0x")).ok().map(Secret::new)
}

/// Substrate stretches the phrase's entropy, where BIP-39 stretches its words.
fn from_phrase(text: &str) -> Option<Secret> {
    let entropy = Secret::new(bip39::Mnemonic::parse(text).ok()?.to_entropy());
    let seed = Zeroizing::new(substrate_bip39::seed_from_entropy(&entropy, "").ok()?);
    Some(Secret::new(seed[..32].into()))
}

fn decrypt(sealed: &[u8], password: &str) -> Result<Secret> {
    let (nonce, boxed) = sealed.split_first_chunk::<24>().context("it is cut short")?;
    let mut key = Zeroizing::new([0; 32]);
    Params::new(512 * 1024, 8, 1, Some(key.len()))
        .and_then(|params| {
            Argon2::new(Algorithm::Argon2i, Version::V0x13, params).hash_password_into(
                password.as_bytes(),
                &SALT,
                &mut *key,
            )
        })
        .map_err(|error| anyhow!("cannot derive a key from the password: {error}"))?;
    let plain = XSalsa20Poly1305::new(key.as_slice().into()).decrypt(nonce.into(), boxed);
    plain.map(Secret::new).map_err(|_| anyhow!("the password is wrong, or the file is damaged"))
}
