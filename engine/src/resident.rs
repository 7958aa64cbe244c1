//! Models that stay loaded, for samples that arrive a few at a time.

use std::collections::BTreeSet;

use rayon::prelude::*;
use regnal_models::{Form, Model, require};

use crate::{Engine, Package, Result, media::shape};

/// Each model's logits for one sample, or why there are none.
pub type Told = Result<Vec<Vec<f32>>>;

pub struct Resident<'a> {
    engine: &'a Engine,
    /// With the form that each takes, and its best batch.
    models: Vec<(Box<dyn Model>, Form, usize)>,
}

impl Engine {
    /// The packages are of one lane.
    pub fn resident(&self, packages: &[Package]) -> Result<Resident<'_>> {
        let load = |Package { blueprint, cost, .. }: &Package| {
            Ok((self.device.load(blueprint)?, blueprint.input.form, self.device.batch(cost)))
        };
        Ok(Resident { engine: self, models: packages.par_iter().map(load).collect::<Result<_>>()? })
    }
}

impl Resident<'_> {
    /// Asks the first `models` of them. One sample's fault leaves the others alone.
    pub fn classify(&self, samples: &[impl AsRef<[u8]> + Sync], models: usize) -> Result<Vec<Told>> {
        let (Engine { device, transcoder, .. }, models) = (self.engine, &self.models[..models.min(self.models.len())]);
        let forms = Vec::from_iter(BTreeSet::from_iter(models.iter().map(|(_, form, _)| *form)));
        let mut shaped: Vec<_> =
            samples.par_iter().map(|sample| shape(sample.as_ref(), &forms, transcoder.as_ref())).collect();
        let mut logits = vec![Vec::new(); models.len()];
        for (index, form) in forms.iter().enumerate() {
            let pixels =
                device.upload(shaped.iter_mut().flatten().map(|forms| std::mem::take(&mut forms[index])).collect())?;
            for ((model, _, batch), logits) in
                models.iter().zip(&mut logits).filter(|((_, its_form, _), _)| its_form == form)
            {
                let batches = pixels.par_chunks(pixels.len().div_ceil(device.capacity().lanes).clamp(1, *batch));
                let rows = |batch: &[_]| {
                    model
                        .logits(batch)
                        .map(|(all, _)| Vec::from_iter(all.chunks(all.len() / batch.len()).map(Vec::from)))
                };
                *logits = batches.map(rows).collect::<Result<Vec<_>>>()?.concat();
            }
        }
        let mut rows = Vec::from_iter(logits.into_iter().map(Vec::into_iter));
        let tell = |shaped: Result<_>| {
            shaped?;
            let told = Vec::from_iter(rows.iter_mut().filter_map(Iterator::next));
            require!(told.iter().flatten().all(|logit| logit.is_finite()), "the model's output for it is not finite");
            Ok(told)
        };
        Ok(shaped.into_iter().map(tell).collect())
    }
}
