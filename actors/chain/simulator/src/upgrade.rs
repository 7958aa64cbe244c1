//! A runtime upgrade.

use scale_info::TypeDef;
use subxt::ext::{
    codec::{Decode, Encode},
    frame_metadata::{RuntimeMetadata, RuntimeMetadataPrefixed},
};

use crate::{Ledger, ledger::Code};

impl Ledger {
    /// The block being built installs a runtime in which every event has another index.
    pub fn upgrade(&mut self) {
        let mut metadata = RuntimeMetadataPrefixed::decode(&mut &*self.code.metadata).expect("the metadata is sound");
        let RuntimeMetadata::V15(inner) = &mut metadata.1 else { panic!("the metadata is not V15") };
        for event in inner.pallets.iter().filter_map(|pallet| pallet.event.as_ref()) {
            if let TypeDef::Variant(events) = &mut inner.types.types[event.ty.id as usize].ty.type_def {
                events.variants.iter_mut().for_each(|variant| variant.index = variant.index.wrapping_add(1));
            }
        }
        self.emit("System", "CodeUpdated", Vec::new());
        self.next_code = Some(Code::new(metadata.encode(), self.code.runtime.spec_version() + 1));
    }
}
