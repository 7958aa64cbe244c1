//! CLIP's text tower.

use serde::Deserialize;

use super::{
    Loader,
    block::{Block, Plan},
    head::{Head, Step},
    loader::check_table,
};
use crate::{Activation, Bias, Form, Gather, Input, Ops, Pixels, Result, Weights, require};

/// Far enough below any score for its exponential to vanish.
const UNSEEN: f32 = -1e4;

/// The `text_config` of config.json.
#[derive(Deserialize)]
#[serde(default)]
pub struct CaptionConfig {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    pub max_position_embeddings: usize,
    hidden_act: String,
    layer_norm_eps: f32,
}

impl Default for CaptionConfig {
    fn default() -> Self {
        Self {
            vocab_size: 49_408,
            hidden_size: 512,
            intermediate_size: 2048,
            num_hidden_layers: 12,
            num_attention_heads: 8,
            max_position_embeddings: 77,
            hidden_act: "quick_gelu".into(),
            layer_norm_eps: 1e-5,
        }
    }
}

pub struct Captioner<O: Ops> {
    words: Vec<f32>,
    positions: Vec<f32>,
    plan: Plan,
    blocks: Vec<Block<O>>,
    head: Head,
}

impl<O: Ops> Captioner<O> {
    pub fn load(ops: &O, config: &CaptionConfig, weights: &Weights) -> Result<Self> {
        let (loader, width, tokens) =
            (Loader { ops, tensors: weights.inventory() }, config.hidden_size, config.max_position_embeddings);
        let (heads, epsilon, activation) =
            (config.num_attention_heads, config.layer_norm_eps, Activation::named(&config.hidden_act)?);
        check_table(&[heads, tokens, tokens])?;
        let plan = Plan {
            width,
            wide: config.intermediate_size,
            heads,
            epsilon,
            activation,
            is_biased: Some(true),
            scales: None,
        };
        let steps = [
            Step::Norm { name: "text_model.final_layer_norm".into(), epsilon },
            Step::Linear { name: "text_projection".into(), outputs: None },
        ];
        Ok(Self {
            words: loader.values("text_model.embeddings.token_embedding.weight", &[config.vocab_size, width])?,
            positions: loader.values("text_model.embeddings.position_embedding.weight", &[tokens, width])?,
            blocks: (0..config.num_hidden_layers)
                .map(|index| Block::load(&loader, &format!("text_model.encoder.layers.{index}"), plan))
                .collect::<Result<_>>()?,
            head: Head::load(&loader, &steps, width)?,
            plan,
        })
    }

    /// Of a text's last token, for operations whose [`Pixels`] are on the host.
    pub fn embed(&self, ops: &O, ids: &[u32]) -> Result<Vec<f32>> {
        let (Plan { width, heads, .. }, tokens) = (self.plan, ids.len());
        require!(
            (1..=self.positions.len() / width).contains(&tokens)
                && ids.iter().all(|id| (*id as usize) < self.words.len() / width),
            "its tokenizer gives tokens that its text model lacks"
        );
        let words = ids.iter().flat_map(|id| &self.words[*id as usize * width..][..width]);
        let bytes: Vec<u8> =
            words.zip(&self.positions).flat_map(|(word, position)| (word + position).to_ne_bytes()).collect();
        // They go in as one channel, and each token's values are then gathered into a pixel.
        let input = Input { form: Form::Spectrogram([tokens, width]), scale: [1.0; 3], shift: [0.0; 3], channels: 1 };
        let rows = Gather {
            unit: tokens * width,
            sources: (0..(tokens * width) as u32).collect(),
            merged: width,
            size: [1, tokens],
        };
        let mut x = ops.gather(&ops.input(&[Pixels::new(bytes)], &input, 0..1)?, &ops.prepare_gather(rows)?)?;
        let causal =
            (0..heads * tokens * tokens).map(|at| if at % tokens > at / tokens % tokens { UNSEEN } else { 0.0 });
        let table = ops.prepare_vector(causal.collect(), tokens)?;
        for block in &self.blocks {
            let qkv = block.qkv(ops, &ops.layer_norm(&x, &block.norm_before)?)?;
            x = block.finish(
                ops,
                &ops.attention(&qkv, heads, tokens, Some(Bias { table: &table, tables: 1, gates: None }))?,
                &x,
            )?;
        }
        Ok(self.head.apply(ops.read(ops.mean(&x, tokens - 1..tokens)?)?))
    }
}
