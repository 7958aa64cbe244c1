//! `btauth/1`: a request that one hotkey has signed for another.

use hyper::HeaderMap;
use regnal_chain::wallet::Signer;
use regnal_events::{Digest, Hotkey, Signature};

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

fn message(
    scheme: &str,
    Subject { method, target, body }: Subject,
    nonce: u128,
    sender: Hotkey,
    receiver: Hotkey,
) -> String {
    format!("btauth/1\n{scheme}\n{method}\n{target}\n{body}\n{nonce}\n{sender}\n{receiver}")
}

/// A request's headers. The nonce is the Unix time in nanoseconds.
pub fn sign(signer: &Signer, receiver: Hotkey, subject: Subject, nonce: u128) -> Vec<(String, String)> {
    let scheme = if matches!(signer, Signer::Ed25519(_)) { "ed25519" } else { "sr25519" };
    let (Signature::Sr25519(bytes) | Signature::Ed25519(bytes)) =
        signer.sign(message(scheme, subject, nonce, signer.hotkey(), receiver).as_bytes());
    let headers = [
        ("Version", "1".into()),
        ("Hotkey", signer.hotkey().to_string()),
        ("Receiver", receiver.to_string()),
        ("Nonce", nonce.to_string()),
        ("Signature", format!("0x{}", hex::encode(bytes))),
    ];
    let crypto = (scheme == "ed25519").then(|| ("Crypto", scheme.into()));
    headers.into_iter().chain(crypto).map(|(name, value)| (format!("X-Bittensor-{name}"), value)).collect()
}

/// The sender and the nonce, if the request is signed for this receiver.
pub(crate) fn verify(headers: &HeaderMap, receiver: Hotkey, subject: Subject) -> Option<(Hotkey, u128)> {
    let header = |name| headers.get(format!("x-bittensor-{name}"))?.to_str().ok();
    let (sender, nonce, scheme) =
        (header("hotkey")?.parse().ok()?, header("nonce")?.parse().ok()?, header("crypto").unwrap_or("sr25519"));
    let bytes = hex::FromHex::from_hex(header("signature")?.strip_prefix("0x")?).ok()?;
    let signature = match scheme {
        "sr25519" => Signature::Sr25519(bytes),
        "ed25519" => Signature::Ed25519(bytes),
        _ => return None,
    };
    let is_for_us = header("version")? == "1" && header("receiver")?.parse() == Ok(receiver);
    (is_for_us && signature.is_by(&sender, message(scheme, subject, nonce, sender, receiver).as_bytes()))
        .then_some((sender, nonce))
}
