//! A package's own chat template and tokenizer.

use std::path::Path;

use minijinja::{Environment, Error, ErrorKind, syntax::SyntaxConfig};
use regnal_models::require;
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use crate::{
    Fault, Result,
    language::{
        checkpoint::{read_file, read_json_or_empty},
        vocabulary::read_tokenizer,
    },
};

/// Steps of a template. The published ones take a few hundred.
const FUEL: u64 = 1_000_000;
const MAX_PROMPT_BYTES: usize = 1 << 20;
const MAX_ANSWER_CHARS: usize = 65_536;

pub(super) struct Chat {
    template: String,
    tokenizer: Tokenizer,
    /// The tokenizer's settings, whose special tokens a template may name.
    settings: Value,
    pub ends: Vec<u32>,
}

impl Chat {
    pub fn open(dir: &Path, config: &Value) -> Result<Self> {
        let (tokenizer, settings) = (read_tokenizer(dir)?, read_json_or_empty(dir, "tokenizer_config.json")?);
        let own = |file: &Value| file["chat_template"].as_str().map(String::from);
        let bare =
            dir.join("chat_template.jinja").exists().then(|| read_file(dir, "chat_template.jinja")).transpose()?;
        let template = own(&read_json_or_empty(dir, "chat_template.json")?)
            .or(bare.map(|bytes| String::from_utf8_lossy(&bytes).into()))
            .or(own(&settings));
        let template = template.ok_or(Fault::Broken("it has no chat template; add chat_template.jinja".into()))?;

        let (generation, thinker) = (read_json_or_empty(dir, "generation_config.json")?, &config["thinker_config"]);
        let named =
            json!({"eos_token_id": token(&settings["eos_token"]).and_then(|token| tokenizer.token_to_id(token))});
        let ends = [&generation, thinker, &thinker["text_config"], &named]
            .map(|file| &file["eos_token_id"])
            .into_iter()
            .find(|ends| !ends.is_null());
        let ends = ends.into_iter().flat_map(|ends| ends.as_array().map_or(std::slice::from_ref(ends), Vec::as_slice));
        Ok(Self { ends: ends.filter_map(|end| end.as_u64()?.try_into().ok()).collect(), template, tokenizer, settings })
    }

    /// One turn of the user's: the clip, and then the prompt.
    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let mut jinja = Environment::new();
        jinja.set_syntax(
            SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().expect("these are valid"),
        );
        jinja.set_fuel(Some(FUEL));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        let content = json!([{"type": "video", "video": "clip.mp4"}, {"type": "text", "text": prompt}]);
        let mut context = json!({"messages": [{"role": "user", "content": content}], "add_generation_prompt": true});
        for (name, value) in
            self.settings.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token"))
        {
            context[name] = json!(token(value));
        }
        let text =
            jinja.render_str(&self.template, minijinja::value::Serde(context)).map_err(|error| match error.kind() {
                ErrorKind::InvalidOperation | ErrorKind::OutOfFuel | ErrorKind::UndefinedError => {
                    Fault::Broken(format!("its chat template fails: {error}"))
                }
                // Python's Jinja may have what ours lacks.
                _ => Fault::Unsupported(format!("this release cannot follow its chat template: {error}")),
            })?;
        require!(text.len() <= MAX_PROMPT_BYTES, "its chat template makes a prompt of over 1 MiB");
        let encoding = self.tokenizer.encode_fast(text, false);
        Ok(encoding
            .map_err(|error| Fault::Broken(format!("its tokenizer cannot encode the prompt: {error}")))?
            .get_ids()
            .into())
    }

    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let text = self
            .tokenizer
            .decode(tokens, true)
            .map_err(|_| Fault::Broken("its tokenizer cannot decode its answer".into()))?;
        Ok(text.chars().take(MAX_ANSWER_CHARS).collect())
    }
}

fn token(setting: &Value) -> Option<&str> {
    setting.as_str().or(setting["content"].as_str())
}
