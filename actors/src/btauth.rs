//! `btauth/1`: a request that one hotkey has signed for another.

use std::{
    collections::BTreeSet,
    sync::Mutex,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use hyper::{HeaderMap, header::HeaderName};
use regnal_chain::wallet::Signer;
use regnal_events::{Digest, Hotkey, Signature};

const VERSION: &str = "x-bittensor-version";
const HOTKEY: &str = "x-bittensor-hotkey";
const RECEIVER: &str = "x-bittensor-receiver";
const NONCE: &str = "x-bittensor-nonce";
const SIGNATURE: &str = "x-bittensor-signature";
const CRYPTO: &str = "x-bittensor-crypto";
/// How far from now a nonce may be, as in Bittensor's SDK.
const OLDEST: Duration = Duration::from_secs(10);
const NEWEST: Duration = Duration::from_secs(2);

/// What a signature covers of a request.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub method: &'a str,
    /// Its path and query.
    pub target: &'a str,
    pub body: Digest,
}

impl<'a> Subject<'a> {
    pub fn get(target: &'a str) -> Self {
        Self { method: "GET", target, body: Digest::of([]) }
    }
}

/// What a request's headers say, before its signature has been checked.
pub struct Claim {
    scheme: String,
    sender: String,
    receiver: String,
    nonce: u128,
    signature: [u8; 64],
}

/// Those that have been taken, for as long as they are fresh.
#[derive(Default)]
pub struct Nonces(Mutex<BTreeSet<(u128, Hotkey)>>);

/// The Unix time in nanoseconds, which is what a nonce is.
pub fn now() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
}

pub fn sign(signer: &Signer, receiver: Hotkey, subject: Subject, nonce: u128) -> Vec<(&'static str, String)> {
    let scheme = if matches!(signer, Signer::Ed25519(_)) { "ed25519" } else { "sr25519" };
    let claim = Claim {
        scheme: scheme.into(),
        sender: signer.hotkey().to_string(),
        receiver: receiver.to_string(),
        nonce,
        signature: [0; 64],
    };
    let (Signature::Sr25519(bytes) | Signature::Ed25519(bytes)) = signer.sign(claim.message(subject).as_bytes());
    let headers = [
        (VERSION, "1".into()),
        (HOTKEY, claim.sender),
        (RECEIVER, claim.receiver),
        (NONCE, nonce.to_string()),
        (SIGNATURE, format!("0x{}", hex::encode(bytes))),
    ];
    headers.into_iter().chain((scheme == "ed25519").then_some((CRYPTO, claim.scheme))).collect()
}

/// Signed now.
pub fn headers(signer: &Signer, receiver: Hotkey, subject: Subject) -> HeaderMap {
    let header = |(name, value): (_, String)| (HeaderName::from_static(name), value.try_into().expect("it is ASCII"));
    sign(signer, receiver, subject, now()).into_iter().map(header).collect()
}

/// The sender and the nonce, if the request is signed for this receiver.
pub(crate) fn verify(headers: &HeaderMap, receiver: Hotkey, subject: Subject) -> Option<(Hotkey, u128)> {
    Claim::read(headers)?.verify(receiver, subject)
}

impl Claim {
    /// `None` if a header is missing, malformed or there twice.
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let header = |name| {
            let mut values = headers.get_all(name).into_iter();
            values.next().filter(|_| values.next().is_none())?.to_str().ok()
        };
        header(VERSION).filter(|version| *version == "1")?;
        Some(Self {
            scheme: if headers.contains_key(CRYPTO) { header(CRYPTO)? } else { "sr25519" }.into(),
            sender: header(HOTKEY)?.into(),
            receiver: header(RECEIVER)?.into(),
            nonce: header(NONCE)?.parse().ok()?,
            signature: hex::FromHex::from_hex(header(SIGNATURE)?.strip_prefix("0x")?).ok()?,
        })
    }

    fn message(&self, Subject { method, target, body }: Subject) -> String {
        let Self { scheme, sender, receiver, nonce, .. } = self;
        format!("btauth/1\n{scheme}\n{method}\n{target}\n{body}\n{nonce}\n{sender}\n{receiver}")
    }

    pub fn verify(&self, receiver: Hotkey, subject: Subject) -> Option<(Hotkey, u128)> {
        let signature = match self.scheme.as_str() {
            "sr25519" => Signature::Sr25519(self.signature),
            "ed25519" => Signature::Ed25519(self.signature),
            _ => return None,
        };
        let sender = self.sender.parse().ok().filter(|_| self.receiver == receiver.to_string())?;
        signature.is_by(&sender, self.message(subject).as_bytes()).then_some((sender, self.nonce))
    }
}

impl Nonces {
    /// Whether it is fresh, and has not been seen.
    pub fn admit(&self, sender: Hotkey, nonce: u128) -> bool {
        let fresh = now().saturating_sub(OLDEST.as_nanos())..=now() + NEWEST.as_nanos();
        let mut seen = self.0.lock().expect("a panic ends the process");
        while seen.first().is_some_and(|(oldest, _)| oldest < fresh.start()) {
            seen.pop_first();
        }
        fresh.contains(&nonce) && seen.insert((nonce, sender))
    }
}
