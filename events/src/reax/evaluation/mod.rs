//! From items and answers to scores. None of this knows of the chain, so miners run it at home.

pub mod item;
pub mod likeness;
pub mod marks;
pub mod measurement;
pub mod pool;
pub mod prompt;
pub mod score;
pub mod sketch;
