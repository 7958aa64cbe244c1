mod clip;
mod common;
mod copies;
mod families;
mod language;
mod media;
mod packages;
mod passes;
#[path = "../../../vectors/read.rs"]
mod read;
mod suites;
mod vectors;
mod video;
