//! A model's tokenizer, and the prompts that it makes.

use std::path::Path;

use regnal_events::reax::{
    Question,
    evaluation::prompt::{self, Layout},
};
use regnal_models::require;
use tokenizers::Tokenizer;

use super::{
    checkpoint::{Refusal, read_file, read_json_or_empty},
    listing,
};
use crate::{Fault, Result};

const FILE: &str = "tokenizer.json";

pub struct Vocabulary {
    tokenizer: Tokenizer,
    layout: Layout,
    bos: String,
    /// The tokens of A to Z.
    pub letters: Vec<u32>,
}

pub(crate) fn read_tokenizer(dir: &Path) -> Result<Tokenizer> {
    let is_older = |file: &listing::Listed| {
        [".model", ".tiktoken", "merges.txt", "vocab.txt"].iter().any(|end| file.path.ends_with(end))
    };
    if !dir.join(FILE).exists() && listing::of_folder(dir)?.iter().any(is_older) {
        return Err(Fault::Unsupported(format!("this release reads a tokenizer only from {FILE}")));
    }
    // A newer library may have written what ours cannot read, and that is not the miner's fault.
    let bytes = read_file(dir, FILE)?;
    require!(serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok(), "{FILE} is not JSON; upload it again");
    let unreadable = |error| Fault::Unsupported(format!("this release cannot read {FILE}: {error}"));
    let mut tokenizer = Tokenizer::from_bytes(bytes).map_err(unreadable)?;
    tokenizer.with_padding(None).with_truncation(None).map_err(unreadable)?;
    Ok(tokenizer)
}

impl Vocabulary {
    pub fn open(dir: &Path, layout: Layout) -> Result<Self, Refusal> {
        let vocabulary = Self::unchecked(dir, layout)?;
        let missing: Vec<_> =
            layout.markers().iter().copied().filter(|marker| vocabulary.id(marker).is_none()).collect();
        let needs_bos = matches!(layout, Layout::Gemma3 | Layout::Llama3);
        let violations = [
            (!missing.is_empty())
                .then(|| format!("the tokenizer lacks the turn markers of its family: {}", missing.join(" "))),
            (needs_bos && vocabulary.bos.is_empty()).then(|| "tokenizer_config.json names no `bos_token`".into()),
            (vocabulary.letters.len() < 26).then(|| "the tokenizer must give each of A to Z as one token".into()),
        ];
        Refusal::unless_none(violations.into_iter().flatten().collect()).map(|()| vocabulary)
    }

    /// Without the rules on markers and letters.
    pub fn unchecked(dir: &Path, layout: Layout) -> Result<Self> {
        let tokenizer = read_tokenizer(dir)?;
        let mut bos = None;
        for name in ["tokenizer_config.json", "special_tokens_map.json"] {
            let token = &read_json_or_empty(dir, name)?["bos_token"];
            bos = bos.or(token.as_str().or(token["content"].as_str()).map(String::from));
        }
        let mut vocabulary = Self { tokenizer, layout, bos: bos.unwrap_or_default(), letters: Vec::new() };
        let single =
            |letter: char| vocabulary.encode(&letter.to_string()).ok().filter(|ids| ids.len() == 1).map(|ids| ids[0]);
        vocabulary.letters = ('A'..='Z').filter_map(single).collect();
        Ok(vocabulary)
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token)
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.tokenizer.encode_fast(text, false);
        // The cause could quote an item, so it is not given.
        Ok(encoding.map_err(|_| Fault::Broken("the tokenizer cannot encode a prompt".into()))?.get_ids().into())
    }

    pub fn prompt(&self, state: &str, question: &Question) -> Result<Vec<u32>> {
        self.encode(&self.layout.chat(&self.bos, &prompt::user(state, question)))
    }
}
