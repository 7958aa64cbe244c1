//! The thinker of Qwen2.5-Omni, which watches a clip with its sound and writes about it.
//!
//! Its encoders (`vision`, `audio`) make tokens, which `timeline` deals into a prompt by their
//! time. The decoder's layers are those of the other families, with a cache of keys and values.

mod audio;
mod encoder;
mod shape;
mod timeline;
mod vision;

use std::sync::Arc;

use self::{
    audio::Audio,
    timeline::{Origin, Timeline},
    vision::Vision,
};
pub use self::{shape::Shape, vision::Frames};
use super::{
    Loader, Shapes, Slab, TextOps,
    decoder::{Layer, embed},
    source::{Norm, Source},
};
use crate::{Result, Shards, Tensor, require};

/// A prompt is read in parts, which bounds the memory that it takes beside the cache.
const STEP_TOKENS: usize = 2304;

#[derive(Clone)]
pub struct Blueprint {
    pub shape: Shape,
    pub shards: Arc<Shards>,
}

/// One turn of a chat about a clip.
pub struct Turn<'a> {
    /// With one token in the place of the clip.
    pub tokens: &'a [u32],
    pub frames: Frames<'a>,
    /// `[frame, bin]`.
    pub spectrogram: &'a [f32],
    /// The most that will be generated.
    pub new_tokens: usize,
}

/// Takes the logits of the next token, and gives that token unless the text has ended.
pub type Chooser<'a> = &'a mut (dyn FnMut(&[f32]) -> Option<u32> + Send);

/// A thinker on a device.
pub trait Generator: Send + Sync {
    fn generate(&self, turn: &Turn, choose: Chooser) -> Result<()>;
}

pub struct Thinker<L: Loader> {
    shape: Shape,
    vision: Vision<L>,
    audio: Audio<L>,
    embedding: Tensor,
    layers: Vec<Layer<L>>,
    norm: Norm<L>,
    head: L::Matrix,
}

impl Blueprint {
    /// Checks every tensor's name and shape without reading a matrix.
    pub fn check(&self) -> Result<()> {
        Thinker::load(&Shapes, self).map(drop)
    }
}

impl<L: Loader> Thinker<L> {
    pub fn load(loader: &L, Blueprint { shape, shards }: &Blueprint) -> Result<Self> {
        // The second of each is where Transformers keeps it in memory, and some trainers save it.
        let part = |prefixes, tensor| Source::below(loader, &shape.text, shards, prefixes, tensor);
        let text = part(&["thinker.model.", "thinker.model.language_model."], "embed_tokens.weight");
        let (top, width) = (part(&["thinker."], ""), shape.text.width);
        let embedding = text.tensor("embed_tokens.weight", &[0, width])?;
        let head = if shape.text.is_tied && !top.has("lm_head.weight") {
            embedding
        } else {
            top.tensor("lm_head.weight", &embedding.shape)?
        };
        Ok(Self {
            vision: Vision::load(
                &part(&["thinker.visual.", "thinker.model.visual."], "merger.ln_q.weight"),
                &shape.vision,
            )?,
            audio: Audio::load(
                &part(&["thinker.audio_tower.", "thinker.model.audio_tower."], "ln_post.weight"),
                shape.audio,
            )?,
            layers: (0..shape.text.layers.len()).map(|index| Layer::load(&text, index)).collect::<Result<_>>()?,
            norm: text.norm("norm", width)?,
            head: loader.matrix(&Slab::whole(head), None)?,
            embedding: embedding.clone(),
            shape: shape.clone(),
        })
    }
}

impl<O: TextOps> Thinker<O> {
    pub fn generate(&self, ops: &O, turn: &Turn, choose: Chooser) -> Result<()> {
        let width = self.shape.text.width;
        let (seen, heard) = (self.vision.encode(ops, &turn.frames)?, self.audio.encode(ops, turn.spectrogram)?);
        let timeline = Timeline::of(&self.shape, turn, heard.len() / width)?;
        let capacity = timeline.tokens.len() + turn.new_tokens;
        let mut caches: Vec<_> = self.layers.iter().map(|layer| layer.cache(ops, capacity)).collect();
        let mut read = |tokens: &[(Origin, [usize; 3])]| {
            let mut values = Vec::with_capacity(tokens.len() * width);
            for (origin, _) in tokens {
                match *origin {
                    Origin::Text(token) => values.extend(embed(&self.embedding, &[token], 0..width, 1.0)?),
                    Origin::Seen(row) => values.extend_from_slice(&seen[row * width..][..width]),
                    Origin::Heard(row) => values.extend_from_slice(&heard[row * width..][..width]),
                }
            }
            let rope = &self.shape.text.ropes[0];
            let angles = rope.angles_by(tokens.len(), |row, pair| tokens[row].1[self.shape.axes[pair]]);
            let (mut x, angles) = (ops.rows(values, width)?, ops.rows(angles, rope.channels())?);
            for (index, (layer, cache)) in self.layers.iter().zip(&mut caches).enumerate() {
                x = layer.extend(
                    ops,
                    x,
                    &angles,
                    cache,
                    (index + 1 == self.layers.len()).then_some(tokens.len() - 1),
                )?;
            }
            Ok(x)
        };
        let mut last = timeline
            .tokens
            .chunks(STEP_TOKENS)
            .map(&mut read)
            .collect::<Result<Vec<_>>>()?
            .pop()
            .expect("a prompt has its clip");
        for position in (timeline.next..).take(turn.new_tokens) {
            let logits = ops.read(&ops.linear(&self.norm.apply(ops, &last), &self.head, None))?;
            require!(!logits.iter().any(|logit| logit.is_nan()), "its logits are not numbers");
            match choose(&logits) {
                Some(token) if position + 1 < timeline.next + turn.new_tokens => {
                    last = read(&[(Origin::Text(token), [position; 3])])?
                }
                _ => break,
            }
        }
        Ok(())
    }
}
