//! The commands of an engine's author, and of its reviewer.

mod compare;
mod measure;
mod serve;
mod submit;

use anyhow::Result;
use regnal_actors::reax::engines::{
    registry::Registries,
    screening::{Screened, Screener, Stop},
};
use regnal_events::{
    Hotkey,
    reax::{Image, Reax, engines::Rules},
};
use serde_json::json;

use super::sandbox;
use crate::{
    output::{Output, Verdict, printable},
    rulebooks::SetArgs,
};

#[derive(clap::Subcommand)]
pub enum Command {
    Check(Check),
    Measure(measure::Measure),
    Submit(submit::Submit),
    Prove(submit::Prove),
    Compare(compare::Compare),
    Serve(serve::Serve),
}

#[derive(clap::Args)]
struct ImageArgs {
    /// REGISTRY/NAME@sha256:DIGEST, which anyone must be able to pull
    image: Image,
    #[command(flatten)]
    set: SetArgs,
}

/// Screen an image as a validator would, without running it
#[derive(clap::Args)]
#[command(after_help = "Example: regnal reax engine check ghcr.io/me/engine@sha256:5d41...c592")]
pub struct Check {
    #[command(flatten)]
    image: ImageArgs,
    /// The hotkey that will commit it [default: the one in its label]
    #[arg(long, value_name = "SS58")]
    hotkey: Option<Hotkey>,
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            Self::Check(check) => check.run(output),
            Self::Measure(measure) => measure.run(output),
            Self::Submit(submit) => submit.run(output),
            Self::Prove(prove) => prove.run(output),
            Self::Compare(compare) => compare.run(output),
            Self::Serve(serve) => serve.run(output),
        }
    }
}

impl ImageArgs {
    fn rules(&self) -> Result<Rules> {
        Ok(self.set.of::<Reax>()?.engines)
    }

    fn with_screener<T>(&self, work: impl FnOnce(Screener) -> Result<T>) -> Result<T> {
        work(Screener {
            registry: &Registries::default(),
            sandbox: &sandbox()?,
            rules: &self.rules()?,
            is_owed: &|| true,
        })
    }

    /// `None` if it is refused, with every violation reported.
    fn screen(&self, hotkey: Option<Hotkey>, output: Output) -> Result<Option<Screened>> {
        let error = match self.with_screener(|screener| screener.screen(&self.image, hotkey)) {
            Ok(screened) => return Ok(Some(screened)),
            Err(error) => error,
        };
        let Some(Stop::Refused(violations)) = error.downcast_ref() else { return Err(error) };
        output.record(
            &json!({"image": self.image.to_string(), "error": violations.join("; "), "violations": violations}),
        )?;
        eprintln!("{} is refused:", self.image.name);
        violations.iter().for_each(|violation| eprintln!("  - {}", printable(violation)));
        Ok(None)
    }
}

impl Check {
    fn run(self, output: Output) -> Result<Verdict> {
        let Some(Screened { build, contents, proofs }) = self.image.screen(self.hotkey, output)? else {
            return Ok(Verdict::Negative);
        };
        let (image, files) = (&self.image.image, contents.files.len());
        let natives = Vec::from_iter(contents.files.iter().filter(|file| file.is_native()).map(|file| &file.path));
        output.record(&json!({
            "image": image.to_string(), "models": build.models, "files": files, "natives": natives,
            "parents": contents.parents, "proofs": proofs, "commitment": image.commitment(),
        }))?;
        output.say(format_args!(
            "{} is sound: {files} files, of which {} are native code",
            image.name,
            natives.len()
        ))?;
        output.say(format_args!("models      {}", build.models.join(", ")))?;
        for parent in &contents.parents {
            let proof = if proofs.iter().any(|proof| proof.parent_digest == parent.digest) {
                ", with a proof of ownership"
            } else {
                ""
            };
            output.say(format_args!("parent      uid {}, {:.12}{proof}", parent.uid, parent.digest))?;
        }
        output.say(format_args!("commitment  {}", image.commitment())).map(|()| Verdict::Done)
    }
}
