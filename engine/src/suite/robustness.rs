//! The robustness pass: each dataset has a twin, whose samples are damaged copies of some of its own.

use rayon::prelude::*;
use regnal_events::{
    Digest,
    gas::{DAMAGED, Draw},
};

use super::{Container, Supply};
use crate::{Fault, Manifest, REVISION, Result, Sample, manifest::Drawn, media::Errand};

impl Manifest {
    pub(super) fn add_damaged(&mut self, draw: &Draw, supply: &Supply) -> Result<()> {
        if draw.full.aug_per_dataset == 0 {
            return Ok(());
        }
        let twins = Vec::from_iter(
            self.datasets.iter().map(|Drawn { name, label }| Drawn { name: format!("{name}{DAMAGED}"), label: *label }),
        );
        let of_twin = |(dataset, twin): (usize, &Drawn)| {
            let seed = Self::seed_of(&self.seed, &twin.name);
            let mut chosen = Vec::from_iter(
                (0..self.samples.len())
                    .filter(|index| self.samples[*index].dataset == dataset && self.samples[*index].in_full),
            );
            chosen.sort_by_cached_key(|index| Digest::of_parts(&[&seed.0, &self.samples[*index].digest.0]));
            chosen.truncate(draw.full.aug_per_dataset);
            chosen.sort_unstable();
            let made =
                self.spans(&chosen).par_iter().map(|span| self.damage(span, draw, supply)).collect::<Result<Vec<_>>>();
            made.map(|made| made.concat())
        };
        let damaged = twins.par_iter().enumerate().map(of_twin).collect::<Result<Vec<_>>>()?;
        twins.into_iter().zip(damaged).for_each(|(twin, samples)| self.add(twin, samples));
        Ok(())
    }

    /// A sample that is undecodable has no copy.
    fn damage(&self, span: &[usize], draw: &Draw, supply: &Supply) -> Result<Vec<(Container, Sample)>> {
        let mut made = Vec::new();
        self.read(span, |_, bytes| {
            let key = Digest::of_parts(&[b"damage", &REVISION.to_le_bytes(), draw.lane.as_str().as_bytes(), &bytes]);
            let copy = || {
                let copy = match supply.store.get(&key)? {
                    Some(copy) => copy,
                    None => {
                        let copy = supply.transcoder.transcode(&Errand::Damage(draw.lane), &bytes)?.concat();
                        supply.store.put(&key, &copy).map(|()| copy)?
                    }
                };
                Ok((Container::stored(&key), Sample { digest: Digest::of(copy), in_full: true, ..Sample::default() }))
            };
            made.extend(Some(copy()).filter(|made| !matches!(made, Err(Fault::Broken(_)))));
            made.last().is_none_or(Result::is_ok)
        })?;
        made.into_iter().collect()
    }
}
