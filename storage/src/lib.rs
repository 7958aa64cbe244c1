//! Where a history is kept: the log in sled, its Merkle tree, snapshots, files and exports.
//!
//! The order of writes is evidence, batch, head, export. A crash between any two leaves a store
//! that is level with or ahead of what anyone has been told.

mod batch;
mod checkpoint;
mod data_dir;
pub mod durable;
mod error;
pub mod export;
mod files;
mod head;
mod history;
mod identity;
mod log;
pub mod mend;
mod merkle;
mod mirror;
mod read;
pub mod replay;
mod store;

pub use batch::Batch;
pub use checkpoint::{Attested, Checkpoint};
pub use data_dir::DataDir;
pub use error::{At, Error, Result};
pub use files::{Files, hash_of};
pub use history::History;
pub use identity::{Identity, Notary, Voucher};
pub use log::{Log, Medium};
pub use merkle::Frontier;
pub use read::{Source, read, roots_at};
pub use store::Store;
