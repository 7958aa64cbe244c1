//! Epistula, version 2: a request that one hotkey has signed for another.

use std::{
    collections::BTreeSet,
    sync::Mutex,
    time::{SystemTime, UNIX_EPOCH},
};

use hyper::{HeaderMap, StatusCode};
use rand_core::{OsRng, RngCore};
use regnal_chain::wallet::Signer;
use regnal_events::{Digest, Hotkey, Signature};

const CLOCKS_DIFFER_MS: u64 = 15_000;
const INTERVAL_MS: u64 = 10_000;
/// Longer than a body may take to arrive, since a signature is known to be sound only after that.
const REMEMBERED_MS: u64 = 3_600_000;
const LONGEST_UUID: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("its Epistula headers are missing, malformed, or not of version 2")]
    Malformed,
    #[error("it is signed for another hotkey")]
    NotOurs,
    #[error("its signer is not registered, or may not ask this")]
    Stranger,
    #[error("its timestamp is more than 15 s old")]
    Stale,
    #[error("its timestamp is more than 15 s ahead")]
    Future,
    #[error("its signature does not hold")]
    Forged,
    #[error("it has been seen before")]
    Replayed,
}

impl From<Flaw> for (StatusCode, String) {
    fn from(flaw: Flaw) -> Self {
        (if flaw == Flaw::Stranger { StatusCode::UNAUTHORIZED } else { StatusCode::BAD_REQUEST }, flaw.to_string())
    }
}

/// What a request's headers say, before its body has shown that to be true.
pub struct Claim {
    pub sender: Hotkey,
    receiver: Hotkey,
    uuid: String,
    unix_ms: u64,
    signature: [u8; 64],
}

/// The requests that have been taken lately.
#[derive(Default)]
pub struct Replays(Mutex<BTreeSet<(u64, Hotkey, String)>>);

pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn uuid() -> String {
    let mut bytes = [0; 16];
    OsRng.fill_bytes(&mut bytes);
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
}

/// A request's headers.
pub fn sign(signer: &Signer, receiver: Hotkey, body: &[u8], unix_ms: u64) -> Vec<(String, String)> {
    let signed = |text: String| {
        let (Signature::Sr25519(bytes) | Signature::Ed25519(bytes)) = signer.sign(text.as_bytes());
        format!("0x{}", hex::encode(bytes))
    };
    let claim = Claim { sender: signer.hotkey(), receiver, uuid: uuid(), unix_ms, signature: [0; 64] };
    let secret = |step: u64| signed(format!("{}.0.{receiver}", unix_ms.next_multiple_of(INTERVAL_MS) + step - 1));
    let headers = [
        ("Version", "2".into()),
        ("Timestamp", unix_ms.to_string()),
        ("Signed-By", claim.sender.to_string()),
        ("Signed-For", receiver.to_string()),
        ("Request-Signature", signed(claim.message(&Digest::of(body)))),
        ("Uuid", claim.uuid),
        ("Secret-Signature-0", secret(0)),
        ("Secret-Signature-1", secret(1)),
        ("Secret-Signature-2", secret(2)),
    ];
    headers.map(|(name, value)| (format!("Epistula-{name}"), value)).into()
}

impl Claim {
    /// Makes every check that needs no body.
    pub fn read(
        headers: &HeaderMap,
        receiver: Hotkey,
        is_known: impl FnOnce(&Hotkey) -> bool,
        now_ms: u64,
    ) -> Result<Self, Flaw> {
        let header = |name| headers.get(format!("epistula-{name}"))?.to_str().ok();
        let parse = || {
            header("version").filter(|version| *version == "2")?;
            Some(Self {
                sender: header("signed-by")?.parse().ok()?,
                receiver: header("signed-for")?.parse().ok()?,
                uuid: header("uuid").filter(|uuid| uuid.len() <= LONGEST_UUID)?.into(),
                unix_ms: header("timestamp")?.parse().ok()?,
                signature: hex::FromHex::from_hex(header("request-signature")?.strip_prefix("0x")?).ok()?,
            })
        };
        match parse().ok_or(Flaw::Malformed)? {
            claim if claim.receiver != receiver => Err(Flaw::NotOurs),
            claim if !is_known(&claim.sender) => Err(Flaw::Stranger),
            claim if now_ms.saturating_sub(claim.unix_ms) > CLOCKS_DIFFER_MS => Err(Flaw::Stale),
            claim if claim.unix_ms.saturating_sub(now_ms) > CLOCKS_DIFFER_MS => Err(Flaw::Future),
            claim => Ok(claim),
        }
    }

    pub fn message(&self, body: &Digest) -> String {
        format!("{body}.{}.{}.{}", self.uuid, self.unix_ms, self.receiver)
    }

    pub fn verify(&self, body: &Digest, replays: &Replays) -> Result<(), Flaw> {
        let message = self.message(body);
        if ![Signature::Sr25519, Signature::Ed25519]
            .iter()
            .any(|scheme| scheme(self.signature).is_by(&self.sender, message.as_bytes()))
        {
            return Err(Flaw::Forged);
        }
        let mut seen = replays.0.lock().expect("a panic ends the process");
        while seen.first().is_some_and(|(at, ..)| at + REMEMBERED_MS < self.unix_ms) {
            seen.pop_first();
        }
        seen.insert((self.unix_ms, self.sender, self.uuid.clone())).then_some(()).ok_or(Flaw::Replayed)
    }
}
