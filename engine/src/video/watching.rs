//! A model's answer to a clip.

use std::path::Path;

use regnal_events::witness::Running;
use regnal_models::language::omni::{Blueprint, Generator, Shape, Turn};

use super::{Footage, Sensed, chat::Chat, senses::Senses};
use crate::{
    Result,
    language::{TextEngine, checkpoint::read_json, open_shards},
};

/// A Qwen2.5-Omni package whose tensors all fit its settings.
pub struct Omni {
    pub blueprint: Blueprint,
    chat: Chat,
    senses: Senses,
}

/// One that is loaded on a device.
pub struct Watcher {
    model: Omni,
    generator: Box<dyn Generator>,
    rules: Running,
}

impl Omni {
    pub fn open(dir: &Path) -> Result<Self> {
        let config = read_json(dir, "config.json")?;
        let blueprint = Blueprint { shape: Shape::parse(&config)?, shards: open_shards(dir)?.into() };
        blueprint.check()?;
        let model = Self { chat: Chat::open(dir, &config)?, senses: Senses::open(dir, &blueprint.shape)?, blueprint };
        model.blueprint.shape.around_clip(&model.tokens("")?)?;
        Ok(model)
    }

    /// With one token in the place of the clip.
    pub fn tokens(&self, prompt: &str) -> Result<Vec<u32>> {
        self.chat.encode(prompt)
    }

    pub fn sense(&self, footage: Footage, rules: &Running) -> Sensed {
        self.senses.take(footage, rules)
    }

    pub fn load(self, engine: &TextEngine, rules: &Running) -> Result<Watcher> {
        Ok(Watcher {
            generator: engine.load_thinker(&self.blueprint, rules.precision)?,
            model: self,
            rules: rules.clone(),
        })
    }
}

impl Watcher {
    /// Greedy, and of at most so many tokens.
    pub fn answer(&self, footage: Footage, prompt: &str, new_tokens: usize) -> Result<String> {
        let (tokens, sensed, ends, mut written) =
            (self.model.tokens(prompt)?, self.model.sense(footage, &self.rules), &self.model.chat.ends, Vec::new());
        let turn = Turn { tokens: &tokens, frames: sensed.frames(), spectrogram: &sensed.spectrogram, new_tokens };
        self.generator.generate(&turn, &mut |logits| {
            let best =
                (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best }) as u32;
            written.push(best);
            Some(best).filter(|best| !ends.contains(best))
        })?;
        self.model.chat.decode(&written)
    }
}
