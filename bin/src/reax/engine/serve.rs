use std::{
    fs::{self, Permissions},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use regnal_actors::{
    block_on, read_token,
    reax::decisions::{Decider, Pinned, api},
};
use regnal_engine::DeviceChoice;
use regnal_events::reax::Reax;
use serde_json::json;
use tokio::net::{UnixListener, UnixStream};

use crate::{
    listening,
    output::{Output, Verdict},
    reax::sandbox,
    rulebooks::SetArgs,
};

/// Serve a language model on our own engine, by the engine API. As an image's command it needs no options
#[derive(clap::Args)]
#[command(
    after_help = "Example: regnal reax engine serve --model models/base --socket engine.sock --token-file token.txt --temperature 2"
)]
pub struct Serve {
    /// Its folder
    #[arg(long, default_value = "/model", value_name = "DIR")]
    model: PathBuf,
    /// The Unix socket to make
    #[arg(long, env = "RUNTIME_UDS", value_name = "FILE")]
    socket: PathBuf,
    /// Holds what a caller must send as X-S1M-Internal-Token
    #[arg(long, env = "S1M_INTERNAL_TOKEN_FILE", value_name = "FILE")]
    token_file: PathBuf,
    /// The model's id in the rules, which gives its temperature
    #[arg(long, env = "REAX_MODEL")]
    id: Option<String>,
    /// In place of that
    #[arg(long)]
    temperature: Option<f64>,
    /// auto, cpu or cuda:N
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    #[command(flatten)]
    set: SetArgs,
}

impl Serve {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (rules, token, cache) = (self.set.of::<Reax>()?, read_token(&self.token_file)?, tempfile::tempdir()?);
        let of_model = rules
            .engines
            .models
            .iter()
            .find(|model| Some(&model.id) == self.id.as_ref())
            .map(|model| model.temperature);
        let temperature = self
            .temperature
            .or(of_model)
            .filter(|it| *it > 0.0)
            .context("give a --temperature above 0, or the --id of one of the rules' models")?;
        let pinned = Pinned {
            model: self.model,
            temperature,
            running: rules.run,
            device: self.device.resolve()?[0],
            cache: cache.path().into(),
        };
        let (routes, shown) = (api::routes(Decider::start(pinned, &sandbox()?)?, &token), self.socket.display());
        block_on(async {
            if self.socket.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
                ensure!(UnixStream::connect(&self.socket).await.is_err(), "another server is listening on {shown}");
                fs::remove_file(&self.socket)?;
            }
            let listener = UnixListener::bind(&self.socket)
                .with_context(|| format!("cannot listen on {shown}; choose another --socket"))?;
            fs::set_permissions(&self.socket, Permissions::from_mode(0o666))?;
            output.record(&json!({"socket": self.socket, "temperature": temperature}))?;
            output.say(format_args!("Serving on {shown}, at a temperature of {temperature}, until Ctrl-C"))?;
            listening::serve(listener, routes).await.map(|()| Verdict::Done)
        })
    }
}
