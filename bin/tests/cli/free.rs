//! The node as a live chain drives it: blocks come whether or not its work is done.

use std::{fs::File, sync::Arc};

use regnal_actors::{
    Competition, Directive, Node, Origin, Pacing, Secret, Settings, Sharing, Surroundings, Timings,
    chain::{Embedded, dev_hotkey},
    packages::{Budget, FolderHost, Shelf},
    worker::{Bounds, Sandbox},
};
use regnal_engine::{DeviceId, package::pack};
use regnal_events::{Block, Observation, Order, Rulebook, gas::Gas};
use regnal_storage::{DataDir, Log};

use crate::common::Desk;

#[test]
fn two_workers_racing_the_chain_and_a_new_version_reach_the_right_king() {
    let (desk, secret) = (Desk::furnished(), Secret([7; 32]));
    let data = DataDir::new(desk.path("data"));
    let (log, _) = Log::open::<Gas>(&data).unwrap();
    let rules = "gas".parse::<regnal_config::Preset>().unwrap().rules::<Gas>([]).unwrap();
    let suites = ["week-1.yaml", "week-2.yaml"].map(|name| {
        let directive = Directive::open(&desk.path(name));
        let order = Gas::direct(&data, &secret, &rules, &directive).unwrap();
        Gas::prepare(&data, &directive, &order).unwrap();
        Observation::ordered(Order::Rulebook(order), name)
    });
    let surroundings = Arc::new(Surroundings {
        shelf: Shelf::new(data.clone(), Budget { bytes: 1 << 30, reserve: 0, past_kings: 0 }),
        sources: regnal_actors::datasets::Sources::from_env(1.0).unwrap(),
        challenger: None,
        services: Default::default(),
        data,
        notary: secret.notary("gas"),
        signer: None,
        sharing: Sharing { sample_bytes: 0, packages: false },
        sandbox: Sandbox::new(env!("CARGO_BIN_EXE_regnal").into(), Bounds::usual()),
        secret,
        host: Box::new(FolderHost(desk.path(""))),
        names: Default::default(),
        timings: Timings::default(),
        notify: Arc::new(drop),
    });
    let settings = Settings {
        surroundings,
        pacing: Pacing::Free,
        workforce: regnal_actors::Workforce::Local(vec![DeviceId::Cpu; 2]),
        first_block: Some(Block(0)),
    };

    let state = actix::System::new().block_on(async {
        let chain = Embedded::open(desk.path("weights")).unwrap();
        chain.seal();
        let node = Node::<Gas, _>::start(log, Origin::New(rules), Vec::new(), chain.clone(), settings).await.unwrap();
        let mut versions = suites.into_iter();
        for (index, model) in ["resnet", "hasty-vit", "convnext-a", "convnext-b"].into_iter().enumerate() {
            let (hotkey, key) = (dev_hotkey(model), format!("{model}.zip"));
            let file_hash = pack(&desk.path("models").join(model), File::create(desk.path(&key)).unwrap()).unwrap();
            chain.register(hotkey, hotkey);
            chain.commit(hotkey, regnal_events::gas::Commitment::new(key, &file_hash, &hotkey).to_string().into());
            chain.seal();
            node.catch_up().await.unwrap();
            if index % 3 == 0 {
                node.observe(versions.next().unwrap()).await.unwrap();
            }
        }
        while !node.settle().await.unwrap() {
            assert!(chain.building().0 < 1000, "the node never became idle");
            chain.seal();
            node.catch_up().await.unwrap();
        }
        node.stop().await.unwrap()
    });
    assert_eq!(state.rulebook().reigns().into_iter().map(|reign| reign.model).collect::<Vec<_>>(), ["resnet"]);
    desk.run("audit data").exits(0);
}
