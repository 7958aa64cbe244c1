//! A validator on the simulated chain, with a hub on loopback.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use regnal_actors::chain::dev_hotkey;
use regnal_chain::Field;
use regnal_events::Digest;
use serde_json::json;

use super::{BASE, SMALL_DRAWS, declare, furnish_fully};
use crate::{
    common::files,
    subnet::Subnet,
    web::{Request, Server, file, response},
};

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Public,
    Granted,
    Closed,
}

/// A repository named `x/NAME` is the folder of that name, at [`revision`].
fn hub(root: PathBuf, access: Arc<Mutex<BTreeMap<&'static str, Access>>>) -> Server {
    Server::start(move |request: &Request| {
        let parts: Vec<_> = request.path.trim_start_matches("/api/models").split(['/', '?']).collect();
        let ([_, _, name, verb, commit, rest @ ..], has_token) =
            (&parts[..], request.header("authorization").is_some())
        else {
            panic!("{request:?}")
        };
        let (dir, access) = (root.join(name), access.lock().unwrap().get(name).copied().unwrap_or(Access::Public));
        let may_read = access == Access::Public || (access == Access::Granted && has_token);
        match *verb {
            _ if !BASE.ends_with(commit) => response(404, "X-Error-Code: RevisionNotFound\r\n", b""),
            "resolve" if may_read => file(request, &fs::read(dir.join(rest[0])).unwrap(), usize::MAX),
            "resolve" => response(403, "X-Error-Code: GatedRepo\r\n", b""),
            _ => {
                let sibling = |path: PathBuf| {
                    let bytes = fs::read(&path).unwrap();
                    let hash = if may_read { Digest::of(&bytes).to_string() } else { "*".repeat(64) };
                    json!({"rfilename": path.file_name().unwrap().to_str(), "size": bytes.len(), "lfs": {"sha256": hash}})
                };
                let gated = if access == Access::Public { json!(false) } else { json!("manual") };
                let siblings: Vec<_> = files(&dir).into_iter().map(sibling).collect();
                response(200, "", json!({"sha": commit, "gated": gated, "siblings": siblings}).to_string().as_bytes())
            }
        }
    })
}

fn revision(model: &str) -> String {
    BASE.replace("stock/base", &format!("x/{model}"))
}

fn waits_until_told(subnet: &Subnet, miner: &str, phrase: &str) {
    subnet.advance(phrase, |subnet| {
        subnet.desk.run(&format!("explain data {}", dev_hotkey(miner))).stdout.contains(phrase)
    });
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_gated_entry_is_crowned_and_paid_once_it_is_approved_and_revealed() {
    let mut subnet = Subnet::new();
    furnish_fully(&subnet.desk);
    let access = Arc::new(Mutex::new(BTreeMap::from([("north", Access::Closed)])));
    let hub = hub(subnet.desk.path(""), access.clone());
    let key = subnet.desk.run("reax key owner.key --json").lines()[0]["public_key"].clone();
    subnet.init_with("--rules reax --suite pool.toml --store store").exits(0);
    let quick = "entries.look_every = 2\nentries.open_per_coldkey = 1\nstages.confirm_after_seconds = 12\nslots.cutoff_seconds = 12\nslots.weekdays = []\ndraw.seconds_a_model = 0";
    subnet.edit("\n[set]\n", &format!("\n[set]\n{SMALL_DRAWS}{quick}\nawards.key = {key}\nawards.source = 'approvals.json'\nawards.read_every = 2\n"));
    subnet.edit("mode = \"shadow\"", "mode = \"live\"");
    subnet.edit(
        "# hub = \"https://huggingface.co\"\n# hub_token_file",
        &format!("hub = \"{}\"\nhub_token_file", hub.url()),
    );
    subnet.desk.write("hub-token.txt", "secret\n");
    ["bob", "charlie"].iter().for_each(|miner| subnet.ledger().own(dev_hotkey(miner), dev_hotkey("one owner")));
    subnet.ledger().seal(1);
    subnet.start();

    declare(&subnet.desk, "north", "bob");
    let network = subnet.endpoints[0].url();
    subnet
        .run_on_chain(&format!(
            "submit --rules reax north --key {} --netuid 34 --network {network} --hotkey keys/bob",
            revision("north")
        ))
        .exits(0);
    for (miner, model) in [("charlie", revision("south")), ("dave", revision("south").replace("aa", "bb"))] {
        subnet.ledger().commit(dev_hotkey(miner), &[Field::Plain(format!("reax-spec/1:generalist:{model}").into())]);
    }
    waits_until_told(&subnet, "charlie", "its coldkey already has 1 open");
    waits_until_told(&subnet, "dave", "no such revision");
    waits_until_told(&subnet, "bob", "waits for its owner to give");
    access.lock().unwrap().insert("north", Access::Granted);
    waits_until_told(&subnet, "bob", "it passes");
    // What is lost from the disk is fetched again.
    fs::remove_dir_all(subnet.desk.path("data/repos")).unwrap();
    waits_until_told(&subnet, "bob", "is confirmed, and no slot is set");

    let now = subnet.ledger().get(&regnal_chain::items::now()).map(jiff::Timestamp::from_millisecond).unwrap().unwrap();
    subnet
        .desk
        .run(&format!("order slot {} --reason once", (now + Duration::from_secs(180)).strftime("%FT%R")))
        .exits(0);
    subnet.advance("the crowning", |subnet| subnet.has_alarm("award", "without the owner's approval"));
    let bobs_share = |subnet: &Subnet| {
        let row = subnet.ledger().weights(dev_hotkey("validator"));
        let sum = |of: &[u16]| {
            row.iter().filter(|(uid, _)| of.contains(uid)).map(|(_, weight)| f64::from(*weight)).sum::<f64>()
        };
        (1000.0 * sum(&[2]) / sum(&[0, 2])).round()
    };
    subnet.advance("the keep-alive", |subnet| bobs_share(subnet) == 75.0);
    subnet
        .desk
        .run(&format!(
            "reax approve {} {} --key owner.key --file store/approvals.json",
            dev_hotkey("bob"),
            revision("north")
        ))
        .exits(0);
    subnet.advance("the approval", |subnet| !subnet.has_alarm("award", ""));
    access.lock().unwrap().insert("north", Access::Public);
    subnet.advance("the champion's pay", |subnet| bobs_share(subnet) == 225.0);
    subnet.desk.run("reax slots data").exits(0).says(&["x/north"]);
    subnet.stop();
    subnet.desk.run(&format!("audit data --archive {network}")).exits(0);
}
