//! Who holds which uid.

use regnal_chain::items::{commitments, subtensor};
use regnal_events::Hotkey;
use subxt::ext::{frame_decode::runtime_apis::RuntimeApiTypeInfo, scale_encode::EncodeAsType, scale_value::Value};

use crate::{
    Ledger, NETUID,
    ledger::{Block, account},
};

#[derive(Clone, PartialEq)]
pub(crate) struct Neuron {
    pub hotkey: Hotkey,
    pub stake: u64,
    pub has_permit: bool,
}

impl Ledger {
    pub fn uid(&self, hotkey: Hotkey) -> Option<u16> {
        self.neurons.iter().position(|neuron| neuron.hotkey == hotkey).map(|uid| uid as u16)
    }

    pub fn register(&mut self, hotkey: Hotkey) -> u16 {
        self.neurons.push(Neuron { hotkey, stake: 0, has_permit: false });
        self.set_subnet("SubnetworkN", self.neurons.len() as u64);
        self.seat(self.neurons.len() as u16 - 1, hotkey)
    }

    /// The newcomer takes the uid, and the commitments of the evicted go with no event.
    pub fn evict(&mut self, evicted: Hotkey, newcomer: Hotkey) -> u16 {
        let uid = self.uid(evicted).expect("it is registered");
        self.put(&subtensor("Uids").at(NETUID).of(evicted), None);
        self.put(&commitments("CommitmentOf").at(NETUID).of(evicted), None);
        self.neurons[usize::from(uid)] = Neuron { hotkey: newcomer, stake: 0, has_permit: false };
        self.seat(uid, newcomer)
    }

    fn seat(&mut self, uid: u16, hotkey: Hotkey) -> u16 {
        self.name(uid, hotkey);
        self.touch(uid);
        self.emit("SubtensorModule", "NeuronRegistered", vec![NETUID.into(), uid.into(), account(hotkey)]);
        uid
    }

    fn name(&mut self, uid: u16, hotkey: Hotkey) {
        self.neurons[usize::from(uid)].hotkey = hotkey;
        self.set(&subtensor("Keys").at(NETUID).at(uid), hotkey.0);
        self.set(&subtensor("Uids").at(NETUID).of(hotkey), uid);
    }

    /// Puts a registered hotkey's coldkey on record, and dates its registration from this block.
    pub fn own(&mut self, hotkey: Hotkey, coldkey: Hotkey) {
        let uid = self.uid(hotkey).expect("it is registered");
        self.set(&subtensor("Owner").of(hotkey), coldkey.0);
        self.set(&subtensor("BlockAtRegistration").at(NETUID).at(uid), self.number());
    }

    /// As if the hotkey had announced a server on loopback.
    pub fn serve(&mut self, hotkey: Hotkey, port: u16) {
        let fields = vec![("ip", 0x7f00_0001_u128.into()), ("port", port.into()), ("ip_type", 4_u8.into())];
        self.set_fields(&subtensor("Axons").at(NETUID).of(hotkey), fields);
    }

    pub fn swap(&mut self, old: Hotkey, new: Hotkey) {
        self.put(&subtensor("Uids").at(NETUID).of(old), None);
        self.name(self.uid(old).expect("it is registered"), new);
        let fields = vec![account(Hotkey([1; 32])), account(old), account(new), NETUID.into()];
        self.emit("SubtensorModule", "HotkeySwappedOnSubnet", fields);
    }

    /// Removes a neuron as a shrinking subnet does: the last takes its uid, and no event says so.
    pub fn trim(&mut self, hotkey: Hotkey) {
        let uid = self.uid(hotkey).expect("it is registered");
        self.neurons.swap_remove(uid.into());
        self.put(&subtensor("Uids").at(NETUID).of(hotkey), None);
        self.set_subnet("SubnetworkN", self.neurons.len() as u64);
        if let Some(moved) = self.neurons.get(usize::from(uid)) {
            self.name(uid, moved.hotkey);
        }
    }

    pub fn stake(&mut self, hotkey: Hotkey, stake: u64, has_permit: bool) {
        let uid = self.uid(hotkey).expect("it is registered");
        self.neurons[usize::from(uid)] = Neuron { hotkey, stake, has_permit };
    }

    pub(crate) fn last_updates(&self) -> Vec<u64> {
        self.get(&subtensor("LastUpdate").at(NETUID)).unwrap_or_default()
    }

    pub(crate) fn touch(&mut self, uid: u16) {
        let mut updates = self.last_updates();
        updates.resize(self.neurons.len(), 0);
        updates[usize::from(uid)] = self.number();
        self.set(&subtensor("LastUpdate").at(NETUID), updates);
    }

    pub(crate) fn metagraph(&self, Block { code, neurons, .. }: &Block) -> Vec<u8> {
        let metadata = code.runtime.metadata();
        let optional = metadata.runtime_api_info("SubnetInfoRuntimeApi", "get_metagraph").expect("it exists").output_id;
        let ty = metadata.types().resolve(optional).and_then(|ty| ty.type_params[0].ty).expect("it is an option").id;
        let column = |of: fn(&Neuron) -> Value| Value::unnamed_composite(neurons.iter().map(of));
        let owner = self.get::<[u8; 32]>(&subtensor("SubnetOwnerHotkey").at(NETUID)).unwrap_or_default();
        let fields = vec![
            ("owner_hotkey", Value::from_bytes(owner)),
            ("hotkeys", column(|neuron| account(neuron.hotkey))),
            ("validator_permit", column(|neuron| neuron.has_permit.into())),
            ("total_stake", column(|neuron| neuron.stake.into())),
            ("incentives", column(|_| 0_u16.into())),
        ];
        [vec![1], code.blank(ty, fields).encode_as_type(ty, metadata.types()).expect("the fields fit")].concat()
    }
}
