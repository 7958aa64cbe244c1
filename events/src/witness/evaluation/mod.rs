//! From a window's clips and a model's answers to its marks.

pub mod claims;
pub mod clips;
pub mod hearing;
pub mod labels;
pub mod quality;
pub mod reward;
pub mod spans;
