mod audit;
mod crown;
mod entry;
mod faults;
mod format;
mod histories;
#[path = "../../../vectors/read.rs"]
mod read;
mod subnet;
mod vectors;
