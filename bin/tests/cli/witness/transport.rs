//! The evaluator's client against the miner's server, on loopback.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use regnal_actors::{
    chain::dev_hotkey,
    witness::transport::{Client, Identity, Server, Trouble, Voters},
};
use regnal_chain::wallet::Signer;
use regnal_events::{
    Digest,
    witness::{Architecture, Manifest, Submission, manifest::File},
};
use tokio::{net::TcpListener, sync::watch};

use crate::common::Desk;

#[test]
fn weights_go_whole_to_a_validator_that_trusts_the_certificate_and_to_nobody_else() {
    let (desk, mut rng) = (Desk::new(), fastrand::Rng::with_seed(0));
    let mut weights = vec![0; (9 << 20) + 5];
    rng.fill(&mut weights[..5 << 20]);
    let files = [("config.json", b"{}".as_slice()), ("m.safetensors", &weights)].map(|(name, bytes)| {
        desk.write(name, bytes);
        File { name: name.into(), size: bytes.len() as u64, sha256: Digest::of(bytes) }
    });
    let manifest =
        Manifest { schema_version: Manifest::SCHEMA.into(), arch: Architecture::Qwen25Omni, files: files.into() };
    let (identity, miner) = (Identity::create(&desk.path("identity.pem")).unwrap(), dev_hotkey("miner"));
    let submission = Submission { manifest: manifest.id(), certificate: identity.hash() };
    let (validator, stranger) = (Signer::development("validator"), Signer::development("stranger"));
    let seen = |age| Voters(Some((SystemTime::now() - Duration::from_secs(age), [validator.hotkey()].into())));
    let (view, voters) = watch::channel(seen(0));

    actix::System::new().block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address: SocketAddr = listener.local_addr().unwrap();
        actix::spawn(Server::new(desk.path(""), manifest.clone(), miner, voters).serve(listener, identity));
        let (client, size) = (Client::new(address, submission, miner, &validator), weights.len() as u64);
        assert_eq!(Manifest::parse(&client.manifest().await.unwrap()), Ok(manifest));
        for from in [0, (4 << 20) + 1] {
            let mut got = Vec::new();
            assert_eq!(
                client.file(1, from..size, |bytes| std::io::Write::write_all(&mut got, bytes)).await.unwrap(),
                Ok(())
            );
            assert!(got == weights[from as usize..]);
        }
        let refusal = |status| Trouble::Refused(format!("its server answers {status}"));
        assert_eq!(client.file(1, size - 1..size + 1, |_| Err("no bytes should come")).await, Ok(Err(refusal(416))));

        let other = Submission { certificate: Digest::default(), ..submission };
        let wrong =
            [(submission, miner, &stranger), (submission, dev_hotkey("other"), &validator), (other, miner, &validator)];
        let [unstaked, misaddressed, unpinned] =
            wrong.map(|(submission, miner, signer)| Client::new(address, submission, miner, signer));
        let outcomes = tokio::join!(unstaked.manifest(), misaddressed.manifest(), unpinned.manifest());
        assert_eq!([outcomes.0, outcomes.1], [Err(refusal(403)), Err(refusal(403))]);
        assert!(matches!(outcomes.2, Err(Trouble::Refused(reason)) if reason.contains("certificate")));
        view.send_replace(seen(121));
        assert_eq!(client.manifest().await, Err(refusal(403)));
    });
}
