//! The arithmetic behind what happens to one hotkey.

use super::{
    Commitment, Fact, Gas, Lane, Outcome, RunKind, Submission, Verdict,
    entry::{Entry, Stage},
};
use crate::{
    Decision, Event, Hotkey, Observation,
    chain::{Chain, Change},
    weights::percent,
};

impl Gas {
    pub(super) fn reason_for(&self, chain: &Chain, event: &Event<Self>, hotkey: &Hotkey) -> Option<String> {
        let margin = self.rules.crown.margin;
        match event {
            Event::Observed(Observation::Block { changes, .. }) => changes.iter().find_map(|change| match change {
                Change::Committed { hotkey: by, fields } | Change::Revealed { hotkey: by, fields } if by == hotkey => {
                    let is_registering =
                        |change: &Change| matches!(change, Change::Registered { hotkey: new, .. } if new == hotkey);
                    Some(match Commitment::parse(&fields.concat()) {
                        None => "Its commitment is not of the form that `regnal pack` gives, and is ignored".into(),
                        Some(_) if chain.uid(hotkey).is_none() && !changes.iter().any(is_registering) => {
                            "It commits while it is not registered, which is ignored".into()
                        }
                        Some(commitment) => format!("It commits the package at {:?}", commitment.key),
                    })
                }
                _ => None,
            }),
            Event::Observed(Observation::Reported(Fact::Ran {
                run,
                outcome: Outcome::Measured { measurement, .. },
                ..
            })) if run.submission.heir(chain) == *hotkey && run.kind != RunKind::Exam => {
                let window = self.window(run.lane)?;
                let (score, scoring) = self.thrones.get(&run.lane)?.full_score(window, measurement)?;
                let blend = score.aug.as_ref().zip(self.formula(run.lane)).map(|(aug, (rules, _))| {
                    format!(
                        ". Its robustness pass has {}, and weighs {}, which gives {:.4}",
                        aug.arithmetic(scoring),
                        rules.aug_weight,
                        score.sn34_score
                    )
                });
                Some(format!(
                    "Its {} run on version {} has {}{}",
                    run.kind,
                    run.version,
                    score.base.arithmetic(scoring),
                    blend.unwrap_or_default()
                ))
            }
            Event::Decided(Decision::Ruled(
                Verdict::Crowned { submission, score, bar: Some(bar), .. }
                | Verdict::FellShort { submission, score, bar },
            )) if submission.hotkey == *hotkey => Some(format!(
                "It needs the king's {bar:.4} + the margin of {margin} = {:.4}, and has {score:.4}",
                bar + margin
            )),
            _ => None,
        }
    }

    pub(super) fn standing_of(&self, chain: &Chain, hotkey: &Hotkey) -> Vec<String> {
        let own = self.entries.iter().filter(|(submission, _)| submission.heir(chain) == *hotkey);
        let mut sentences: Vec<_> = own
            .map(|(submission, entry)| {
                format!("Its submission of block {} {}", submission.block, self.wait_of(submission, entry))
            })
            .collect();
        if self.blocked.contains(hotkey) {
            sentences.push("The operator has blocked it, so it is paid nothing".into());
        } else if chain.uid(hotkey).is_some() {
            sentences.extend(Lane::ALL.iter().filter_map(|lane| self.pay_in(chain, *lane, hotkey)));
            sentences.extend(self.generators.standing(&self.rules.generators, chain, hotkey));
            let used = self.used.contains(hotkey);
            sentences.extend(used.then(|| "It has had its one counted submission of this registration".into()));
        }
        sentences
    }

    fn wait_of(&self, submission: &Submission, entry: &Entry) -> String {
        let earlier = self.entries.iter().take_while(|(other, _)| *other < submission);
        let earlier = earlier
            .filter(|(_, other)| !other.aside && (other.lane().is_none() || other.lane() == entry.lane()))
            .count();
        match entry.stage {
            Stage::Committed if !self.awaits_fetch(submission) => "waits for the hotkey's earlier one".into(),
            Stage::Committed | Stage::Fetched(_) | Stage::Dropped(_) => {
                "waits for its package to be fetched and admitted".into()
            }
            Stage::Deferred => "waits for a release that can run it".into(),
            _ if entry.lane().and_then(|lane| self.window(lane)).is_none() => {
                "waits for a benchmark version to open".into()
            }
            Stage::Examining => format!("waits for its exam, behind {earlier} earlier submissions"),
            Stage::Running | Stage::Ran(..) => format!("waits for its full run, behind {earlier} earlier submissions"),
            Stage::Scored { score, .. } => format!(
                "has scored {score:.4}, and waits at most {} working blocks for {earlier} earlier submissions",
                self.rules.crown.patience_blocks
            ),
            Stage::Held { score, .. } => format!("has scored {score:.4}, and waits for the king's defence to end"),
        }
    }

    fn pay_in(&self, chain: &Chain, lane: Lane, hotkey: &Hotkey) -> Option<String> {
        let ranks = &self.rules.crown.ranks;
        let kings = self.thrones.get(&lane)?.ranks(chain, ranks.len());
        let place = kings.iter().position(|king| king == hotkey)?;
        let payees = super::payout::payees(&kings, ranks.len(), |hotkey| self.is_payable(chain, hotkey));
        let parts: Vec<f64> =
            ranks.iter().zip(payees).filter(|(_, payee)| *payee == Some(hotkey)).map(|(part, _)| *part).collect();
        let (share, sum) =
            (self.rules.split.share(lane), parts.iter().map(|part| percent(*part)).collect::<Vec<_>>().join(" + "));
        let title = if place == 0 { "the king".into() } else { format!("the former king in place {}", place + 1) };
        let why = if parts.len() > 1 { ", since a place that is empty or abandoned is the king's" } else { "" };
        Some(format!(
            "As {title} of the {lane} lane, it earns ({sum}) of the lane's {} = {}{why}",
            percent(share),
            percent(share * parts.iter().sum::<f64>())
        ))
    }
}
