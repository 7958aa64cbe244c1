//! The commands of GAS's generators.

mod holdout;
mod serve;
pub mod verify;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rand_core::{OsRng, RngCore};
use regnal_actors::generators::{Certificate, Providers, Wish};
use regnal_config::Provider;
use regnal_events::{
    Digest,
    gas::{Lane, generators::Tier},
};
use regnal_storage::durable::{self, Access};
use serde_json::json;

use crate::output::{Output, Verdict};

#[derive(clap::Subcommand)]
pub enum Command {
    Serve(serve::Serve),
    Make(Make),
    Holdout(holdout::Holdout),
    Certificate(NewCertificate),
}

/// Generate one image or video, with the first of your providers for its lane
#[derive(clap::Args)]
#[command(
    after_help = "Example: regnal generator make \"a red kite over dunes\" --providers providers.toml --out kite"
)]
pub struct Make {
    prompt: String,
    /// A TOML file: see docs/generators.md
    #[arg(long, value_name = "FILE")]
    providers: PathBuf,
    /// 1K, 2K or 4K for an image; 480p, 720p or 1080p for a video
    #[arg(long, default_value = "1K")]
    resolution: String,
    /// The file's name. It gets the extension of what the provider sends
    #[arg(long, short, value_name = "NAME")]
    out: PathBuf,
}

/// Make a root and a certificate for signing sketches, on a private network
#[derive(clap::Args)]
#[command(after_help = "Example: regnal generator certificate sketcher")]
pub struct NewCertificate {
    /// A new folder. Its root.pem is the validator's anchor
    dir: PathBuf,
    /// What the rules' `generators.checks.signers` must list
    #[arg(long, default_value = Certificate::ORGANISATION)]
    organisation: String,
}

/// Never in place of another file, since each was paid for.
fn generate(providers: &Providers, provider: &Provider, wish: &Wish, stem: &Path) -> Result<PathBuf> {
    let media = providers.generate(provider, wish)?.context("the provider gave nothing")?;
    let extension = infer::get(&media).context("the provider sent something that is no image or video")?.extension();
    let named = |twin: usize| {
        PathBuf::from(format!(
            "{}{}.{extension}",
            stem.display(),
            if twin > 1 { format!("-{twin}") } else { String::new() }
        ))
    };
    let path = (1..).map(named).find(|path| !path.exists()).context("every name is taken")?;
    Ok(durable::write(&path, &media, Access::Everyone).map(|()| path)?)
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            Self::Serve(serve) => return serve.run(output),
            Self::Holdout(holdout) => return holdout.run(output),
            Self::Make(Make { prompt, providers, resolution, out }) => {
                let asked = [Lane::Image, Lane::Video]
                    .into_iter()
                    .find_map(|lane| Some((lane, Tier::named(&resolution, lane)?)));
                let ((lane, tier), providers) =
                    (asked.context("--resolution is 1K, 2K, 4K, 480p, 720p or 1080p")?, Providers::read(&providers)?);
                let provider =
                    providers.of_lane(lane).next().with_context(|| format!("no provider has `lane = \"{lane}\"`"))?;
                fs::create_dir_all(durable::parent(&out))?;
                let is_media = out.extension().is_some_and(|extension| {
                    ["png", "jpg", "jpeg", "webp", "mp4"].iter().any(|known| extension.eq_ignore_ascii_case(known))
                });
                let file = generate(
                    &providers,
                    provider,
                    &Wish { prompt, lane, tier },
                    &if is_media { out.with_extension("") } else { out },
                )?;
                output.record(&json!({"file": file, "model": provider.model}))?;
                output.say(format_args!("{} has made {}", provider.model, file.display()))?;
            }
            Self::Certificate(NewCertificate { dir, organisation }) => {
                ensure!(!dir.exists(), "{} exists; name a new folder", dir.display());
                let mut seed = Digest::default();
                OsRng.fill_bytes(&mut seed.0);
                Certificate::make(&seed, &organisation, true)?.write(&dir)?;
                output.record(&json!({"anchor": dir.join("root.pem"), "signer": organisation}))?;
                output.say(format_args!(
                    "Give the validator {} as an anchor, and {organisation:?} as a signer",
                    dir.join("root.pem").display()
                ))?;
            }
        }
        Ok(Verdict::Done)
    }
}
