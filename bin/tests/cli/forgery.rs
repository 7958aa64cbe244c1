//! A dishonest validator, who holds the real keys and signs whatever it likes.

use std::{fs, path::Path};

use regnal_actors::{Secret, chain::Embedded};
use regnal_chain::wallet::Signer;
use regnal_events::{Event, Observation, Rulebook, State, codec, gas::Gas};
use regnal_storage::{
    Batch, Files, Frontier, History, Notary,
    export::{Folder, Writer},
    read,
    replay::decode,
};
use serde_json::Value;

use crate::common::{Desk, files};

#[derive(Clone)]
pub struct Forgery<'a, R: Rulebook = Gas> {
    desk: &'a Desk,
    pub events: Vec<Event<R>>,
}

pub fn events<R: Rulebook>(log: &Path) -> Vec<Event<R>> {
    let mut events = Vec::new();
    let keep = |index, bytes: &[u8]| decode(index, bytes).map(|event| events.push(event));
    read(&History::on_disk(log).unwrap().export, Frontier::default(), None, keep).unwrap();
    events
}

impl<'a, R: Rulebook> Forgery<'a, R> {
    /// Begins as a copy of the log in `data`.
    pub fn of(desk: &'a Desk) -> Self {
        Self { desk, events: events(&desk.path("data/export")) }
    }

    #[track_caller]
    pub fn position(&self, is_it: impl Fn(&Event<R>) -> bool) -> usize {
        self.events.iter().position(is_it).expect("the honest log has such an event")
    }

    /// Makes the decisions fit the observations, so that only the observations are false.
    pub fn decide_again(mut self) -> Self {
        let recorded = self.events.split_off(1);
        let mut state = State::from_genesis(self.events[0].clone()).unwrap();
        for event in recorded {
            if let Event::Observed(observation) = event {
                _ = state.decide(observation, |_, event| self.events.push(event.clone()));
            }
        }
        self
    }

    pub fn state(&self) -> State<R> {
        let mut state = State::from_genesis(self.events[0].clone()).unwrap();
        self.events.iter().for_each(|event| state.apply(event));
        state
    }

    pub fn then(mut self, observation: Observation<R>) -> Self {
        self.events.push(Event::Observed(observation));
        self
    }

    /// Evidence put here is in every forgery's export.
    pub fn evidence(&self) -> Files {
        Folder::Evidence.of(&self.desk.path("data/export"))
    }

    fn notary(&self) -> Notary {
        let (secret, name, netuid) = match fs::read(self.desk.path("data/secret")) {
            Ok(secret) => (secret, "validator", Some(34)),
            Err(_) => (fs::read(self.desk.path("data/simulation/secret")).unwrap(), Embedded::VALIDATOR, None),
        };
        let (secret, signer) = (Secret(codec::unseal(&secret).unwrap()), Signer::development(name));
        secret.notary(R::NAME).vouched(signer.hotkey(), netuid, |text| signer.sign(text))
    }

    pub fn publish(&self, name: &str) {
        let (out, honest, notary) = (self.desk.path(name), self.desk.path("data/export"), self.notary());
        let (mut batch, mut frontier) = (Batch::default(), Frontier::default());
        self.events.iter().for_each(|event| batch.push(event));
        batch.iter().for_each(|event| frontier.push(event));
        _ = fs::remove_dir_all(&out);
        Writer::open(&out, notary.identity()).unwrap().append(&batch, &notary.attest(frontier.checkpoint())).unwrap();
        for folder in [Folder::Evidence, Folder::Samples, Folder::Packages, Folder::Sealed]
            .into_iter()
            .filter(|folder| folder.of(&honest).exists())
        {
            fs::create_dir(folder.of(&out).dir()).unwrap();
            for file in files(folder.of(&honest).dir()) {
                fs::hard_link(&file, folder.of(&out).dir().join(file.file_name().unwrap())).unwrap();
            }
        }
    }

    /// By an auditor who has seen nothing else.
    #[track_caller]
    pub fn audit(&self, options: &str, status: i32) -> Value {
        self.publish("forged");
        self.desk.run(&format!("audit forged --forget --json {options}")).exits(status).lines().remove(0)
    }

    #[track_caller]
    pub fn is_caught(&self, options: &str, event: usize, phrases: &[&str]) {
        let first = &self.audit(options, 1)["findings"][0];
        let has_phrases = phrases.iter().all(|phrase| first["problem"].as_str().unwrap().contains(phrase));
        assert!(first["event"] == event && has_phrases, "{first} is not about event {event} and {phrases:?}");
    }
}
