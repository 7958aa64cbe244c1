//! The `regnal` command, run as a user runs it.

#![cfg(feature = "node")]

mod auditor;
mod backups;
mod chain_vectors;
mod cifake;
mod common;
mod dashboard;
mod datasets;
mod demo;
mod disasters;
mod dishonest;
mod downloads;
mod following;
mod forgery;
mod free;
mod generators;
mod help;
mod hostile;
mod miner;
mod node;
mod operator;
#[path = "../../../vectors/read.rs"]
mod read;
mod reax;
mod recordings;
mod remote;
mod researcher;
mod sdk;
mod serving;
mod statistics;
mod subnet;
mod validator;
mod web;
mod witness;
