//! The generators' verdicts and arithmetic, as sentences.

use super::{Generators, Outcomes, Reward, RewardRule, Rules, TaskId, Verdict};
use crate::{Hotkey, Names, chain::Chain, story::list};

impl Generators {
    pub(in crate::gas) fn sentence(&self, verdict: &Verdict, names: Names) -> String {
        let whose = |id: &TaskId| {
            let lane = self.tasks.get(id).map_or("task", |task| task.challenge.lane.as_str());
            format!("{}'s {lane} for round {}", names(&id.hotkey), id.round)
        };
        match verdict {
            Verdict::Received(task) => format!("{} is received", whose(task)),
            Verdict::Verified { task, price } => {
                format!("{} is verified, with a price multiplier of {price:.2}", whose(task))
            }
            Verdict::Failed { task, failure } => format!("{} fails: {failure}", whose(task)),
            Verdict::Excused(task) => {
                format!("{} ends with no outcome, since the node may have missed or lost it", whose(task))
            }
            Verdict::Rewarded(rewards) => {
                let earners = rewards.iter().filter(|(_, reward)| reward.score > 0.0);
                format!(
                    "Generators with a score: {}",
                    list(earners.map(|(hotkey, reward)| format!("{} {:.4}", names(hotkey), reward.score)))
                )
            }
        }
    }

    pub(in crate::gas) fn standing(&self, rules: &Rules, chain: &Chain, hotkey: &Hotkey) -> Vec<String> {
        let waits = self.tasks().filter(|task| task.challenge.id.hotkey == *hotkey).map(|task| {
            let what = if task.is_open() { "its delivery" } else { "CLIP" };
            format!("Its challenge of round {} waits for {what}", task.challenge.id.round)
        });
        let mut sentences = Vec::from_iter(waits);
        let Some(record) = self.records.get(hotkey) else { return sentences };
        let (rules, ([image, video], fooling)) = (&rules.rewards, record.counts(&rules.rewards, chain.working()));
        let tell = |outcomes: Outcomes| {
            format!(
                "{} verified and {} failed, at a mean price multiplier of {:.2}",
                outcomes.verified,
                outcomes.failed,
                outcomes.price()
            )
        };
        sentences.push(format!(
            "As a generator, in the last {} working blocks its images have {}, and its videos {}",
            rules.outcome_blocks,
            tell(image),
            tell(video)
        ));
        sentences.push(format!(
            "In the last {}, detectors took its media for real in {} of {} predictions",
            rules.fool_blocks, fooling.fooled, fooling.predictions
        ));
        if let Some(Reward { image_base, video_base, fool_multiplier, reward, score }) = record.reward {
            let (share, bonus) = (rules.video_share, if rules.rule == RewardRule::Bonus { "1 + " } else { "" });
            sentences.push(format!(
                "Its latest reward is ({:.2} × {image_base:.4} + {share:.2} × {video_base:.4}) × ({bonus}{fool_multiplier:.4}) = {reward:.4}, and its smoothed score {score:.4}",
                1.0 - share
            ));
        }
        sentences
    }
}
