use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use regnal_audit::Receipt;
use regnal_events::{Decision, Event, Hotkey, Rulebook, with_rulebook};
use regnal_storage::{
    History,
    durable::{self, Access},
    replay::{rulebook_of, walk},
};
use serde_json::json;

use crate::{
    output::{Output, Verdict},
    places::open_log,
};

/// A receipt is a few kilobytes.
const MAX_BYTES: u64 = 1 << 20;

/// Write a small file that proves one verdict on a miner, offline
#[derive(clap::Args)]
#[command(after_help = "Example: regnal receipt https://example.org/log 5Grw... --out verdict.json")]
pub struct Issue {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    /// The miner. Its verdicts are listed, and the receipt is for the latest
    hotkey: Hotkey,
    /// Take the verdict with this number instead
    #[arg(long, value_name = "N")]
    event: Option<u64>,
    /// Where to write it [default: receipt-N.json]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

/// Check a receipt, and show its verdict. It needs no log and no network
#[derive(clap::Args)]
#[command(after_help = "Example: regnal verify-receipt verdict.json --hotkey 5Grw...")]
pub struct Verify {
    receipt: PathBuf,
    /// The validator that must vouch for it
    #[arg(long, value_name = "SS58")]
    hotkey: Option<Hotkey>,
}

impl Issue {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let history = open_log(&self.log)?;
        let verdicts =
            with_rulebook!(rulebook_of(&history.export)?.as_str(), R => verdicts_on::<R>(&history, self.hotkey)?);
        ensure!(
            !verdicts.is_empty(),
            "the log has no verdict on {}; it may not have committed, or may still be waiting",
            self.hotkey
        );
        verdicts.iter().try_for_each(|(event, sentence)| output.say(format_args!("event {event:>6}  {sentence}")))?;
        let chosen = verdicts.iter().rfind(|(event, _)| self.event.is_none_or(|wanted| wanted == *event));
        let (event, sentence) = chosen.context("that event is not one of this hotkey's verdicts")?;

        let out = self.out.unwrap_or_else(|| format!("receipt-{event}.json").into());
        durable::write(&out, &serde_json::to_vec_pretty(&Receipt::issue(&history, *event)?)?, Access::Everyone)?;
        output.record(&json!({"file": out.to_string_lossy(), "event": event, "verdict": sentence}))?;
        output.say(format_args!("Wrote the receipt for event {event} to {}", out.display()))?;
        Ok(Verdict::Done)
    }
}

fn verdicts_on<R: Rulebook>(history: &History, hotkey: Hotkey) -> Result<Vec<(u64, String)>> {
    let mut verdicts = Vec::new();
    walk::<R>(&history.export, |index, state, event| {
        if let Event::Decided(Decision::Ruled(verdict)) = event
            && R::subject(verdict) == Some(hotkey)
        {
            verdicts.push((
                index,
                format!("block {}: {}", state.chain().block(), state.rulebook().tell(verdict, &ToString::to_string)),
            ));
        }
    })?;
    Ok(verdicts)
}

impl Verify {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let unreadable = || format!("cannot read {}", self.receipt.display());
        ensure!(
            self.receipt.metadata().with_context(unreadable)?.len() <= MAX_BYTES,
            "{} is too large to be a receipt",
            self.receipt.display()
        );
        let text = fs::read(&self.receipt).with_context(unreadable)?;
        match self.check(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text), output) {
            Ok(()) => Ok(Verdict::Done),
            Err(problem) => {
                output.record(&json!({"ok": false, "problem": format!("{problem:#}")}))?;
                output.say(format_args!("The receipt proves NOTHING: {problem:#}")).map(|()| Verdict::Negative)
            }
        }
    }

    fn check(&self, text: &[u8], output: Output) -> Result<()> {
        let receipt: Receipt = serde_json::from_slice(text).context("it is not a receipt")?;
        let attested = receipt.verify()?;
        let (identity, size) = (&attested.identity, attested.checkpoint.size);
        let voucher = identity.hotkey().map_or("no hotkey".into(), |hotkey| hotkey.to_string());
        ensure!(
            self.hotkey.is_none_or(|expected| identity.hotkey() == Some(expected)),
            "{voucher} vouches for it, and not the hotkey that you expect"
        );
        let verdict = with_rulebook!(identity.rulebook(), R => serde_json::to_value(receipt.verdict::<R>()?)?);

        let netuid = identity.voucher().and_then(|voucher| voucher.netuid);
        output.record(&json!({"ok": true, "hotkey": identity.hotkey(), "netuid": netuid, "origin": identity.origin(), "event": receipt.index, "events": size, "verdict": verdict}))?;
        let subnet = netuid.map_or("in a simulation".into(), |netuid| format!("on subnet {netuid}"));
        output.say(format_args!(
            "The receipt holds. {voucher} vouches for the log {} {subnet}, whose event {} of {size} is:",
            identity.origin(),
            receipt.index
        ))?;
        serde_json::to_string_pretty(&verdict)?.lines().try_for_each(|line| output.say(line))
    }
}
