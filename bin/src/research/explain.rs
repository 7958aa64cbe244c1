use std::{cell::RefCell, collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, ensure};
use regnal_events::{
    Block, Decision, Event, Hotkey, Observation, Rulebook, State, chain::Change, jobs::JobKey, weights::share_in,
    with_rulebook,
};
use regnal_storage::{Source, replay::rulebook_of};
use serde::{Deserialize, Serialize};

use super::moment::{AtArg, Utc};
use crate::output::{Output, Verdict, percent};

/// Say why a hotkey is waiting, was refused, lost, or is paid what it is
#[derive(clap::Args)]
#[command(after_help = "Example: regnal explain https://example.org/log 5FHn...")]
pub struct Explain {
    /// A data directory, an export, or the URL of one; or a dashboard's URL with /api, which answers at once
    log: PathBuf,
    /// The miner's hotkey
    hotkey: Hotkey,
    #[command(flatten)]
    at: AtArg,
}

#[derive(Serialize, Deserialize)]
pub struct Explanation {
    hotkey: Hotkey,
    block: Block,
    utc: Option<Utc>,
    /// Of the subnet's emission, by the rules.
    share: f64,
    standing: Vec<String>,
    events: Vec<Step>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub event: u64,
    pub block: Block,
    utc: Option<Utc>,
    text: String,
}

impl Explain {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let api = self.log.to_str().map(|log| log.trim_end_matches('/'));
        let explanation = match api.filter(|url| url.contains("://") && url.ends_with("/api")) {
            Some(api) => self.ask(api)?,
            None => {
                let history = crate::places::open_log(&self.log)?;
                with_rulebook!(rulebook_of(history.source())?.as_str(), R => self.explain::<R>(history.source())?)
            }
        };
        output.record(&explanation)?;
        let Explanation { hotkey, block, utc, standing, events, .. } = &explanation;
        let when =
            |block: &Block, utc: &Option<Utc>| utc.map_or("the start".into(), |utc| format!("block {block} ({utc})"));
        if events.is_empty() {
            output.say(format_args!(
                "Up to {}, the log has nothing on {hotkey}. Is it a hotkey of this subnet?",
                when(block, utc)
            ))?;
            return Ok(Verdict::Negative);
        }
        output.say(format_args!("{hotkey}, at {}:", when(block, utc)))?;
        standing.iter().try_for_each(|sentence| output.say(format_args!("  {sentence}.")))?;
        for steps in events.chunk_by(|a, b| a.block == b.block) {
            output.say("")?;
            output.say(format_args!("At {}:", when(&steps[0].block, &steps[0].utc)))?;
            steps
                .iter()
                .try_for_each(|Step { event, text, .. }| output.say(format_args!("  {text}. [event {event}]")))?;
        }
        Ok(Verdict::Done)
    }

    fn ask(&self, api: &str) -> Result<Explanation> {
        #[derive(Deserialize)]
        struct Answer {
            explanation: Explanation,
        }
        ensure!(self.at.is_now(), "a dashboard knows only the present; for --at, name the log itself");
        let mut response = regnal_web::agent()
            .get(format!("{api}/hotkeys/{}", self.hotkey))
            .call()
            .with_context(|| format!("cannot reach {api}"))?;
        ensure!(
            response.status().is_success(),
            "{api} answers {}; check the address and the hotkey",
            response.status()
        );
        let answer: Answer =
            serde_json::from_str(&response.body_mut().read_to_string()?).context("that is not a dashboard's answer")?;
        Ok(answer.explanation)
    }

    fn explain<R: Rulebook>(&self, source: &dyn Source) -> Result<Explanation> {
        let mut events = Vec::new();
        let state =
            self.at.walk::<R>(source, |index, state, event| events.extend(steps(index, state, event, self.hotkey)))?;
        Ok(explanation(&state, self.hotkey, events))
    }
}

/// What an event that is about to be applied has to do with a hotkey.
pub fn steps<R: Rulebook>(index: u64, state: &State<R>, event: &Event<R>, hotkey: Hotkey) -> Vec<Step> {
    let header = if let Event::Observed(Observation::Block { header, .. }) = event {
        Some(header)
    } else {
        state.chain().head()
    };
    let mention = named(state, event).contains(&hotkey).then(|| state.tell(event, &short)).flatten();
    let sentences = [registration(event, hotkey), state.rulebook().reason(state.chain(), event, &hotkey), mention];
    sentences
        .into_iter()
        .flatten()
        .map(move |text| Step {
            event: index,
            block: header.map(|header| header.number).unwrap_or_default(),
            utc: header.map(Utc::of),
            text,
        })
        .collect()
}

pub fn explanation<R: Rulebook>(state: &State<R>, hotkey: Hotkey, events: Vec<Step>) -> Explanation {
    let (chain, share) = (state.chain(), state.payout().shares.get(&hotkey).copied().unwrap_or(0.0));
    let standing = standing(state, hotkey, share);
    Explanation { hotkey, block: chain.block(), utc: chain.head().map(Utc::of), share, standing, events }
}

fn registration<R: Rulebook>(event: &Event<R>, hotkey: Hotkey) -> Option<String> {
    let Event::Observed(Observation::Block { changes, .. }) = event else { return None };
    changes.iter().find_map(|change| match change {
        Change::Registered { hotkey: new, uid } if *new == hotkey => {
            Some(format!("It is registered, with uid {}", uid.0))
        }
        _ => None,
    })
}

/// The hotkeys in an event's sentence.
pub fn named<R: Rulebook>(state: &State<R>, event: &Event<R>) -> BTreeSet<Hotkey> {
    if let Event::Observed(Observation::JobFailed { key, .. }) | Event::Decided(Decision::Parked(key)) = event {
        return hotkeys_in(key).collect();
    }
    let hotkeys = RefCell::new(BTreeSet::new());
    state.tell(event, &|hotkey| {
        hotkeys.borrow_mut().insert(*hotkey);
        String::new()
    });
    hotkeys.into_inner()
}

fn hotkeys_in(key: &JobKey) -> impl Iterator<Item = Hotkey> {
    key.0.split(['/', '@']).filter_map(|part| part.parse().ok())
}

pub fn short(hotkey: &Hotkey) -> String {
    format!("{:.8}", hotkey.to_string())
}

fn standing<R: Rulebook>(state: &State<R>, hotkey: Hotkey, share: f64) -> Vec<String> {
    let (chain, mut sentences) = (state.chain(), state.rulebook().standing(state.chain(), &hotkey));
    for owed in state
        .owed()
        .into_iter()
        .filter(|owed| owed.trouble.is_some() && hotkeys_in(&owed.key).any(|named| named == hotkey))
    {
        sentences.extend(owed.trouble.map(|trouble| {
            format!("The validator's job for it has failed {} times ({}), which costs it nothing. The next try is at block {}", trouble.failures, trouble.reason, owed.from)
        }));
    }
    sentences.extend(chain.is_paused().then(|| "The operator has paused evaluation".into()));
    sentences.extend(state.is_burning().then(|| "The operator is burning all emission".into()));
    let Some(uid) = chain.uid(&hotkey) else {
        sentences.push("It is not registered, so it cannot be paid".into());
        return sentences;
    };
    let applied = state.sending().applied.as_ref().map(|(block, row)| {
        format!(
            ", and the validator's weights on chain, from block {block}, give its uid {}",
            percent(share_in(row, uid))
        )
    });
    sentences.push(format!("The rules pay it {}{}", percent(share), applied.unwrap_or_default()));
    sentences
}
