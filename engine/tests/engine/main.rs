mod common;
mod families;
mod packages;
mod passes;
#[path = "../../../vectors/read.rs"]
mod read;
mod suites;
mod vectors;
