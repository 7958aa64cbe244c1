//! Taking in transactions. They are read by hand, so that subxt is not checked against itself.

use regnal_chain::items::system;
use regnal_events::{Hotkey, Signature, sending::extrinsic_hash};
use subxt::{
    events::Phase,
    ext::{
        codec::{Compact, Decode, Encode},
        scale_decode::DecodeAsType,
        scale_value::Value,
    },
};

use crate::Ledger;

pub(crate) struct Pending {
    bytes: Vec<u8>,
    signer: Hotkey,
    nonce: u64,
    call: Vec<u8>,
}

/// An RPC error's code, message and data.
pub(crate) type Refusal = (i32, &'static str, String);

fn invalid(why: &str) -> Refusal {
    (1010, "Invalid Transaction", why.into())
}

#[derive(DecodeAsType)]
#[decode_as_type(crate_path = "subxt::ext::scale_decode")]
struct Account {
    nonce: u64,
}

impl Ledger {
    pub fn nonce(&self, hotkey: Hotkey) -> u64 {
        self.get::<Account>(&system("Account").of(hotkey)).map_or(0, |account| account.nonce)
    }

    pub(crate) fn next_nonce(&self, hotkey: Hotkey) -> u64 {
        self.nonce(hotkey) + self.pool.iter().filter(|pending| pending.signer == hotkey).count() as u64
    }

    /// How many transactions wait for a block.
    pub fn pooled(&self) -> usize {
        self.pool.len()
    }

    pub(crate) fn offer(&mut self, bytes: Vec<u8>) -> Result<(), Refusal> {
        self.offered.push(bytes.clone());
        if self.pool.iter().any(|pending| pending.bytes == bytes) {
            return Err((1013, "Transaction Already Imported", String::new()));
        }
        let pending = self.verify(&bytes)?;
        if pending.nonce < self.nonce(pending.signer) {
            return Err(invalid("Transaction is outdated"));
        } else if pending.nonce < self.next_nonce(pending.signer) {
            return Err((1014, "Priority is too low: (1 vs 1)", String::new()));
        } else if pending.nonce > self.next_nonce(pending.signer) {
            return Err(invalid("Transaction will be valid in the future"));
        } else if let Some(code) = self.custom_refusal(pending.signer, &pending.call) {
            return Err(invalid(&format!("Custom error: {code}")));
        }
        self.pool.push(pending);
        Ok(())
    }

    /// For the block being built. Past its era, or after an upgrade, the signature no longer fits.
    fn verify(&self, bytes: &[u8]) -> Result<Pending, Refusal> {
        let (input, malformed) = (&mut &*bytes, |_| (1002, "Verification Error", String::new()));
        let (_, head, signer, curve, signature) =
            <(Compact<u32>, [u8; 2], [u8; 32], u8, [u8; 64])>::decode(input).map_err(malformed)?;
        let extra = *input;
        let birth = match u8::decode(input).map_err(malformed)? {
            0 => 0,
            low => {
                let era = u64::from(u16::from_le_bytes([low, u8::decode(input).map_err(malformed)?]));
                let period = 2 << (era % 16);
                let phase = (era >> 4) * (period >> 12).max(1);
                (self.number().max(phase) - phase) / period * period + phase
            }
        };
        let (Compact(nonce), Compact(tip), mode) =
            <(Compact<u64>, Compact<u128>, u8)>::decode(input).map_err(malformed)?;
        let (extra, call) = (&extra[..extra.len() - input.len()], *input);
        let birth = self.blocks.get(birth as usize).ok_or_else(|| invalid("Transaction has an ancient birth block"))?;

        let implicit = (self.code.runtime.spec_version(), 1_u32, self.blocks[0].hash.0, birth.hash.0, 0_u8).encode();
        let mut payload = [call, extra, &implicit].concat();
        if payload.len() > 256 {
            payload = extrinsic_hash(&payload).0.into();
        }
        let signature = if curve == 0 { Signature::Ed25519(signature) } else { Signature::Sr25519(signature) };
        if (head, tip, mode) != ([0x84, 0], 0, 0) || !signature.is_by(&Hotkey(signer), &payload) {
            return Err(invalid("Transaction has a bad signature"));
        }
        Ok(Pending { bytes: bytes.into(), signer: Hotkey(signer), nonce, call: call.into() })
    }

    /// Runs the pool's transactions, and gives the block's body.
    pub(crate) fn include(&mut self) -> Vec<Vec<u8>> {
        let pool = std::mem::take(&mut self.pool);
        let valid: Vec<_> = pool.into_iter().filter(|pending| self.verify(&pending.bytes).is_ok()).collect();
        // A client must not need other people's extrinsics to decode.
        let mut body = vec![b"a format of the future".to_vec().encode()];
        if self.is_congested {
            self.pool = valid;
            return body;
        }
        for Pending { bytes, signer, nonce, call } in valid {
            self.phase = Phase::ApplyExtrinsic(body.len() as u32);
            self.set_fields(&system("Account").of(signer), vec![("nonce", (nonce + 1).into())]);
            match self.dispatch(signer, &call) {
                Ok(()) => self.emit("System", "ExtrinsicSuccess", Vec::new()),
                Err(name) => {
                    let metadata = self.code.runtime.metadata();
                    let pallet = metadata.pallet_by_call_index(call[0]).expect("the pallet exists");
                    let error = pallet
                        .error_variants()
                        .into_iter()
                        .flatten()
                        .find(|error| error.name == name)
                        .expect("the error exists");
                    let module =
                        [("index", pallet.error_index().into()), ("error", Value::from_bytes([error.index, 0, 0, 0]))];
                    self.emit(
                        "System",
                        "ExtrinsicFailed",
                        vec![Value::unnamed_variant("Module", [Value::named_composite(module)])],
                    );
                }
            }
            body.push(bytes);
        }
        body
    }
}
