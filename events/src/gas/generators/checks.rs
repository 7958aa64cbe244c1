//! The six checks, on what was measured of a delivery.

use super::{Alignment, Checks, Credential, Delivery, Failure, Generators, Media, Task};
use crate::{Digest, Time};

/// The mean Hamming distance of corresponding frames, rounded.
pub fn distance(a: &[Digest], b: &[Digest]) -> u32 {
    let bits: u32 = a.iter().zip(b).flat_map(|(a, b)| a.0.iter().zip(&b.0)).map(|(a, b)| (a ^ b).count_ones()).sum();
    (f64::from(bits) / a.len().min(b.len()).max(1) as f64).round_ties_even() as u32
}

impl Checks {
    pub fn credential<'a>(&self, credential: &'a Result<Credential, String>) -> Result<&'a Credential, Failure> {
        match credential {
            Err(reason) => Err(Failure::NoCredential(reason.clone())),
            Ok(credential) if self.signers.contains(&credential.signer) => Ok(credential),
            Ok(credential) => Err(Failure::UnknownSigner(credential.signer.clone())),
        }
    }

    pub fn freshness(&self, credential: &Credential, sent: Time, now: Time) -> Result<(), Failure> {
        let signed = credential.signed_at.ok_or(Failure::Undated)?;
        if sent.since(signed).max(signed.since(now)) > self.slack_seconds {
            Err(Failure::Stale(signed))
        } else {
            Ok(())
        }
    }

    pub fn meaning(&self, &Alignment { prompt, nearest, .. }: &Alignment) -> Result<(), Failure> {
        match (prompt >= self.alignment, nearest > self.duplicate) {
            (false, _) => Err(Failure::OffPrompt(prompt)),
            (true, true) => Err(Failure::MeansAlike(nearest)),
            (true, false) => Ok(()),
        }
    }
}

impl Generators {
    /// The first four, which are made before a miner is answered.
    pub fn receive(&self, rules: &Checks, task: &Task, delivery: &Delivery) -> Result<(), Failure> {
        let Media { hashes, credential, at, .. } = match delivery {
            Delivery::GivenUp(reason) => return Err(Failure::GivenUp(reason.clone())),
            Delivery::Undecodable(reason) => return Err(Failure::Undecodable(reason.clone())),
            Delivery::Media(media) => &**media,
        };
        let alike = || self.seen.iter().rev().filter(|seen| seen.challenge.lane == task.challenge.lane);
        let of_prompt = alike().filter(|seen| seen.challenge.prompt == task.challenge.prompt).take(rules.hashes);
        let rivals = of_prompt
            .map(|seen| (seen, rules.same_prompt_bits))
            .chain(alike().take(rules.hashes).map(|seen| (seen, rules.any_prompt_bits)));
        for (seen, most) in rivals {
            let bits = distance(hashes, &seen.hashes);
            if bits <= most {
                return Err(Failure::LooksAlike { task: seen.challenge.id, bits });
            }
        }
        rules.freshness(rules.credential(credential)?, task.drawn_at, *at)
    }
}
