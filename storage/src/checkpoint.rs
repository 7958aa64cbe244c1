//! A log's length and root, and the signed note that publishes them: a C2SP checkpoint.

use base64::prelude::{BASE64_STANDARD, Engine};
use regnal_events::{Anchor, Digest};
use signed_note::{Note, StandardVerifier, Verifier, VerifierList};

use crate::{Error, Identity, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint {
    pub size: u64,
    pub root: Digest,
}

/// A checkpoint whose signature holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Attested {
    pub identity: Identity,
    pub checkpoint: Checkpoint,
    /// The signed note, as it is published.
    pub note: String,
}

impl Checkpoint {
    pub(crate) fn body(&self, origin: &str) -> String {
        format!("{origin}\n{}\n{}\n", self.size, BASE64_STANDARD.encode(self.root.0))
    }

    /// Takes only what [`Self::body`] writes, so that no byte can change unnoticed.
    fn parse(body: &[u8], origin: &str) -> Option<Self> {
        let mut lines = str::from_utf8(body).ok()?.lines().skip(1);
        let size = lines.next()?.parse().ok()?;
        let root = Digest(BASE64_STANDARD.decode(lines.next()?).ok()?.try_into().ok()?);
        Some(Self { size, root }).filter(|checkpoint| checkpoint.body(origin).as_bytes() == body)
    }
}

impl Attested {
    /// Others may have added their signatures to the note.
    pub fn open(identity: Identity, note: &[u8]) -> Result<Self> {
        let open = || {
            let verifier: Box<dyn Verifier> = Box::new(StandardVerifier::new(identity.key()).ok()?);
            let parsed = Note::from_bytes(note).ok().filter(|parsed| parsed.to_bytes() == note)?;
            parsed.verify(&VerifierList::new(vec![verifier])).ok()?;
            Some((Checkpoint::parse(parsed.text(), identity.origin())?, String::from_utf8(note.into()).ok()?))
        };
        let (checkpoint, note) =
            open().ok_or_else(|| Error::Damaged("the checkpoint is not one that the log's key signed".into()))?;
        Ok(Self { identity, checkpoint, note })
    }

    pub fn anchor(&self) -> Anchor {
        Anchor { origin: self.identity.origin().into(), size: self.checkpoint.size, root: self.checkpoint.root }
    }
}
