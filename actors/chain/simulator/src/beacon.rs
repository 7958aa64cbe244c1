//! A drand beacon whose secret key is 1, so that it can sign any round at any time.

use ark_serialize::{CanonicalDeserialize, CanonicalSerialize};
use regnal_chain::timelock::identity;
use timelock::{curves::drand::TinyBLS381, stream_ciphers::AESGCMStreamCipherProvider, tlock::tld};

/// The generator of BLS12-381's G2.
pub const PUBLIC_KEY: &str = "93e02b6052719f607dacd3a088274f65596bd0d09920b61ab5da61bbdc7f5049334cf11213945d57e5ac7d055d042b7e024aa2b2f08f0a91260805272dc51051c6e47ad4fa403b02b4510b647ae3d1770bac0326a805bbefd48056c8c121bdb8";

pub fn signature(round: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    identity(round).public::<TinyBLS381>().serialize_compressed(&mut bytes).expect("a vector takes any write");
    bytes
}

pub fn open(ciphertext: &[u8], signature: &[u8]) -> Option<Vec<u8>> {
    let ciphertext = CanonicalDeserialize::deserialize_compressed(ciphertext).ok()?;
    let signature = CanonicalDeserialize::deserialize_compressed(signature).ok()?;
    tld::<TinyBLS381, AESGCMStreamCipherProvider>(ciphertext, signature).ok()
}
