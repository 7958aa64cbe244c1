//! The commands that only Witness has, and its side of those that every rulebook has.

pub mod annals;
mod clips;
#[cfg(feature = "node")]
pub mod eval;
#[cfg(feature = "node")]
pub mod pack;
mod panels;
#[cfg(feature = "node")]
pub mod rerun;
#[cfg(feature = "node")]
mod serve;
#[cfg(feature = "node")]
pub mod videos;
#[cfg(feature = "node")]
mod watch;

use anyhow::Result;

use crate::output::{Output, Verdict};

#[derive(clap::Subcommand)]
pub enum Command {
    #[cfg(feature = "node")]
    Watch(watch::Watch),
    #[cfg(feature = "node")]
    Serve(serve::Serve),
    #[cfg(feature = "node")]
    Videos(videos::Videos),
    Clips(clips::Clips),
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            #[cfg(feature = "node")]
            Self::Watch(watch) => watch.run(output),
            #[cfg(feature = "node")]
            Self::Serve(serve) => serve.run(output),
            #[cfg(feature = "node")]
            Self::Videos(videos) => videos.run(output),
            Self::Clips(clips) => clips.run(output),
        }
    }
}
