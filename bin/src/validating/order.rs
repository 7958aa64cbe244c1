use std::path::PathBuf;

use anyhow::{Context, Result};
use regnal_actors::{
    Competition, Directive, Secret,
    validator::control::{self, Consequences},
};
use regnal_config::NodeConfig;
use regnal_events::{
    self as events, Block, Hotkey, Quarantine, Seconds, Start, Time,
    reax::{Image, Revision, engines},
    with_rulebook,
};
use regnal_storage::DataDir;
use serde_json::json;

use super::ConfigArg;
use crate::{
    output::{Output, Verdict, percent},
    research::moment::parse_time,
};

/// Give a running validator an order. It goes into the public log, with its reason
#[derive(clap::Args)]
#[command(after_help = "Example: regnal order block 5Grw... --reason \"trained on a leaked holdout\" --dry-run")]
pub struct Order {
    #[command(subcommand)]
    action: Action,
    /// Why. Anyone will be able to read this, for ever
    #[arg(long, global = true, value_name = "TEXT")]
    reason: Option<String>,
    /// Show what would follow, and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Record the rules that the configuration's [set] now gives
    #[command(after_help = "Example: regnal order rules --from 2027-03-01T14:30 --reason \"a wider margin\"")]
    Rules {
        /// The block from which they apply, or a time such as 2027-01-31T14:30. It must not have passed
        #[arg(long, value_name = "BLOCK|TIME", value_parser = start)]
        from: Start,
    },
    /// Open a benchmark version, on which the king must defend its title. Under REAX, install a pool; under Witness, evaluate by this file
    #[command(after_help = "Example: regnal order open week-12.yaml --reason \"this week's data\"")]
    Open {
        suite: PathBuf,
        /// Open nothing: only tell the node that a suite that it has used is now here
        #[arg(long)]
        moved: bool,
    },
    /// Cancel the version being drawn or, if there is none, close the current one. Under Witness, only follow
    #[command(after_help = "Example: regnal order withdraw video --reason \"a dataset is mislabelled\"")]
    Withdraw {
        #[arg(default_value = "image")]
        lane: String,
    },
    /// Stop evaluating. The chain is still followed, and weights are still set
    #[command(after_help = "Example: regnal order pause --reason \"changing a GPU\"")]
    Pause,
    /// Evaluate again
    #[command(after_help = "Example: regnal order resume --reason \"the GPU is changed\"")]
    Resume,
    /// Refuse a hotkey's submissions, take its crown and pay it nothing
    #[command(after_help = "Example: regnal order block 5Grw... --reason \"trained on a leaked holdout\"")]
    Block { hotkey: Hotkey },
    /// Let a blocked hotkey compete and be paid again
    #[command(after_help = "Example: regnal order unblock 5Grw... --reason \"the appeal is upheld\"")]
    Unblock { hotkey: Hotkey },
    /// Strike out the result of a hotkey's latest model, and run it again
    #[command(after_help = "Example: regnal order void 5Grw... --reason \"a faulty GPU ran it\"")]
    Void { hotkey: Hotkey },
    /// Publish the samples and outputs of a holdout that the latest version does not use
    #[command(after_help = "Example: regnal order retire studio-holdout-a --reason \"it has leaked\"")]
    Retire {
        /// Its name in the suite file
        holdout: String,
    },
    /// Under REAX: replace the owner's approvals with those in this file
    #[command(after_help = "Example: regnal order approvals approvals.json --reason \"Friday's awards\"")]
    Approvals { file: PathBuf },
    /// Under REAX: end the review of a hotkey's entry
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    #[command(after_help = "Example: regnal order review 5Grw... --release --reason \"its base is declared\"")]
    Review {
        hotkey: Hotkey,
        /// Let it go on
        #[arg(long, group = "outcome")]
        release: bool,
        /// Close it, and take any place that it holds
        #[arg(long, group = "outcome")]
        reject: bool,
        /// The same, for an engine that reuses files without declaring them. A second time pauses the hotkey
        #[arg(long, group = "outcome")]
        copy: bool,
    },
    /// Under REAX: add a slot
    #[command(after_help = "Example: regnal order slot 2027-03-01T16:30 --reason \"an outage took the last\"")]
    Slot {
        /// Such as 2027-01-31T16:30, in UTC
        #[arg(value_parser = parse_time)]
        at: Time,
        /// Let entries that make its cutoff be confirmed this soon after their first draw
        #[arg(long, value_name = "MINUTES")]
        confirm_after: Option<u32>,
        /// Of the engine track
        #[arg(long, conflicts_with = "confirm_after")]
        engine: bool,
    },
    /// Under REAX: hold an engine's award until its source is published, or end the hold
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    #[command(after_help = "Example: regnal order source 5Grw... --published --reason \"the rebuild matches\"")]
    Source {
        hotkey: Hotkey,
        /// Its place is not paid, whatever the owner has approved
        #[arg(long, group = "outcome")]
        hold: bool,
        /// As `regnal reax engine compare` shows
        #[arg(long, group = "outcome")]
        published: bool,
    },
    /// Under REAX: give the engine title to an image that won it elsewhere
    #[command(
        after_help = "Example: regnal order seat-engine 5Grw... ghcr.io/OWNER/NAME@sha256:DIGEST --score 1.4 --reason \"the sitting champion\""
    )]
    SeatEngine {
        hotkey: Hotkey,
        /// REGISTRY/NAME@sha256:DIGEST
        image: Image,
        /// The score that it holds
        #[arg(long)]
        score: f64,
    },
    /// Under REAX: give the title to entries that won it elsewhere. Earlier titles move down a place
    #[command(after_help = "Example: regnal order seat 5Grw...=OWNER/NAME@COMMIT --reason \"the sitting champion\"")]
    Seat {
        /// Several are co-champions
        #[arg(required = true, value_name = "SS58=OWNER/NAME@COMMIT", value_parser = member)]
        members: Vec<(Hotkey, Revision)>,
        /// When it ends, wherever it then stands
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        until: Option<Time>,
    },
    /// Refuse a remote worker any work, or give it work again
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    #[command(after_help = "Example: regnal order worker east-0 --set-aside --reason \"its memory is faulty\"")]
    Worker {
        /// As under [workers.keys]
        name: String,
        /// Its shards of the runs under way are made again
        #[arg(long, group = "outcome")]
        set_aside: bool,
        #[arg(long, group = "outcome")]
        reinstate: bool,
    },
    /// Try every failing job again now
    #[command(after_help = "Example: regnal order retry --reason \"the disk is back\"")]
    Retry,
    /// Burn all emission, whoever has earned it
    #[command(after_help = "Example: regnal order burn --reason \"the benchmark has leaked\"")]
    Burn {
        /// Pay by the rules again
        #[arg(long)]
        end: bool,
    },
    /// Hide from the rules a change on chain that makes them panic. The alarm gives the arguments
    #[command(after_help = "Example: regnal order quarantine 4200100 --hotkey 5Grw... --reason \"it stops the node\"")]
    Quarantine {
        block: u64,
        /// Whose changes [default: everyone's]
        #[arg(long)]
        hotkey: Option<Hotkey>,
    },
}

fn start(text: &str) -> Result<Start, &'static str> {
    text.parse().map(|block| Start::Block(Block(block))).or_else(|_| parse_time(text).map(Start::Time))
}

fn member(text: &str) -> Result<(Hotkey, Revision), &'static str> {
    let (hotkey, model) = text.split_once('=').ok_or("write SS58=OWNER/NAME@COMMIT")?;
    Ok((hotkey.trim().parse()?, model.trim().parse()?))
}

impl Order {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (config, dry_run) = (self.config.read()?, self.dry_run);
        if let Action::Open { suite, moved: true } = &self.action {
            with_rulebook!(config.rules.rulebook, R => relocate::<R>(&config, &Directive::open(suite), dry_run))?;
            output.record(&json!({"recorded": false, "moved": !dry_run}))?;
            return output
                .say(format_args!(
                    "Versions drawn from this suite {} its datasets beside {}",
                    if dry_run { "would find" } else { "now find" },
                    suite.display()
                ))
                .map(|()| Verdict::Done);
        }
        let Consequences { sentences, shares } = with_rulebook!(config.rules.rulebook, R => self.give::<R>(&config))?;
        let changes =
            shares.iter().map(|(payee, before, after)| json!({"payee": payee, "before": before, "after": after}));
        output.record(&json!({"recorded": !dry_run, "sentences": sentences, "shares": changes.collect::<Vec<_>>()}))?;
        sentences.iter().try_for_each(|sentence| output.say(sentence))?;
        for (payee, before, after) in shares {
            output.say(format_args!(
                "The share of {payee} goes from {} to {}, in a row chosen at once",
                percent(before),
                percent(after)
            ))?;
        }
        output.say(if dry_run { "This was a dry run, and nothing has changed" } else { "The order is recorded" })?;
        Ok(Verdict::Done)
    }

    fn give<R: Competition>(self, config: &NodeConfig) -> Result<Consequences> {
        let reason = self.reason.or(self.dry_run.then(|| "no reason yet".into()));
        let reason = reason.context("an order needs --reason, which is published")?;
        let (data, rules) = (DataDir::new(&config.data), config.rules::<R>()?);
        let give = |order: events::Order<R>| control::order(&data, &order, &reason, self.dry_run);
        let directive = match self.action {
            Action::Rules { from } => {
                return give(events::Order::ChangeRules { from, rules: rules.into() });
            }
            Action::Pause => return give(events::Order::Pause),
            Action::Resume => return give(events::Order::Resume),
            Action::Burn { end } => return give(events::Order::Burn(!end)),
            Action::Quarantine { block, hotkey } => {
                return give(events::Order::Quarantine(Quarantine { block: Block(block), hotkey }));
            }
            Action::Worker { name, set_aside, .. } => {
                let key = config.workers.as_ref().and_then(|workers| workers.keys.get(&name));
                return give(events::Order::SetAside(
                    *key.with_context(|| format!("[workers.keys] has no {name:?}"))?,
                    set_aside,
                ));
            }
            Action::Retry => return give(events::Order::Retry),
            Action::Retire { holdout } => Directive::Retire { holdout },
            Action::Open { suite, .. } => Directive::Open { suite },
            Action::Withdraw { lane } => Directive::Withdraw { lane },
            Action::Approvals { file } => {
                Directive::Approvals(std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?)
            }
            Action::Review { hotkey, copy: true, .. } => Directive::Engine(engines::Order::Copy(hotkey)),
            Action::Source { hotkey, hold, .. } => Directive::Engine(engines::Order::Source { hotkey, is_held: hold }),
            Action::SeatEngine { hotkey, image, score } => {
                Directive::Engine(engines::Order::Seat { hotkey, image, score })
            }
            Action::Slot { at, engine: true, .. } => Directive::Engine(engines::Order::Slot(at)),
            Action::Review { hotkey, release, .. } => Directive::Review { hotkey, is_released: release },
            Action::Slot { at, confirm_after, .. } => {
                Directive::Slot { at, confirm_after: confirm_after.map(|minutes| Seconds(60 * u64::from(minutes))) }
            }
            Action::Seat { members, until } => Directive::Seat { members, until },
            Action::Block { hotkey } => Directive::Block(hotkey),
            Action::Unblock { hotkey } => Directive::Unblock(hotkey),
            Action::Void { hotkey } => Directive::Void(hotkey),
        };
        let order = R::direct(&data, &Secret::read(&data)?, &rules, &directive)?;
        if !self.dry_run {
            // An order that would be refused must leave no trace.
            control::order::<R>(&data, &events::Order::Rulebook(order.clone()), &reason, true)?;
            R::prepare(&data, &directive, &order)?;
        }
        give(events::Order::Rulebook(order))
    }
}

/// Where files are is not the log's concern, so this is no event.
fn relocate<R: Competition>(config: &NodeConfig, directive: &Directive, dry_run: bool) -> Result<()> {
    let data = DataDir::new(&config.data);
    let order = R::direct(&data, &Secret::read(&data)?, &config.rules::<R>()?, directive)?;
    if dry_run { Ok(()) } else { R::prepare(&data, directive, &order) }
}
