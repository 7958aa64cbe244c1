//! Fetching packages, and keeping them within a budget.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use regnal_actors::packages::{Budget, Hosts, Shelf, Wanted};
use regnal_config::{Models, Store};
use regnal_events::{Digest, Need};
use regnal_storage::DataDir;
use regnal_web::is_public;

use crate::{
    common::{Desk, files},
    web::{Server, file, response},
};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const ROOMY: Budget = Budget { bytes: 1 << 30, reserve: 0, past_kings: 1 };

fn content(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; 300_000];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn stored_at(server: &Server) -> Models {
    Models { store: Some(Store::Web(format!("{}/base", server.url()).parse().unwrap())), ..Models::default() }
}

/// The inner error is the miner's fault, and the outer ours.
fn fetch(desk: &Desk, models: &Models, key: &str) -> Result<Result<Digest, String>> {
    keep(&Shelf::new(DataDir::new(desk.path("")), ROOMY), models, key, &|_| Need::Now)
}

fn keep(shelf: &Shelf, models: &Models, key: &str, needs: &dyn Fn(&Digest) -> Need) -> Result<Result<Digest, String>> {
    let wanted = Wanted {
        name: Digest::of(key),
        key,
        limit_mib: 1,
        is_expected: &|hash| *hash == Digest::of(content(0)),
        is_owed: &|| true,
    };
    Ok(shelf.download(&Hosts::new(models)?, &wanted, needs)?.map_err(|refused| refused.reason).map(|download| {
        let file_hash = download.file_hash;
        download.keep().unwrap();
        file_hash
    }))
}

#[test]
fn a_download_goes_on_from_where_it_broke_even_in_another_attempt() {
    static IS_DOWN: AtomicBool = AtomicBool::new(true);
    let server = Server::start(|request| match request.offset() {
        200_000 if IS_DOWN.swap(false, Relaxed) => response(503, "", b""),
        _ => file(request, &content(0), 100_000),
    });
    let desk = Desk::new();
    assert!(fetch(&desk, &stored_at(&server), "m.zip").is_err());
    assert_eq!(fetch(&desk, &stored_at(&server), "m.zip").unwrap(), Ok(Digest::of(content(0))));
    assert_eq!(
        server.requests().iter().map(|request| request.offset()).collect::<Vec<_>>(),
        [0, 100_000, 200_000, 200_000]
    );
    assert_eq!(files(&desk.path("")), [desk.path("packages").join(Digest::of(content(0)).to_string())]);
}

#[test]
fn a_damaged_part_or_a_host_without_ranges_costs_the_miner_nothing() {
    let whole = Server::start(|_| response(200, "", &content(0)));
    for server in [Server::start(|request| file(request, &content(0), usize::MAX)), whole] {
        let desk = Desk::new();
        desk.write(format!("downloads/{}", Digest::of("m.zip")), [9; 1000]);
        assert_eq!(fetch(&desk, &stored_at(&server), "m.zip").unwrap(), Ok(Digest::of(content(0))));
    }
}

#[test]
fn a_package_past_the_limit_is_refused_whether_or_not_its_host_admits_the_size() {
    for headers in ["Content-Length: 99999999999\r\n", ""] {
        let (desk, server) = (Desk::new(), Server::start(move |_| response(200, headers, &vec![0; 2 << 20])));
        assert!(fetch(&desk, &stored_at(&server), "m.zip").unwrap().unwrap_err().contains("larger than the limit"));
        assert_eq!(files(&desk.path("")).len(), 0);
    }
}

#[test]
fn only_a_working_host_can_blame_the_miner() {
    let server = Server::start(|request| {
        let status = request.path.split('/').find_map(|part| part.parse().ok().filter(|status| *status > 99)).unwrap();
        let reason = if request.path.contains("firewall") { "" } else { "X-Error-Message: no\r\n" };
        response(status, reason, if request.path.contains("gone") { b"<Code>NoSuchBucket</Code>" } else { b"" })
    });
    let models = Models { hub: server.url().parse().unwrap(), local_network: true, ..stored_at(&server) };
    let (hub, own) = (format!("hf:a/b@{COMMIT}/"), format!("{}/", server.url()));
    for (status, miners) in [("404", [true; 3]), ("403", [false, true, true]), ("429", [false; 3]), ("500", [false; 3])]
    {
        let blamed = ["", &hub, &own]
            .map(|place| fetch(&Desk::new(), &models, &format!("{place}{status}")).map(Result::unwrap_err).is_ok());
        assert_eq!(blamed, miners, "{status}");
    }
    assert!(fetch(&Desk::new(), &models, "404/gone").is_err());
    assert!(fetch(&Desk::new(), &models, &format!("{hub}403/firewall")).is_err());
    assert!(fetch(&Desk::new(), &Models { store: Some(Store::Folder("absent".into())), ..models }, "m.zip").is_err());
}

#[test]
fn a_key_stays_inside_the_store() {
    let (desk, server) = (Desk::new(), Server::start(|_| response(404, "", b"")));
    desk.write("store/m.zip", content(0));
    desk.write("outside.zip", content(0));
    let folder = Models { store: Some(Store::Folder(desk.path("store"))), ..Models::default() };
    assert!(fetch(&desk, &folder, "m.zip").unwrap().is_ok());
    let outside = desk.path("outside.zip").display().to_string();
    for key in ["../outside.zip", &outside, &format!("file://{outside}"), "", "a//b", "a\\..\\b", "nul\0"] {
        for models in [&folder, &stored_at(&server)] {
            assert!(fetch(&desk, models, key).unwrap().is_err(), "{key:?}");
        }
    }
    for key in ["m.zip/x", &"x".repeat(500)] {
        assert!(fetch(&desk, &folder, key).unwrap().is_err(), "{key:?}");
    }
    assert!(fetch(&desk, &stored_at(&server), "%2e%2e/a b?c#d").unwrap().is_err());
    assert_eq!(
        server.requests().iter().map(|request| &request.path).collect::<Vec<_>>(),
        ["/base/%252e%252e/a%20b%3Fc%23d"]
    );
}

#[test]
fn a_miners_address_never_reaches_this_machine_by_number_by_name_or_by_redirect() {
    let inside = Server::start(|request| file(request, &content(0), usize::MAX));
    let port = inside.port;
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let refusal =
            fetch(&Desk::new(), &Models::default(), &format!("https://{host}:{port}/m.zip")).unwrap().unwrap_err();
        assert!(refusal.contains("not on the public internet"), "{host}: {refusal}");
    }
    assert!(fetch(&Desk::new(), &Models::default(), &format!("{}/m.zip", inside.url())).unwrap().is_err());
    for scheme in ["http", "https"] {
        let hub =
            Server::start(move |_| response(302, &format!("Location: {scheme}://localhost:{port}/m.zip\r\n"), b""));
        let models = Models { hub: hub.url().parse().unwrap(), ..Models::default() };
        assert!(!fetch(&Desk::new(), &models, &format!("hf:a/b@{COMMIT}/m.zip")).is_ok_and(|fetched| fetched.is_ok()));
        assert_eq!(hub.requests().len(), 1);
    }
    assert_eq!(inside.requests().len(), 0);
}

#[test]
fn reserved_addresses_are_not_public() {
    let reserved = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.31.0.1 192.168.1.1 198.19.0.1 224.0.0.1 \
                    255.255.255.255 :: ::1 ::ffff:8.8.8.8 64:ff9b::a00:1 fc00::1 fe80::1 ff02::1 2002:a00:1:: 2001::1";
    for (addresses, expected) in [(reserved, false), ("8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1111", true)] {
        addresses
            .split_whitespace()
            .for_each(|address| assert_eq!(is_public(address.parse().unwrap()), expected, "{address}"));
    }
}

#[test]
fn the_hub_needs_a_pinned_commit_and_its_token_goes_nowhere_else() {
    let (desk, cdn) = (Desk::new(), Server::start(|request| file(request, &content(0), usize::MAX)));
    let location = format!("Location: {}/blob\r\n", cdn.url());
    let hub = Server::start(move |_| response(302, &location, b""));
    desk.write("token", "hf_secret\n");
    let models = Models {
        hub: hub.url().parse().unwrap(),
        hub_token_file: Some(desk.path("token")),
        local_network: true,
        ..Models::default()
    };
    for key in
        ["hf:a/b@main/m.zip", "hf:a/b/m.zip", &format!("hf:a/b@{COMMIT}/../../x"), &format!("hf:api/whoami@{COMMIT}/x")]
    {
        assert!(fetch(&desk, &models, key).unwrap().is_err(), "{key}");
    }
    assert!(fetch(&desk, &models, &format!("hf:a/b@{COMMIT}/dir/m.zip")).unwrap().is_ok());
    let ([asked], [sent_on]) = (&hub.requests()[..], &cdn.requests()[..]) else { panic!("one request each") };
    assert_eq!(asked.path, format!("/a/b/resolve/{COMMIT}/dir/m.zip"));
    assert_eq!((asked.header("authorization"), sent_on.header("authorization")), (Some("bearer hf_secret"), None));
}

#[test]
fn the_budget_evicts_only_what_nothing_needs() {
    let (desk, hash) = (Desk::new(), |seed| Digest::of(content(seed)));
    (0..6).for_each(|seed| desk.write(format!("store/{seed}"), content(seed)));
    let models = Models { store: Some(Store::Folder(desk.path("store"))), ..Models::default() };
    let needs = |file_hash: &Digest| match (0..6).position(|seed| hash(seed) == *file_hash).unwrap() {
        1 => Need::PastKing(0),
        2 => Need::PastKing(1),
        3 => Need::None,
        _ => Need::Now,
    };
    let shelf = Shelf::new(DataDir::new(desk.path("")), Budget { bytes: 900_000, ..ROOMY });
    let kept =
        || (0..6).filter(|seed| desk.path("packages").join(hash(*seed).to_string()).exists()).collect::<Vec<_>>();
    (0..5).for_each(|seed| assert!(keep(&shelf, &models, &seed.to_string(), &needs).unwrap().is_ok()));
    assert_eq!(kept(), [0, 1, 4]);
    assert!(keep(&shelf, &models, "5", &needs).unwrap_err().to_string().contains("cache_gib"));
    assert_eq!(kept(), [0, 1, 4]);
}

#[test]
fn a_full_disk_is_our_fault_and_the_caches_give_way_first() {
    let desk = Desk::new();
    desk.write("store/m.zip", content(0));
    desk.write(format!("packages/{}", Digest::of("spare")), "spare");
    desk.write("cache/outputs/old", "outputs");
    let models = Models { store: Some(Store::Folder(desk.path("store"))), ..Models::default() };
    let shelf = Shelf::new(DataDir::new(desk.path("")), Budget { reserve: u64::MAX / 2, ..ROOMY });
    assert!(keep(&shelf, &models, "m.zip", &|_| Need::None).unwrap_err().to_string().contains("free some space"));
    assert_eq!((fs::read_dir(desk.path("packages")).unwrap().count(), desk.path("cache/outputs").exists()), (0, false));
}
