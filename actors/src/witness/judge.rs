//! The labeller, the judge and the reviewer, behind one door: a model, its recorded replies, or words alone.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use regnal_config::{Backend, EvaluatorFile};
use regnal_engine::video::{Footage, sheets};
use regnal_events::{
    Digest, codec,
    witness::{
        Clip, Rules,
        evaluation::{
            hearing::Question,
            labels::{self, Labelling},
        },
    },
};
use regnal_storage::{
    Files,
    durable::{self, Access},
};
use serde_json::{Value, json};

use super::{
    cues, reel,
    services::{self, Request},
};

/// After so many replies of no use, a request is not paid for again.
const BAD_REPLIES: usize = 3;

pub struct Judge<'a> {
    file: &'a EvaluatorFile,
    rules: &'a Rules,
    clips: &'a Files,
    replies: PathBuf,
    purse: std::path::PathBuf,
}

/// A strict schema: an object with one list of objects, all of whose fields are required.
fn list_of(name: &str, fields: Value) -> Value {
    object(json!({name: {"type": "array", "items": object(fields)}}))
}

fn object(fields: Value) -> Value {
    let names = Vec::from_iter(fields.as_object().into_iter().flat_map(|fields| fields.keys()));
    json!({"type": "object", "required": names, "properties": fields, "additionalProperties": false})
}

fn of_type(name: &str) -> Value {
    match name.strip_suffix('s') {
        Some(item) => json!({"type": "array", "items": {"type": item}}),
        None => json!({"type": name}),
    }
}

fn one_of(words: &[&str]) -> Value {
    json!({"type": "string", "enum": words})
}

impl<'a> Judge<'a> {
    /// `home` is where the spending is kept and, unless the file says otherwise, the replies.
    pub fn new(file: &'a EvaluatorFile, rules: &'a Rules, clips: &'a Files, home: &Path) -> Self {
        let replies = file.replies.clone().unwrap_or(home.join("replies"));
        Self { file, rules, clips, replies, purse: home.join("spending") }
    }

    /// The first reply to a request stands, and is never paid for twice.
    pub(super) fn recorded(
        &self,
        request: &[&[u8]],
        is_sound: impl Fn(&str) -> bool,
        ask: impl Fn(&EvaluatorFile) -> Result<String>,
    ) -> Result<String> {
        let path = self.replies.join(Digest::of(codec::encode(&request)).to_string());
        if let Some(reply) = fs::read_to_string(&path).ok().filter(|reply| is_sound(reply)) {
            return Ok(reply);
        }
        ensure!(self.file.backend == Backend::OpenAi, "{} is not among the recorded replies", path.display());
        durable::create_dir(&self.replies)?;
        for bad in
            (1..=BAD_REPLIES).map(|number| path.with_extension(format!("bad{number}"))).filter(|bad| !bad.exists())
        {
            let reply = ask(self.file)?;
            durable::write(if is_sound(&reply) { &path } else { &bad }, reply.as_bytes(), Access::Owner)?;
            if is_sound(&reply) {
                return Ok(reply);
            }
        }
        bail!(
            "{BAD_REPLIES} replies to one request were of no use; read {0}.bad1, and delete {0}.bad* to ask again",
            path.display()
        )
    }

    /// With `pictures`, the model is shown the sheets of that clip. Each pass is a request of its own.
    fn chat(
        &self,
        [prompt, data]: [&str; 2],
        schema: Value,
        pictures: Option<(&Clip, u8)>,
        is_sound: impl Fn(&str) -> bool,
    ) -> Result<String> {
        let (judge, shown) = (&self.rules.judge, codec::encode(&pictures.map(|(clip, pass)| (clip.sha256, pass))));
        self.recorded(
            &[judge.model.as_bytes(), judge.effort.as_bytes(), prompt.as_bytes(), data.as_bytes(), &shown],
            is_sound,
            |file| {
                let sheets = pictures
                    .map(|(clip, _)| self.footage(clip).map(|footage| sheets::of(&footage)))
                    .transpose()?
                    .unwrap_or_default();
                services::complete(
                    file.judge.as_ref(),
                    self.file.spending,
                    &self.purse,
                    &Request { judge, prompt, data, schema: &schema, sheets: &sheets },
                )
            },
        )
    }

    fn footage(&self, clip: &Clip) -> Result<Footage> {
        Ok(sheets::footage(&reel(self.rules, self.clips, &clip.sha256, clip.frames))?)
    }

    pub(super) fn label(&self, clip: &Clip) -> Result<Labelling> {
        let (cues, duration) = (cues::of(self, &self.footage(clip)?)?, clip.cut.duration());
        let cue = |(index, cue): (usize, &labels::Cue)| json!({"index": index, "kind": cue.kind, "start": cue.span.0, "end": cue.span.1, "text": cue.text});
        let data =
            json!({"duration": duration, "evidence": Vec::from_iter(cues.iter().enumerate().map(cue))}).to_string();
        let fact = json!({
            "start": of_type("number"), "end": of_type("number"), "subject": of_type("string"), "description": of_type("string"),
            "modality": one_of(&["visual", "speech", "text", "sound"]), "salience": one_of(&["core", "detail"]),
            "evidence": of_type("integers"), "certainty": one_of(&["certain", "uncertain"]),
        });
        let is_sound = |reply: &str| labels::read(reply, &cues, duration).is_some();
        let pass = |pass| {
            self.chat(
                [&self.rules.prompts.labeller, &data],
                list_of("facts", fact.clone()),
                Some((clip, pass)),
                is_sound,
            )
        };
        Ok(Labelling::ByModel { replies: [pass(0)?, pass(1)?], cues })
    }

    pub fn answer(&self, clip: &Clip, question: Question) -> Result<String> {
        let (prompts, data, is_sound) =
            (&self.rules.prompts, || question.data().to_string(), |reply: &str| question.accepts(reply));
        match (&question, self.file.backend) {
            (Question::Judge(hearing), Backend::Offline) => Ok(hearing.by_words()),
            (Question::Review(_), Backend::Offline) => Ok(json!({"reviews": []}).to_string()),
            (Question::Judge(_), _) => {
                let part = json!({"text": of_type("string"), "status": one_of(&["supported", "contradicted", "unresolved"]), "fact_ids": of_type("strings")});
                let decision = json!({"prediction_id": of_type("string"), "parts": {"type": "array", "items": object(part)}, "reason": of_type("string")});
                self.chat([&prompts.judge, &data()], list_of("decisions", decision), None, is_sound)
            }
            (Question::Review(_), _) => {
                let review = json!({"id": of_type("integer"), "status": one_of(&["supported", "unresolved"]), "frames": of_type("integers"), "event": of_type("string")});
                self.chat([&prompts.reviewer, &data()], list_of("reviews", review), Some((clip, 0)), is_sound)
            }
        }
    }
}
