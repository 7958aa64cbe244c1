//! The progress bar on stderr, which only a terminal shows.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use regnal_engine::Progress;

#[derive(Clone)]
pub struct Bar(pub ProgressBar);

impl Bar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len} samples, {per_sec:0}, {eta} left")
            .expect("the template is valid");
        Self(ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, progress: Progress) {
        match progress {
            Progress::Began(samples) => {
                self.0.reset();
                self.0.set_length(samples as u64);
            }
            Progress::Ran { samples, .. } => self.0.inc(samples as u64),
        }
    }
}
