//! Hotkeys, as Bittensor's wallets keep them on disk.
//!
//! Nothing here that holds a secret implements `Debug` or `Display`, and no error quotes a file.

mod keyfile;
mod signer;

pub use self::{
    keyfile::{Keyfile, Password},
    signer::Signer,
};
