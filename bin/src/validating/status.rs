use anyhow::Result;
use regnal_actors::{
    remote::Standing,
    validator::{self, Share, control},
};
use regnal_storage::DataDir;

use super::ConfigArg;
use crate::output::{Output, Verdict, gib, percent};

/// The rest are in the JSON.
const ROWS_SHOWN: usize = 15;

/// Show how a running validator is doing. The exit status is 1 while an alarm is open
#[derive(clap::Args)]
#[command(after_help = "Example: regnal status --config regnal.toml")]
pub struct Status {
    #[command(flatten)]
    config: ConfigArg,
}

impl Status {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let status = control::status(&DataDir::new(self.config.read()?.data))?;
        output.record(&status)?;
        for (label, text) in summary(&status) {
            output.say(format_args!("{label:<9} {text}"))?;
        }
        if !status.shares.is_empty() {
            let row = |share: &Share| {
                let who = format!("{}{}", share.hotkey, if share.is_burn { " (burn)" } else { "" });
                [share.uid.to_string(), who]
                    .into_iter()
                    .chain([share.ours, share.on_chain, share.paid].map(percent))
                    .collect()
            };
            let header = ["Uid", "Hotkey", "Our weights", "This hotkey's on chain", "Paid last epoch"];
            output.table(&header, status.shares.iter().take(ROWS_SHOWN).map(row))?;
        }
        if !status.queue.is_empty() {
            let rows = status.queue.iter().take(ROWS_SHOWN).map(|waiting| {
                let model = waiting.model.clone().unwrap_or_default();
                vec![waiting.block.to_string(), waiting.hotkey.to_string(), model, waiting.stage.clone()]
            });
            output.table(&["Committed", "Hotkey", "Model", "Stage"], rows)?;
        }
        if let Some(fleet) = &status.fleet {
            let row = |Standing { name, state, device, samples, busy_seconds }: &Standing| {
                vec![
                    name.clone(),
                    state.to_string(),
                    device.clone().unwrap_or_default(),
                    samples.to_string(),
                    format!("{busy_seconds:.0}"),
                ]
            };
            output.table(&["Worker", "State", "Device", "Samples", "Busy seconds"], fleet.workers.iter().map(row))?;
        }
        Ok(Verdict::of(status.alarms.is_empty()))
    }
}

fn summary(status: &validator::Status) -> Vec<(&'static str, String)> {
    let mode = [
        Some(if status.shadow { "shadow, so nothing is sent".into() } else { "live".into() }),
        status.paused.then(|| "evaluation is paused".into()),
        status.burning.then(|| "all emission is burned by order".into()),
        status.rules_change_at.map(|block| format!("the rules change at block {block}")),
    ];
    let uid = status.uid.map_or("not registered".into(), |uid| format!("uid {uid}"));
    let chain = match status.lag {
        Some(lag) => format!("block {}, {lag} behind the finalized head, from {}", status.block, status.endpoint),
        None => format!("block {}, and {} is not being followed", status.block, status.endpoint),
    };
    let weights = [
        Some(match status.weights.as_str() {
            "none" => "none are chosen".into(),
            "shadow" => "chosen, and not sent".into(),
            "withheld" => "none are sent until 64 blocks after the restore".into(),
            "live" => "the latest row is signed, and not yet in a final block".into(),
            stage => format!("the latest row is {stage}"),
        }),
        status.applied_at.map(|block| format!("last applied at block {block}")),
        status.blocks_until_inactive.map(|left| format!("{left} blocks until inactivity")),
        status.difference.map(|difference| format!("ours differ from those on chain by {}", percent(difference))),
    ];
    let [packages, budget, free] =
        [status.disk.package_bytes, status.disk.budget_bytes, status.disk.free_bytes].map(gib);
    let join = |parts: [Option<String>; 4]| parts.into_iter().flatten().collect::<Vec<_>>().join("; ");

    let mut lines = vec![
        ("Mode", join(mode)),
        (
            "Hotkey",
            format!(
                "{}, {uid} on subnet {}",
                status.hotkey.map(|hotkey| hotkey.to_string()).unwrap_or_default(),
                status.netuid
            ),
        ),
        ("Chain", chain),
        ("Weights", join(weights)),
    ];
    lines.extend(status.kings.iter().map(|king| {
        let crowned = if king.adopted {
            "adopted".into()
        } else {
            format!("crowned with {:.4} on version {}", king.score, king.window)
        };
        ("King", format!("{}: {} of {}, {crowned}", king.lane, king.model, king.hotkey))
    }));
    lines.extend(status.kings.is_empty().then(|| ("King", "none".into())));
    lines.push(("Queue", format!("{} waiting", status.queue.len())));
    lines.push(("Disk", format!("packages take {packages} of {budget}; {free} is free")));
    lines.extend(status.confinement.map(|confinement| ("Sandbox", confinement.to_string())));
    lines.extend(status.causes.iter().map(|(job, cause)| ("Failing", format!("{job}: {cause}"))));
    lines.extend(status.alarms.iter().map(|alarm| ("ALARM", alarm.text.clone())));
    lines.extend(status.alarms.is_empty().then(|| ("Alarms", "none".into())));
    lines
}
