//! Workers: one actor for each device, minding a child process that runs the models.
//!
//! Decoders and kernels work on other people's bytes, and a GPU can be left unusable by one bad
//! run. So they live in a confined child, which is replaced after any trouble.

mod aligning;
mod child;
mod classifying;
mod confinement;
mod deciding;
mod device;
mod language;
mod layers;
mod probe;
mod protocol;
mod serve;
mod station;
mod transcoding;
mod watching;

pub use self::{
    child::Sandbox,
    classifying::Classifier,
    confinement::{Bounds, Confinement},
    deciding::Oracle,
    device::{Device, Runner},
    layers::Listed,
    protocol::{Answer, Detection, Order, Outputs},
    serve::serve,
    station::{Done, Pass, REST_AFTER, Station, Worker},
    transcoding::Transcoders,
    watching::{Screening, Viewing},
};
pub(crate) use self::{
    protocol::{receive, receive_bytes, send_bytes},
    serve::read_manifest,
};
