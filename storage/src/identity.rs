//! Whose log it is. The log has a key of its own, since notes are signed with Ed25519, and a hotkey
//! vouches for that key.

use std::fmt;

use ed25519_dalek::{Signer as _, SigningKey};
use regnal_events::{Digest, Hotkey, Signature};
use signed_note::{Note, StandardVerifier, Verifier, new_ed25519_verifier_key};

use crate::{Attested, Checkpoint, Error, Result};

const TITLE: &str = "regnal identity v1";

/// One whose signature, if it has one, holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// A note's verifier key, whose name is the checkpoints' origin.
    key: String,
    voucher: Option<Voucher>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Voucher {
    pub hotkey: Hotkey,
    /// A simulation has none.
    pub netuid: Option<u16>,
    signature: Signature,
}

/// Signs checkpoints.
pub struct Notary {
    key: SigningKey,
    identity: Identity,
}

impl Identity {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let text = str::from_utf8(bytes).ok()?;
            let mut values = text.lines().skip(1).map(|line| line.split_once(' '));
            let key = values.next()??.1.to_owned();
            StandardVerifier::new(&key).ok()?;
            let mut identity = Self { key, voucher: None };
            if let Ok(hotkey) = values.next()??.1.parse() {
                let (netuid, (curve, signature)) = (values.next()??.1.parse().ok(), values.next()??);
                let signature = hex::decode(signature).ok()?.try_into().ok()?;
                let signature =
                    if curve == "ed25519" { Signature::Ed25519(signature) } else { Signature::Sr25519(signature) };
                signature.is_by(&hotkey, identity.statement(hotkey, netuid).as_bytes()).then_some(())?;
                identity.voucher = Some(Voucher { hotkey, netuid, signature });
            }
            (identity.to_string() == text).then_some(identity)
        };
        parse().ok_or_else(|| {
            Error::Damaged("its identity is malformed, or not signed by the hotkey that it names".into())
        })
    }

    /// What the hotkey signs.
    fn statement(&self, hotkey: Hotkey, netuid: Option<u16>) -> String {
        let subnet = netuid.map_or("none".into(), |netuid| netuid.to_string());
        format!("{TITLE}\nkey {}\nhotkey {hotkey}\nsubnet {subnet}\n", self.key)
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    /// `regnal/RULEBOOK/ID`.
    pub fn origin(&self) -> &str {
        self.key.split('+').next().unwrap_or_default()
    }

    pub fn rulebook(&self) -> &str {
        self.origin().split('/').nth(1).unwrap_or_default()
    }

    pub fn voucher(&self) -> Option<&Voucher> {
        self.voucher.as_ref()
    }

    pub fn hotkey(&self) -> Option<Hotkey> {
        Some(self.voucher.as_ref()?.hotkey)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Voucher { hotkey, netuid, signature }) = &self.voucher else {
            return writeln!(f, "{TITLE}\nkey {}\nhotkey none", self.key);
        };
        let (curve, bytes) = match signature {
            Signature::Sr25519(bytes) => ("sr25519", bytes),
            Signature::Ed25519(bytes) => ("ed25519", bytes),
        };
        writeln!(f, "{}{curve} {}", self.statement(*hotkey, *netuid), hex::encode(bytes))
    }
}

impl Notary {
    pub fn new(seed: Digest, rulebook: &str) -> Self {
        let key = SigningKey::from_bytes(&seed.0);
        let origin = format!("regnal/{rulebook}/{:.16}", Digest(key.verifying_key().to_bytes()));
        Self { identity: Identity { key: new_ed25519_verifier_key(&origin, &key.verifying_key()), voucher: None }, key }
    }

    pub fn vouched(mut self, hotkey: Hotkey, netuid: Option<u16>, sign: impl FnOnce(&[u8]) -> Signature) -> Self {
        let signature = sign(self.identity.statement(hotkey, netuid).as_bytes());
        self.identity.voucher = Some(Voucher { hotkey, netuid, signature });
        self
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn attest(&self, checkpoint: Checkpoint) -> Attested {
        let (origin, body) = (self.identity.origin(), checkpoint.body(self.identity.origin()));
        let id = StandardVerifier::new(&self.identity.key).expect("it is our own key").key_id();
        let signature = signed_note::Signature::new(origin.into(), id, self.key.sign(body.as_bytes()).to_vec());
        let note = signature
            .and_then(|signature| Note::new(body.as_bytes(), &[signature]))
            .expect("a checkpoint is a note's text");
        Attested { identity: self.identity.clone(), checkpoint, note: String::from_utf8_lossy(&note.to_bytes()).into() }
    }
}
