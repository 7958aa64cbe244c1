//! An audit's report, for people.

use anyhow::Result;
use regnal_audit::{ChainCheck, Counts, Depth, Report, Rerun};
use regnal_events::{audit::Note, chain::Subnet};

use crate::output::{Output, percent};

const NOTES_SHOWN: usize = 10;

pub fn show(report: &Report, all_notes: bool, output: Output) -> Result<()> {
    output.record(report)?;
    output.say(if report.ok { "The audit passes." } else { "The audit FAILS." })?;
    let say = |label: &str, text: String| output.say(format_args!("  {label:<12} {text}"));
    let Counts { checkpoints, decisions, evidence, refusals, .. } = report.counts;
    if let (Some(root), Some(origin)) = (report.root, &report.origin) {
        let voucher = report.hotkey.map_or("no hotkey vouches".into(), |hotkey| format!("{hotkey} vouches"));
        say("Signed:", format!("by {origin}, for which {voucher}"))?;
        let earlier =
            if checkpoints > 0 { format!(", and extends {checkpoints} other checkpoints") } else { String::new() };
        say("Integrity:", format!("{} events, with the root {root}{earlier}", report.events))?;
    }
    if report.checked.contains(&Depth::Decisions) {
        let subnet =
            report.subnet.map_or("a simulated subnet".into(), |Subnet { genesis, netuid, mechanism, .. }| {
                format!("subnet {netuid}, mechanism {mechanism}, on the chain with the genesis {genesis:.16}")
            });
        say("Of:", format!("a {} validator of {subnet}", if report.shadow { "SHADOW" } else { "live" }))?;
        let until = report.last_block.map(|block| format!(", up to block {block}")).unwrap_or_default();
        say("Decisions:", format!("{decisions} derived again{until}"))?;
    }
    if let Some(share) = report.recomputed_share {
        say(
            "Evidence:",
            format!("{evidence} files checked, which recompute {} of all measured outputs", percent(share)),
        )?;
    }
    if let Some(ChainCheck { from_block, to_block, blocks_read }) = &report.chain {
        say(
            "Chain:",
            format!("blocks {from_block} to {to_block} compared, of which {blocks_read} were read this time"),
        )?;
    }
    for Rerun {
        event,
        run,
        samples,
        available,
        total,
        mismatches,
        largest_difference,
        tolerance,
        detectable_share,
        ..
    } in &report.reruns
    {
        say(
            "Rerun:",
            format!(
                "event {event}, {run}: {mismatches} of {samples} samples differ (by {largest_difference:.1e} at most, with a tolerance of {tolerance:.0e})"
            ),
        )?;
        let reach = if samples == available {
            "any false output".into()
        } else {
            format!("19 times in 20, false outputs on {}", percent(*detectable_share))
        };
        say("", format!("This catches {reach} among the {available} samples at hand, of the run's {total}"))?;
    }
    if refusals > 0 {
        say("Refusals:", format!("{refusals} checked against their packages"))?;
    }
    // The rules bear on every decision, so their note is never left out.
    let (rules, notes) = report.notes.split_at(report.notes.iter().take_while(|note| note.kind == "rules").count());
    let hidden = if all_notes { 0 } else { notes.len().saturating_sub(NOTES_SHOWN) };
    if hidden > 0 {
        say("Note:", format!("{hidden} earlier notes are left out; --notes lists them"))?;
    }
    for Note { event, block, text, gained, .. } in rules.iter().chain(&notes[hidden..]) {
        let gained: Vec<_> = gained.iter().map(ToString::to_string).collect();
        let gained = if gained.is_empty() { String::new() } else { format!(". Gained: {}", gained.join(", ")) };
        say("Note:", format!("event {event}, block {block}: {text}{gained}"))?;
    }
    report.not_checked.iter().try_for_each(|gap| say("Not checked:", gap.clone()))?;
    report.findings.iter().try_for_each(|finding| say("FINDING:", finding.to_string()))
}
