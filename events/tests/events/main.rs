mod audit;
mod crown;
mod entry;
mod faults;
mod format;
mod generators;
mod golden;
mod histories;
mod orders;
#[path = "../../../vectors/read.rs"]
mod read;
mod reax;
mod sending;
mod subnet;
mod swaps;
mod vectors;
mod witness;
