//! The validators' stakes and the miners' axons, for rules that watch their peers.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    rc::Rc,
};

use anyhow::Result;
use regnal_events::{
    Digest, Hotkey,
    chain::Change,
    sending::{Route, Transaction},
};
use subxt::{
    dynamic,
    ext::{scale_decode::DecodeAsType, scale_value::Composite},
};

use crate::{Runtime, Subtensor, node::Node, wallet::Signer};

/// As the SDK announces an HTTP server.
const PROTOCOL: u8 = 4;

#[derive(DecodeAsType)]
#[decode_as_type(crate_path = "subxt::ext::scale_decode")]
struct Axon {
    ip: u128,
    port: u16,
    ip_type: u8,
}

impl Subtensor {
    pub(crate) async fn stakes(&self, node: &Node, at: Digest) -> Result<Change> {
        // A runtime call runs the code of the block's final state, even in an upgrade block.
        let neurons = self.metagraph(node, &*node.runtime(at).await?, at).await?.neurons();
        Ok(Change::Staked(
            neurons.iter().filter(|neuron| neuron.has_permit).map(|neuron| (neuron.hotkey, neuron.stake)).collect(),
        ))
    }

    pub(crate) async fn axons(
        &self,
        node: &Node,
        runtime: &Rc<Runtime>,
        hotkeys: &[Hotkey],
        at: Digest,
    ) -> Result<Vec<Change>> {
        let items = Vec::from_iter(hotkeys.iter().map(|hotkey| self.of_subnet("Axons").of(*hotkey)));
        let (values, mut changes) = (node.read(runtime, &items, at).await?, Vec::new());
        for (&hotkey, item) in hotkeys.iter().zip(&items) {
            changes.extend(values.optional(item)?.map(|Axon { ip, port, ip_type }| {
                let ip = if ip_type == 6 { IpAddr::from(Ipv6Addr::from(ip)) } else { Ipv4Addr::from(ip as u32).into() };
                Change::Served { hotkey, address: SocketAddr::new(ip, port) }
            }));
        }
        Ok(changes)
    }

    /// The addresses that these hotkeys have announced, as of the best block.
    pub async fn served(&self, hotkeys: &[Hotkey]) -> Result<BTreeMap<Hotkey, SocketAddr>> {
        let read = async |node: &Node| {
            let best = node.best().await?.hash;
            self.axons(node, &node.runtime(best).await?, hotkeys, best).await
        };
        let address =
            |change| if let Change::Served { hotkey, address } = change { Some((hotkey, address)) } else { None };
        Ok(self.0.endpoints.with(read).await?.into_iter().filter_map(address).collect())
    }

    /// `None` if the chain has that address for the hotkey already.
    pub async fn sign_axon(&self, signer: &Signer, address: SocketAddr) -> Result<Option<Transaction>> {
        let (ip, ip_type) = match address.ip() {
            IpAddr::V4(ip) => (u32::from(ip).into(), 4_u8),
            IpAddr::V6(ip) => (u128::from(ip), 6),
        };
        let numbers = [
            ("netuid", self.netuid().into()),
            ("version", 0),
            ("ip", ip),
            ("port", address.port().into()),
            ("ip_type", ip_type.into()),
        ];
        let numbers =
            numbers.into_iter().chain([("protocol", PROTOCOL.into()), ("placeholder1", 0), ("placeholder2", 0)]);
        let call = dynamic::tx(
            "SubtensorModule",
            "serve_axon",
            Composite::named(numbers.map(|(name, number)| (name, u128::into(number)))),
        );
        let sign = async |node: &Node| {
            let (signing, hotkey) = (self.begin_signing(node).await?, signer.hotkey());
            let is_known = self.axons(node, &signing.runtime, &[hotkey], signing.best.hash).await?
                == [Change::Served { hotkey, address }];
            (!is_known).then(|| signing.sign(signer, &call, Route::Direct)).transpose()
        };
        self.0.endpoints.with(sign).await
    }
}
