//! Which workers may run a window's work.

use std::time::{Duration, Instant};

use regnal_events::{DeviceKind, Hardware, workers::WorkerKey};

use super::{Dispatcher, Member};
use crate::remote::{plan::Plan, wire::Beat};

/// After a start, every worker has been heard from by then.
const GATHERING: Duration = Duration::from_millis(2500);
/// In silences. A check waits so long for the only workers that could make it.
const GRACE: f64 = 10.0;

/// Who may run a window's work.
#[derive(Clone, Debug)]
pub(super) struct Pin {
    worker: WorkerKey,
    hardware: Hardware,
}

fn is_alike(a: &Hardware, b: &Hardware) -> bool {
    (a.kind, &a.name) == (b.kind, &b.name)
}

impl Pin {
    fn admits(&self, plan: &Plan, worker: WorkerKey, hardware: &Hardware) -> bool {
        is_alike(hardware, &self.hardware) && (!plan.is_timed() || worker == self.worker)
    }
}

impl Dispatcher {
    /// A window keeps its kind of device, and a timed one its very worker, for as long as one is listed.
    pub(super) fn pin(&self, plan: &Plan) -> Option<Pin> {
        let logged =
            self.roster.last_on(&plan.window).map(|(worker, record)| Pin { worker, hardware: record.hardware.clone() });
        let known = self.members.iter().map(|(key, member)| (key, &member.beat.hardware));
        let known = known.chain(
            self.roster
                .records()
                .iter()
                .filter(|(key, _)| !self.members.contains_key(key))
                .map(|(key, record)| (key, &record.hardware)),
        );
        let known = Vec::from_iter(known.filter(|(key, _)| self.is_trusted(key)));
        let holds = |pin: &Pin| known.iter().any(|(key, hardware)| pin.admits(plan, **key, hardware));
        self.pins.get(&plan.window).cloned().filter(holds).or(logged.filter(holds))
    }

    /// The live workers that may run a plan, in order.
    pub(super) fn crew(&self, plan: &Plan, now: Instant) -> Vec<WorkerKey> {
        let Some(pin) = self.pin(plan) else { return Vec::new() };
        let crew = Vec::from_iter(self.live(now).filter(|(key, beat)| pin.admits(plan, *key, &beat.hardware)));
        // If it fits none, one must still try, so that the rules can say whose fault that is.
        let fits = |beat: &Beat| {
            beat.hardware.kind == DeviceKind::Cpu || u64::from(beat.hardware.memory_gib) << 30 >= plan.model_bytes
        };
        let any_fits = crew.iter().any(|(_, beat)| fits(beat));
        crew.into_iter().filter(|(_, beat)| !any_fits || fits(beat)).map(|(key, _)| key).collect()
    }

    /// Those that have lately fallen silent. Time in which nobody was heard is not held against them.
    pub(super) fn awaited(&self, plan: &Plan, crew: &[WorkerKey], now: Instant) -> Vec<WorkerKey> {
        let (pin, since) = (self.pin(plan), crew.iter().map(|worker| self.members[worker].since).min().unwrap_or(now));
        let is_awaited = |(key, member): &(&WorkerKey, &Member)| {
            !self.is_heard(member, now)
                && now.duration_since(member.heard.max(since)).as_secs_f64() < GRACE * self.config.silence_seconds
                && self.is_trusted(key)
                && pin.as_ref().is_some_and(|pin| is_alike(&pin.hardware, &member.beat.hardware))
        };
        self.members.iter().filter(is_awaited).map(|(key, _)| *key).collect()
    }

    /// A new window gets GPUs before CPUs, and then the kind with the most memory in all.
    pub(super) fn choose_pin(&self, now: Instant) -> Option<Pin> {
        (now.duration_since(self.started) >= GATHERING || self.members.len() == self.config.keys.len()).then_some(())?;
        let worth = |own: &Hardware| {
            let alike = self.live(now).filter(|(_, beat)| is_alike(&beat.hardware, own));
            (
                own.kind == DeviceKind::Cuda,
                alike.map(|(_, beat)| u64::from(beat.hardware.memory_gib.max(1))).sum::<u64>(),
            )
        };
        self.live(now)
            .max_by_key(|(_, beat)| worth(&beat.hardware))
            .map(|(worker, beat)| Pin { worker, hardware: beat.hardware.clone() })
    }
}
