//! Both towers of CLIP, on the CPU, for the generators' last two checks.

use std::{fs, path::Path};

use regnal_cpu::Kernels;
use regnal_models::{
    Architecture, Blueprint, CaptionConfig, Captioner, Form, Input, Network, Pixels, Precision, Weights, dot, require,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::{Tokenizer, TruncationParams};

use crate::{Fault, Result, host};

pub const FILES: [&str; 3] = ["config.json", "model.safetensors", "tokenizer.json"];
const MEAN: [f32; 3] = [0.481_454_66, 0.457_827_5, 0.408_210_73];
const STD: [f32; 3] = [0.268_629_54, 0.261_302_6, 0.275_777_1];
const USUAL_SIDE: u32 = 224;

/// Of unit length, so that a dot product is a cosine.
pub type Embedding = Vec<f32>;

pub struct Clip {
    form: Form,
    tokenizer: Tokenizer,
    vision: Network<Kernels>,
    text: Captioner<Kernels>,
}

fn config(dir: &Path) -> Result<Value> {
    let path = dir.join(FILES[0]);
    serde_json::from_slice(&fs::read(&path).map_err(|error| host(&path, error))?).map_err(|error| host(&path, error))
}

/// Of the squares that it sees.
pub fn side(dir: &Path) -> Result<u32> {
    let side = config(dir)?["vision_config"]["image_size"].as_u64().unwrap_or(USUAL_SIDE.into());
    require!((1..=1024).contains(&side), "its `image_size` must lie between 1 and 1,024");
    Ok(side as u32)
}

pub fn cosine(a: &[f32], b: &[f32]) -> f64 {
    dot(a, b).into()
}

fn unit(mut values: Vec<f32>) -> Result<Embedding> {
    let length = dot(&values, &values).sqrt();
    require!(length.is_normal(), "it gives an embedding that is zero, or not finite");
    values.iter_mut().for_each(|value| *value /= length);
    Ok(values)
}

impl Clip {
    /// From a folder, as Transformers saves a `CLIPModel` and its tokenizer.
    pub fn open(dir: &Path) -> Result<Self> {
        let (config, [_, weights, tokens], ops) = (config(dir)?, FILES.map(|name| dir.join(name)), Kernels::best());
        let opened = fs::File::open(&weights).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (bytes, file) = opened.map_err(|error| host(&weights, error))?;
        let block = json!({
            "family": "clip", "prefix": "vision_model", "pool": "class_token", "head": [{"linear": "visual_projection"}],
            "unused": ["text_model.", "text_projection.", "logit_scale"],
        });
        let form = Form::Picture([side(dir)? as usize; 2]);
        let blueprint = Blueprint {
            architecture: Architecture::declared(&block, Some(&config))?,
            input: Input {
                form,
                scale: STD.map(|std| 1.0 / 255.0 / std),
                shift: [0, 1, 2].map(|c| -MEAN[c] / STD[c]),
                channels: 3,
            },
            precision: Precision::Fp32,
            weights: Weights::open(file, 0..bytes)?,
        };
        let text = CaptionConfig::deserialize(&config["text_config"])
            .map_err(|error| Fault::Broken(format!("`text_config`: {error}")))?;
        let mut tokenizer = Tokenizer::from_file(&tokens).map_err(|error| host(&tokens, error))?;
        let cut = TruncationParams { max_length: text.max_position_embeddings, ..Default::default() };
        tokenizer.with_padding(None).with_truncation(Some(cut)).map_err(|error| host(&tokens, error))?;
        Ok(Self {
            form,
            tokenizer,
            vision: Network::load(&ops, &blueprint)?,
            text: Captioner::load(&ops, &text, &blueprint.weights)?,
        })
    }

    pub fn of_text(&self, text: &str) -> Result<Embedding> {
        let tokens = self.tokenizer.encode(text, true).map_err(|error| Fault::Host(error.to_string()))?;
        // CLIP reads the first mark of the end, which a text can itself hold.
        let ids = tokens.get_ids();
        let ids = ids.split_inclusive(|id| Some(id) == ids.last()).next().unwrap_or_default();
        unit(self.text.embed(&Kernels::best(), ids)?)
    }

    /// Of one square, or the mean of a video's.
    pub fn of_squares(&self, squares: &[u8]) -> Result<Embedding> {
        let frames = Vec::from_iter(squares.chunks_exact(self.form.bytes()).map(|square| Pixels::new(square.to_vec())));
        let mut sum = vec![0.0; self.vision.classes()];
        for frame in self.vision.logits(&Kernels::best(), &frames)?.chunks(sum.len()) {
            sum.iter_mut().zip(unit(frame.into())?).for_each(|(sum, value)| *sum += value);
        }
        unit(sum)
    }
}
