mod credentials;
mod loopback;
mod providers;

use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use regnal_actors::generators::epistula::{Claim, Flaw, Replays};
use regnal_events::Digest;

use crate::read::{get, vectors};

#[test]
fn epistula_vectors() {
    for case in vectors("gas/epistula.json").0 {
        let headers: std::collections::HashMap<String, String> = get(&case["headers"]);
        let (headers, replays) = (HeaderMap::try_from(&headers).unwrap(), Replays::default());
        let body = Digest::of(BASE64_STANDARD.decode(get::<String>(&case["body_base64"])).unwrap());
        let result = Claim::read(&headers, get(&case["receiver"]), |_| true, get(&case["now_ms"])).and_then(|claim| {
            assert_eq!(case["expected"]["message"], claim.message(&body));
            claim.verify(&body, &replays).map(|()| assert_eq!(claim.verify(&body, &replays), Err(Flaw::Replayed)))
        });
        let name = match result {
            Ok(()) => "ok",
            Err(Flaw::Stale) => "stale",
            Err(Flaw::Future) => "future",
            Err(Flaw::Forged | Flaw::NotOurs) => "bad_signature",
            Err(Flaw::Malformed) => "malformed",
            Err(flaw) => panic!("{flaw}"),
        };
        assert_eq!(case["expected"]["result"], name, "{}", case["name"]);
    }
}
