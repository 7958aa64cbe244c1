//! What the operator is told.

use std::time::Instant;

use regnal_events::{Alarm, workers::WorkerKey};

use super::Dispatcher;
use crate::remote::{
    campaign::Progress,
    report::{Condition, Report, Standing},
};

impl Dispatcher {
    pub fn report(&self, is_connected: bool, now: Instant) -> Report {
        let standing = |(name, key): (&String, &WorkerKey)| {
            let member = self.members.get(key);
            let state = match member.filter(|member| self.is_heard(member, now)) {
                _ if !self.is_trusted(key) => Condition::SetAside,
                None => Condition::Absent,
                Some(member) if member.beat.engine_revision != regnal_engine::REVISION => Condition::OtherRelease,
                Some(member) if member.beat.tasks.is_empty() => Condition::Idle,
                Some(_) => Condition::Busy,
            };
            let (samples, busy_ms) = member.map_or((0, 0), |member| (member.beat.samples, member.beat.busy_ms));
            Standing {
                name: name.clone(),
                state,
                device: member.map(|it| it.beat.hardware.name.clone()),
                samples,
                busy_seconds: busy_ms as f64 / 1e3,
            }
        };
        let (workers, mut alarms) = (Vec::from_iter(self.config.keys.iter().map(standing)), Vec::new());
        let mut raise = |key: String, text: String| alarms.push(Alarm::new(format!("workers/{key}"), text));
        let has_waited = now.duration_since(self.started).as_secs_f64() > self.config.silence_seconds;
        if !is_connected {
            raise("broker".into(), "the broker cannot be reached, so nothing runs".into());
        }
        for Standing { name, state, .. } in
            workers.iter().filter(|it| it.state != Condition::Absent || (is_connected && has_waited))
        {
            state
                .remedy()
                .into_iter()
                .for_each(|remedy| raise(name.clone(), format!("the worker {name} is {state}; {remedy}")));
        }
        self.strangers.keys().for_each(|key| {
            raise(
                key.to_string(),
                format!("a worker with the key {key} is not listed; if it is yours, add it under [workers.keys]"),
            )
        });
        let mut waiting = 0;
        for (pending, campaign) in &self.passes {
            let crew = self.crew(&pending.plan, now);
            let open = Vec::from_iter(
                campaign
                    .iter()
                    .flat_map(|campaign| &campaign.parts)
                    .filter(|part| matches!(part.progress, Progress::Open)),
            );
            waiting += open.len().max(campaign.is_none().into());
            if crew.is_empty() && has_waited {
                raise("none".into(), "a run waits, since no live worker has its window's kind of device; start one, or take those that had it off the list".into());
            }
            for pair in open
                .iter()
                .filter(|part| crew.iter().all(|worker| part.barred.contains(worker)))
                .filter_map(|part| part.dispute())
            {
                let [a, b] = [pair[0].min(pair[1]), pair[0].max(pair[1])]
                    .map(|worker| self.name(&worker).cloned().unwrap_or_default());
                raise(
                    "dispute".into(),
                    format!(
                        "the workers {a} and {b} disagree, and their run waits; add a third, or run `regnal order worker NAME --set-aside`"
                    ),
                );
            }
        }
        alarms.dedup();
        Report { workers, waiting, refused: self.refused, alarms }
    }
}
