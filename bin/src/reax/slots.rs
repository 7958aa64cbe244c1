use std::path::PathBuf;

use anyhow::Result;
use regnal_events::{
    Decision, Digest, Event, Hotkey, Observation, State, Time, Uid,
    reax::{Closure, EntryId, Fact, Reax, Stock, Verdict as Ruling},
};
use serde::Serialize;

use super::annals::walk;
use crate::{
    output::{Output, Verdict},
    research::{explain::short, moment::AtArg},
};

/// Show each slot's rounds and result, with the log of gated downloads up to it
#[derive(clap::Args)]
#[command(after_help = "Example: regnal reax slots https://example.org/log")]
pub struct Slots {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    #[command(flatten)]
    at: AtArg,
}

#[derive(Default, Serialize)]
struct Slot {
    /// Unix time. `None` for what has happened since the last result.
    at: Option<Time>,
    rounds: Vec<Round>,
    winners: Vec<Hotkey>,
    story: Vec<String>,
    gated_downloads: Vec<Download>,
}

#[derive(Serialize)]
struct Round {
    draw: u32,
    pool: String,
    /// The salted hash of its items.
    items: Option<Digest>,
    players: Vec<Player>,
}

#[derive(Serialize)]
struct Player {
    hotkey: Hotkey,
    score: f64,
    /// Behind the best of this round.
    gap: f64,
    se: f64,
}

#[derive(Serialize)]
struct Download {
    time: Time,
    uid: Uid,
    model: String,
    is_complete: bool,
}

impl Slot {
    /// Whether the event ends it.
    fn see(&mut self, state: &State<Reax>, event: &Event<Reax>) -> bool {
        let reax = state.rulebook();
        let private = |entry: &EntryId| {
            reax.model(entry).filter(|(_, is_private)| *is_private).map(|(model, _)| (*entry, model.to_string()))
        };
        let of_seat = |seat: usize| private(&reax.private_entry(&reax.draw()?.seats.get(seat)?.model)?);
        let download = match event {
            Event::Observed(Observation::Reported(Fact::Inspected { entry, .. })) => private(entry).zip(Some(true)),
            Event::Observed(Observation::Reported(Fact::Stocked {
                seat,
                stock: Stock::Downloaded | Stock::Changed,
                ..
            })) => of_seat(*seat).zip(Some(true)),
            Event::Observed(Observation::JobFailed { key, .. }) => {
                reax.downloader(key).and_then(|entry| private(&entry)).zip(Some(false))
            }
            _ => None,
        };
        let time = state.chain().time();
        self.gated_downloads.extend(download.map(|((entry, model), is_complete)| Download {
            time,
            uid: entry.uid,
            model,
            is_complete,
        }));

        let draw = reax.draw().filter(|draw| draw.is_playoff);
        if let (Some(draw), Some(Fact::Measured { measurement, .. })) = (draw, event.fact()) {
            let players = draw
                .answered()
                .zip(&measurement.scores)
                .enumerate()
                .filter_map(|(place, (seat, score))| Some((place, seat.entry?, score.total)));
            let best = players.clone().max_by(|a, b| a.2.total_cmp(&b.2)).map_or(0, |(place, ..)| place);
            let players = players.map(|(place, entry, score)| {
                let (gap, se) = measurement.duel(best, place).map_or((0.0, 0.0), |duel| (duel.gain(), duel.pair.se));
                Player { hotkey: entry.hotkey, score, gap, se }
            });
            self.rounds.push(Round {
                draw: draw.number,
                pool: draw.pool.version.clone(),
                items: draw.sheet.map(|(items, _)| items),
                players: players.collect(),
            });
        }
        let Event::Decided(Decision::Ruled(verdict)) = event else { return false };
        match verdict {
            Ruling::SlotOpened { at, .. } => self.at = Some(*at),
            Ruling::Crowned { winners, .. } => self.winners = winners.iter().map(|(entry, _)| entry.hotkey).collect(),
            Ruling::SlotVoid(_) | Ruling::Closed { closure: Closure::LeftSlot(_), .. } => {}
            Ruling::Abandoned { .. } if draw.is_some() => {}
            _ => return false,
        }
        self.story.extend(state.tell(event, &short));
        matches!(verdict, Ruling::Crowned { .. } | Ruling::SlotVoid(_))
    }

    fn show(&self, output: Output) -> Result<()> {
        output.record(self)?;
        output.say(self.at.map_or("Since the last slot".into(), |at| at.to_string()))?;
        self.story.iter().try_for_each(|sentence| output.say(format_args!("  {sentence}")))?;
        if !self.rounds.is_empty() {
            let rows = self.rounds.iter().flat_map(|round| {
                let draw =
                    format!("{} (pool {}, items {:.12})", round.draw, round.pool, round.items.unwrap_or_default());
                let row = move |Player { hotkey, score, gap, se }: &Player| {
                    vec![draw.clone(), short(hotkey), format!("{score:.2}"), format!("{gap:.2} ± {se:.2}")]
                };
                round.players.iter().map(row)
            });
            output.table(&["Draw", "Player", "S", "Behind the best"], rows)?;
        }
        if !self.gated_downloads.is_empty() {
            let row = |Download { time, uid, model, is_complete }: &Download| {
                vec![
                    time.to_string(),
                    uid.to_string(),
                    format!("{model}{}", if *is_complete { "" } else { " (broke off)" }),
                ]
            };
            output.table(&["Gated download", "Uid", "Revision"], self.gated_downloads.iter().map(row))?;
        }
        Ok(())
    }
}

impl Slots {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (mut slots, mut current) = (Vec::new(), Slot::default());
        let state = walk(&self.log, &self.at, |_, state, event| {
            if current.see(state, event) {
                slots.push(std::mem::take(&mut current));
            }
        })?;
        slots.extend((current.at.is_some() || !current.gated_downloads.is_empty()).then_some(current));
        slots.iter().try_for_each(|slot| slot.show(output))?;
        let next = state.rulebook().slot_after(state.chain().time());
        output
            .say(next.map_or("No further slot is set".into(), |next| format!("The next slot is on {next}")))
            .map(|()| Verdict::Done)
    }
}
