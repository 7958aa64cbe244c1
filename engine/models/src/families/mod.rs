//! Detectors: a stock backbone, a pool and a small head.

mod architecture;
mod block;
mod caption;
mod convnext;
mod head;
mod loader;
mod resnet;
mod speech;
mod swin;
mod vit;

use std::ops::Range;

pub use self::{
    architecture::{Architecture, Medium},
    caption::{CaptionConfig, Captioner},
};
use self::{
    architecture::{Family, Pool},
    convnext::ConvNext,
    head::Head,
    loader::{Loader, Sides, stages},
    resnet::ResNet,
    speech::Speech,
    swin::Swin,
    vit::Vit,
};
use crate::{Blueprint, EVERY_PIXEL, Input, Ops, Pixels, Result, require};

/// Parts of a stock backbone that no detector uses, and that its own code would not load without.
const SPARE: [&str; 5] =
    ["pooler.", "embeddings.mask_token", "embeddings.position_ids", "masked_spec_embed", "mask_token"];

/// A model with its weights on a device.
pub struct Network<O: Ops> {
    input: Input,
    backbone: Backbone<O>,
    /// The frames that the backbone takes at once.
    depth: usize,
    /// The pixels or tokens whose means, side by side, are the features.
    spans: Vec<Range<usize>>,
    /// What the backbone itself does after its pool, and so before frames are averaged.
    closing: Head,
    head: Head,
}

enum Backbone<O: Ops> {
    ResNet(ResNet<O>),
    Vit(Vit<O>),
    ConvNext(ConvNext<O>),
    Swin(Swin<O>),
    Speech(Speech<O>),
}

/// What a backbone gives.
struct Outlet {
    width: usize,
    /// The tokens ahead of the patches.
    lead: usize,
    /// The name and epsilon of a norm that follows the pool.
    norm: Option<(String, f32)>,
}

impl Outlet {
    fn plain(width: usize) -> Self {
        Self { width, lead: 0, norm: None }
    }
}

impl<O: Ops> Network<O> {
    pub fn load(ops: &O, Blueprint { architecture, input, weights, .. }: &Blueprint) -> Result<Self> {
        architecture.check(input.form)?;
        let (whole, mut input) = (Loader { ops, tensors: weights.inventory() }, *input);
        let loader = Loader { ops, tensors: whole.tensors.under(&architecture.prefix)? };
        let (backbone, Outlet { width, lead, norm }) = match &architecture.family {
            Family::ResNet(config) => {
                ResNet::load(&loader, config, &mut input).map(|(it, outlet)| (Backbone::ResNet(it), outlet))
            }
            Family::ConvNext(config) => {
                ConvNext::load(&loader, config, &mut input).map(|(it, outlet)| (Backbone::ConvNext(it), outlet))
            }
            Family::Vit(kind, config) => Vit::load(&loader, *kind, config, architecture, &mut input)
                .map(|(it, outlet)| (Backbone::Vit(it), outlet)),
            Family::Swin(config) => {
                Swin::load(&loader, config, &mut input).map(|(it, outlet)| (Backbone::Swin(it), outlet))
            }
            Family::Speech { config, is_wavlm } => {
                Speech::load(&loader, &whole, config, *is_wavlm).map(|(it, outlet)| (Backbone::Speech(it), outlet))
            }
        }?;
        let (class, patches) = (0..lead, lead..EVERY_PIXEL.end);
        let spans = match architecture.pool {
            Pool::ClassToken => vec![class],
            Pool::FirstToken => Vec::from_iter(std::iter::once(0..1)),
            Pool::TokenMean => vec![EVERY_PIXEL],
            Pool::PatchMean => vec![patches],
            Pool::ClassTokenAndPatchMean => vec![class, patches],
        };
        require!(
            !spans.iter().any(Range::is_empty),
            "this family has no class token; set `architecture.pool` to token_mean"
        );

        let steps = Vec::from_iter(norm.map(|(name, epsilon)| head::Step::Norm { name, epsilon }));
        let closing = Head::load(&loader, &steps, width * spans.len())?;
        let head = Head::load(&whole, &architecture.head, closing.width)?.calibrated(architecture)?;
        SPARE.iter().for_each(|start| loader.tensors.ignore_all(start));
        architecture.unused.iter().for_each(|start| whole.tensors.ignore_all(start));
        whole.tensors.finish()?;
        let depth = if architecture.medium() == Medium::Video { input.form.frames() } else { 1 };
        Ok(Self { input, backbone, depth, spans, closing, head })
    }

    /// The logits of one sample.
    pub fn classes(&self) -> usize {
        self.head.width
    }

    pub fn logits(&self, ops: &O, samples: &[Pixels]) -> Result<Vec<f32>> {
        let (turns, width) = (self.input.form.frames() / self.depth, self.closing.width);
        let mut means = vec![0.0; samples.len() * width];
        // A frame of each sample at a time, so that a long clip needs no more memory than a picture.
        for first in (0..turns).map(|turn| turn * self.depth) {
            let x = ops.input(samples, &self.input, first..first + self.depth)?;
            let x = match &self.backbone {
                Backbone::ResNet(backbone) => backbone.run(ops, x),
                Backbone::Vit(backbone) => backbone.run(ops, x),
                Backbone::ConvNext(backbone) => backbone.run(ops, x),
                Backbone::Swin(backbone) => backbone.run(ops, x),
                Backbone::Speech(backbone) => backbone.run(ops, x),
            }?;
            let pools =
                self.spans.iter().map(|span| ops.read(ops.mean(&x, span.clone())?)).collect::<Result<Vec<_>>>()?;
            let part = width / pools.len();
            for (sample, means) in means.chunks_exact_mut(width).enumerate() {
                let features = pools.iter().flat_map(|pool| &pool[sample * part..][..part]).copied().collect();
                means
                    .iter_mut()
                    .zip(self.closing.apply(features))
                    .for_each(|(mean, value)| *mean += value / turns as f32);
            }
        }
        Ok(means.chunks_exact(width).flat_map(|features| self.head.apply(features.into())).collect())
    }
}
