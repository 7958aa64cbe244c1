//! The paid backend, against a stand-in for each of its endpoints.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use regnal_events::{
    Event,
    witness::{Fact, Witness},
};
use serde_json::{Value, json};

use super::{scenario, with_videos};
use crate::{
    common::Desk,
    forgery,
    web::{Request, Server, response},
};

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Sound,
    /// It labels and judges the control, and fails on any miner's answer.
    Down,
    Babbling,
    Gullible,
}

fn complete(body: &Value, mood: Mood) -> Option<Value> {
    let data: Value = serde_json::from_str(body["messages"][1]["content"][0]["text"].as_str().unwrap()).unwrap();
    let Some(cases) = data["cases"].as_array() else {
        let fact = |modality, evidence| json!({"start": 0, "end": 4, "subject": "thing", "description": "goes on", "modality": modality, "salience": "core", "evidence": [evidence], "certainty": "certain"});
        let kind =
            |kind: &str| data["evidence"].as_array().unwrap().iter().position(|cue| cue["kind"] == kind).unwrap();
        let mut whole = fact("visual", kind("frame"));
        whole["end"] = 10.into();
        return Some(json!({"facts": [whole, fact("sound", kind("sound")), fact("speech", kind("speech"))]}));
    };
    let is_control = cases[0]["prediction"]["subject"] == "something";
    let decision = |case: &Value| {
        let cited = Vec::from_iter(
            case["facts"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|_| !is_control || mood == Mood::Gullible)
                .map(|fact| &fact["id"]),
        );
        json!({"prediction_id": case["prediction"]["id"], "parts": [{"text": "t", "status": "supported", "fact_ids": cited}], "reason": ""})
    };
    match mood {
        Mood::Down if !is_control => None,
        Mood::Babbling if !is_control => Some(json!({"verdict": "fine"})),
        _ => Some(json!({"decisions": Vec::from_iter(cases.iter().map(decision))})),
    }
}

struct Panel {
    desk: Desk,
    server: Server,
    mood: Arc<Mutex<Mood>>,
}

impl Panel {
    /// The server is the archive of videos too, and has lost one of them.
    fn new(mood: Mood, daily_cap: f64) -> Self {
        let (desk, mood) = (with_videos(), Arc::new(Mutex::new(mood)));
        let (videos, current) = (desk.path("videos"), mood.clone());
        let server = Server::start(move |request: &Request| {
            let reply = match request.path.as_str() {
                "/v1/audio/transcriptions" => Some(json!({"text": "hello", "segments": [{"start": 0.2, "end": 3.8, "text": " hello"}]})),
                "/tag" => Some(json!([{"label": "Hum", "score": 0.9}, {"label": "Rain", "score": 0.01}])),
                "/v1/chat/completions" => complete(&serde_json::from_str(&request.body).unwrap(), *current.lock().unwrap())
                    .map(|reply| json!({"choices": [{"message": {"content": reply.to_string()}}], "usage": {"prompt_tokens": 1000, "completion_tokens": 500}})),
                path if path.contains("0001") => return response(404, "", b""),
                path => return crate::web::file(request, &fs::read(videos.join(&path[1..])).unwrap(), 20_000),
            };
            reply.map_or(response(503, "Retry-After: 0\r\n", b"the key sesame is fine, and we are not"), |reply| {
                response(200, "", reply.to_string().as_bytes())
            })
        });
        let url = server.url();
        desk.write("videos/key", "sesame\r\n");
        let services = format!(
            "[judge]\nurl = '{url}/v1/'\nkey_file = 'key'\n[speech]\nurl = '{url}/v1'\nmodel = 'w'\n[sound]\nurl = '{url}/tag'\n"
        );
        let spending = format!("[spending]\ndaily_cap = {daily_cap}\ninput_price = 1\noutput_price = 10\n");
        desk.write("videos/evaluator.toml", format!("catalogue = 'catalogue.json'\nvideos = '{url}'\nbackend = 'openai'\nreplies = '../replies'\n{services}{spending}"));
        Self { desk, server, mood }
    }

    fn run_until(&self, block: u64) -> crate::common::Ran {
        scenario(&self.desk, &format!("until = {block}\n[set]\nschedule.attempts = 100\n"));
        self.desk.run("simulate s.toml --data data").exits(0)
    }

    fn completions(&self) -> Vec<Request> {
        self.server.requests().into_iter().filter(|request| request.path.ends_with("completions")).collect()
    }

    fn count(&self, is_it: fn(&Fact) -> bool) -> usize {
        forgery::events::<Witness>(&self.desk.path("data/export"))
            .iter()
            .filter_map(Event::fact)
            .filter(|fact| is_it(fact))
            .count()
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_judges_outage_defers_and_never_scores_zero_and_its_replies_serve_an_audit_and_a_replay() {
    let panel = Panel::new(Mood::Down, 100.0);
    let ran = panel.run_until(760).says(&["is deferred by the node's own fault", "503", "the key KEY is fine"]);
    assert!(!ran.stdout.contains("gives") && panel.count(|fact| matches!(fact, Fact::Graded { .. })) == 0);
    *panel.mood.lock().unwrap() = Mood::Sound;
    panel.run_until(1450).says(&["CROWNED: bob"]);
    assert_eq!(panel.count(|fact| matches!(fact, Fact::Ran { .. })), 6, "the first answers stand");
    assert_eq!(panel.count(|fact| matches!(fact, Fact::Graded { marks, .. } if marks.reward > 0.0)), 6);

    let requests = panel.completions();
    let bodies = Vec::from_iter(requests.iter().map(|request| serde_json::from_str::<Value>(&request.body).unwrap()));
    assert!(requests.iter().all(|request| request.header("authorization") == Some("bearer sesame")));
    assert_eq!(
        bodies.iter().filter(|body| body["messages"][1]["content"][2]["type"] == "image_url").count(),
        6,
        "two passes a clip"
    );
    assert!(
        bodies.iter().all(|body| body["model"] == "gpt-6-luna" && !body["messages"][0].to_string().contains("visual0"))
    );
    assert!(
        requests.iter().any(|request| request.body.contains("visual0"))
            && !requests.iter().any(|request| request.body.contains("Rain"))
    );

    let desk = &panel.desk;
    assert_eq!(desk.run("audit data/export --json").exits(0).lines()[0]["recomputed_share"], 1.0);
    desk.write(
        "videos/evaluator.toml",
        fs::read_to_string(desk.path("videos/evaluator.toml")).unwrap().replace("'openai'", "'recorded'"),
    );
    desk.run("simulate s.toml --data again").exits(0).says(&["CROWNED: bob"]);
    assert_eq!(panel.completions().len(), requests.len());
}

#[test]
#[ignore = "needs ffmpeg"]
fn replies_of_no_use_are_paid_for_three_times_and_the_cap_holds_across_restarts() {
    let babbling = Panel::new(Mood::Babbling, 100.0);
    babbling.run_until(740).says(&["were of no use"]);
    let paid = babbling.completions().len();
    babbling.run_until(780);
    assert_eq!(babbling.completions().len(), paid);

    // A request can cost 0.32 and its input, and does cost 0.006. So a sixth could pass the cap.
    let poor = Panel::new(Mood::Sound, 0.35);
    [730, 760].into_iter().for_each(|block| _ = poor.run_until(block).says(&["raise `spending.daily_cap`"]));
    assert!((1..=5).contains(&poor.completions().len()), "{}", poor.completions().len());
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_judge_that_credits_the_control_gets_nobody_evaluated() {
    let panel = Panel::new(Mood::Gullible, 100.0);
    panel.run_until(1000).says(&["cannot evaluate it just now"]);
    assert_eq!(panel.count(|fact| matches!(fact, Fact::Ran { .. })), 0);
}
