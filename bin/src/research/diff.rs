use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use regnal_events::{Block, Decision, Event, Hotkey, Rulebook, chain::Subnet, with_rulebook};
use regnal_storage::replay::rulebook_of;
use serde::Serialize;

use super::moment::AtArg;
use crate::{
    output::{Output, Verdict, percent},
    places::open_log,
};

/// Show where two validators' logs disagree: on rules, verdicts, kings or pay
#[derive(clap::Args)]
#[command(after_help = "Example: regnal diff data https://example.org/log --at 9000000")]
pub struct Diff {
    /// A data directory, an export, or the URL of one
    first: PathBuf,
    second: PathBuf,
    #[command(flatten)]
    at: AtArg,
}

struct Summary {
    subnet: Option<Subnet>,
    block: Block,
    rules: serde_json::Value,
    /// By what they are about.
    opinions: BTreeMap<String, Opinion>,
}

struct Opinion {
    /// What is compared. Scores are no part of it, since each validator draws its own samples.
    gist: String,
    text: String,
}

#[derive(Serialize)]
struct Disagreement<'a> {
    about: &'a str,
    first: Option<&'a str>,
    second: Option<&'a str>,
}

impl Diff {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (first, second) = (self.summarise(&self.first)?, self.summarise(&self.second)?);
        ensure!(first.subnet == second.subnet, "these logs are of different subnets, so nothing in them should agree");
        if first.block != second.block {
            let (a, b) = (first.block, second.block);
            eprintln!("The logs reach blocks {a} and {b}; `--at {}` leaves out what only one has seen", a.min(b));
        }
        let mut count = 0;
        for change in regnal_events::rule_changes(&first.rules, &second.rules) {
            count += 1;
            output.record(&serde_json::json!({"about": "rules", "change": change}))?;
            output.say(format_args!("The second's rules change {change}"))?;
        }
        for about in first.opinions.keys().chain(second.opinions.keys()).collect::<BTreeSet<_>>() {
            let opinions = [&first, &second].map(|summary| summary.opinions.get(about));
            if opinions[0].map(|opinion| &opinion.gist) == opinions[1].map(|opinion| &opinion.gist) {
                continue;
            }
            let [first, second] = opinions.map(|opinion| opinion.map(|opinion| opinion.text.as_str()));
            count += 1;
            output.record(&Disagreement { about, first, second })?;
            output.say(about)?;
            output.say(format_args!("  first:  {}", first.unwrap_or("none")))?;
            output.say(format_args!("  second: {}", second.unwrap_or("none")))?;
        }
        (count == 0)
            .then(|| output.say("The logs agree on the rules, each miner's last verdict, the kings and the pay."))
            .transpose()?;
        Ok(Verdict::of(count == 0))
    }

    fn summarise(&self, log: &Path) -> Result<Summary> {
        let history = open_log(log)?;
        with_rulebook!(rulebook_of(history.source())?.as_str(), R => {
            let mut verdicts = BTreeMap::<Hotkey, _>::new();
            let state = self.at.walk::<R>(history.source(), |index, state, event| {
                let Event::Decided(Decision::Ruled(verdict)) = event else { return };
                let Some(hotkey) = R::subject(verdict) else { return };
                let sentence = state.rulebook().tell(verdict, &super::explain::short);
                let gist = format!("{:?}", std::mem::discriminant(verdict));
                verdicts.insert(hotkey, Opinion { gist, text: format!("{sentence} [event {index}, block {}]", state.chain().block()) });
            })?;
            let mut opinions: BTreeMap<_, _> = verdicts.into_iter().map(|(hotkey, opinion)| (format!("Last verdict on {hotkey}"), opinion)).collect();
            for reign in state.kings() {
                let (gist, text) = (format!("{} {}", reign.hotkey, reign.file_hash), format!("{}'s {}", reign.hotkey, reign.model));
                opinions.insert(format!("King of the {} lane", reign.lane), Opinion { gist, text });
            }
            for (hotkey, share) in state.payout().shares {
                opinions.insert(format!("Pay of {hotkey}"), Opinion { gist: format!("{share:.9}"), text: percent(share) });
            }
            let rules = serde_json::to_value(state.rulebook().rules())?;
            Ok(Summary { subnet: state.chain().subnet(), block: state.chain().block(), rules, opinions })
        })
    }
}
