//! GAS's generators under faults. A miner's conduct follows from its hotkey.

use fastrand::Rng;
use regnal_events::{
    Blocks, Digest, Hotkey, State, Time, codec,
    gas::{Gas, Lane, generators::*},
};

#[derive(PartialEq)]
enum Conduct {
    Honest,
    Unsigned,
    OffPrompt,
    Silent,
}

fn conduct(hotkey: &Hotkey) -> Conduct {
    match Digest::of(hotkey.0).0[0] % 6 {
        0 => Conduct::Unsigned,
        1 => Conduct::OffPrompt,
        2 => Conduct::Silent,
        _ => Conduct::Honest,
    }
}

pub fn shorten(Rules { rounds, rewards, .. }: &mut Rules) {
    (rounds.every, rounds.drawn, rounds.silence_blocks) = (Blocks(30), 3, Blocks(40));
    // By which a generator is paid though it has fooled nobody.
    (rewards.rule, rewards.every, rewards.outcome_blocks) = (RewardRule::Bonus, Blocks(25), Blocks(60));
}

pub fn terms(is_other_clip: bool) -> Terms {
    Terms { anchors: Digest::default(), clip: Digest::of([is_other_clip.into()]), prompts: 9, own_media: 1 }
}

pub fn work(job: &Job) -> Fact {
    match job {
        Job::Draw { round, hotkeys, rules, .. } => {
            let challenge = |&hotkey| Challenge {
                id: TaskId { round: *round, hotkey },
                lane: Lane::Image,
                tier: Tier::Low,
                prompt: Digest::default(),
            };
            let mut challenges = Vec::from_iter(hotkeys.iter().map(challenge));
            Rng::with_seed((*round).into()).shuffle(&mut challenges);
            challenges.truncate(rules.drawn);
            challenges.sort_by_key(|challenge| challenge.id);
            Fact::Drawn { round: *round, at: Time(0), challenges }
        }
        Job::Send { round, challenges } => Fact::Sent {
            round: *round,
            accepted: challenges.iter().map(|it| (it.id.hotkey, Digest::default())).collect(),
        },
        Job::Align { batch, items, .. } => {
            let align = |&(task, _, embedding): &(TaskId, _, _)| {
                let prompt = if conduct(&task.hotkey) == Conduct::OffPrompt { 0.1 } else { 0.3 };
                (task, Some(Alignment { embedding, prompt, nearest: 0.5 }))
            };
            Fact::Aligned { batch: *batch, items: items.iter().map(align).collect() }
        }
        Job::File { shard, .. } => Fact::Filed { shard: *shard },
        Job::Make { round, items, .. } => Fact::Made { round: *round, items: *items },
    }
}

pub fn delivery(state: &State<Gas>, rng: &mut Rng) -> Option<Fact> {
    let is_answered = |task: &&Task| task.is_open() && conduct(&task.challenge.id.hotkey) != Conduct::Silent;
    let task = state.rulebook().generators().tasks().find(is_answered).filter(|_| rng.bool())?.challenge.id;
    let (digest, at) = (Digest::of(codec::encode(&task)), Time(0));
    let credential = match conduct(&task.hotkey) {
        Conduct::Unsigned => Err("it has no manifest".into()),
        _ => Ok(Credential { signer: "OpenAI".into(), model: None, signed_at: Some(at) }),
    };
    let media = Media { digest, glimpses: digest, size: [1024; 2], hashes: vec![digest], credential, at };
    Some(Fact::Delivered { task, delivery: Delivery::Media(media.into()) })
}

pub fn is_fair(verdict: &Verdict) -> bool {
    match verdict {
        Verdict::Verified { task, .. } => conduct(&task.hotkey) == Conduct::Honest,
        Verdict::Failed { task, failure } => matches!(
            (conduct(&task.hotkey), failure),
            (Conduct::Unsigned, Failure::NoCredential(_))
                | (Conduct::OffPrompt, Failure::OffPrompt(_))
                | (Conduct::Silent, Failure::Silent)
        ),
        _ => true,
    }
}
