use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use regnal_actors::worker::{Outputs, Viewing};
use regnal_engine::{ffmpeg, package::label, video::cutting};
use regnal_events::witness::{
    Clip, Witness,
    evaluation::{
        claims,
        clips::{Cut, FPS},
        labels::Labelling,
    },
};
use regnal_storage::{Files, durable::Access};
use serde_json::json;

use super::eval::{Projector, text_of};
use crate::{
    output::{Output, Verdict},
    rulebooks::SetArgs,
    running::EngineArgs,
};

/// Cut a clip as an evaluator would, and show a model's answer to it and the time that it took
///
/// An answer that is invalid or late gives exit status 1.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal witness watch holiday.mp4 --model my-model --start 40")]
pub struct Watch {
    /// With pictures and sound
    video: PathBuf,
    /// The model's folder
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// In seconds
    #[arg(long, default_value_t = 0.0)]
    start: f64,
    /// [default: the most that the rules and the video allow]
    #[arg(long)]
    seconds: Option<f64>,
    /// Keep the clip in this new file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    rules: SetArgs,
}

impl Watch {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (rules, scratch, model) = (self.rules.of::<Witness>()?, tempfile::tempdir()?, label(&self.model));
        ensure!(self.out.as_ref().is_none_or(|out| !out.exists()), "--out names a file that exists; choose another");
        ffmpeg::version()?;
        let unusable = || format!("{} cannot be used", self.video.display());
        let (length, most) =
            (cutting::length(&self.video).with_context(unusable)?, f64::from(rules.clips.most_seconds));
        let seconds = self.seconds.unwrap_or((length - self.start - 0.25).min(most));
        ensure!(
            self.start >= 0.0 && (1.0..=most).contains(&seconds) && self.start + seconds <= length,
            "a clip lasts 1 to {most} s, and must lie within the video's {length:.1} s"
        );
        let [start, frames] = [self.start, seconds].map(|seconds| (seconds * f64::from(FPS)) as u32);
        let (cut, clips) = (Cut { start, frames }, Files::new(scratch.path().into(), Access::Owner));
        let reel =
            cutting::cut(&self.video, cut, rules.clips.size(), &scratch.path().join("clip")).with_context(unusable)?;
        self.out.iter().try_for_each(|out| {
            fs::copy(&reel.path, out).map(drop).with_context(|| format!("cannot write {}", out.display()))
        })?;
        let clip = Clip {
            cut,
            sha256: clips.put(fs::File::open(&reel.path)?)?,
            frames: reel.frames,
            labelling: Labelling::Known(Vec::new()),
            control: Vec::new(),
        };

        let answer = Projector::new(&self.engine)?.watch(&Viewing::of(&self.model, &rules, &clips, &clip))?;
        let is_loaded = !matches!(answer.outputs, Ok(Outputs::Unloadable(_)));
        let (text, elapsed) = match text_of(answer.outputs)? {
            Ok(said) => said,
            Err(fault) => {
                let flaw = format!("{}{fault}", if is_loaded { "" } else { "it does not load: " });
                output.record(&json!({"model": model, "error": flaw}))?;
                return output.say(format_args!("{model} would score 0: {flaw}")).map(|()| Verdict::Negative);
            }
        };
        let (parsed, elapsed, profile) = (claims::parse(&text, cut.duration()), elapsed.as_secs_f64(), answer.profile);
        let flaw = parsed.as_ref().err().map(ToString::to_string);
        output.record(&json!({"model": model, "text": text, "claims": parsed.as_ref().ok(), "flaw": flaw, "elapsed_s": elapsed, "profile": profile}))?;
        match &parsed {
            Ok(claims) => {
                let row = |claim: &claims::Claim| {
                    vec![
                        format!("{} to {}", claim.start, claim.end),
                        claim.modality.to_string(),
                        claim.subject.clone(),
                        claim.description.clone(),
                    ]
                };
                output.table(&["Seconds", "Modality", "Subject", "Description"], claims.iter().map(row))?;
            }
            Err(flaw) => {
                output.say(&text).and(output.say(format_args!("This answer is invalid, and would score 0: {flaw}")))?
            }
        }
        output.say(format_args!(
            "{elapsed:.2} s of the {} s allowed, in {profile}",
            rules.score.deadline(cut.duration())
        ))?;
        Ok(Verdict::of(parsed.is_ok()))
    }
}
