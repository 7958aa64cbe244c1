//! The `regnal` command, run as a user runs it.

#![cfg(feature = "node")]

mod cifake;
mod common;
mod demo;
mod free;
mod miner;
mod node;
