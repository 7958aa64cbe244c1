use std::{env, path::PathBuf, sync::Arc};

use anyhow::{Result, bail};
use regnal_actors::{
    Competition, Notice, Quantiles, Stage, Surroundings, Workforce, end_process_on_panic, remote::Fleet,
    simulation::Simulation,
};
use regnal_config::{Scenario, Workers};
use regnal_engine::DeviceChoice;
use regnal_events::{Rulebook, State, with_rulebook};
use regnal_storage::DataDir;

use super::progress::Bar;
use crate::{
    output::{Output, Verdict, percent, printable},
    research::history,
};

/// Run the real node on an embedded chain, with scripted submissions. Run again, it resumes
#[derive(clap::Args)]
#[command(after_help = "Example: regnal simulate scenario.toml --data data")]
pub struct Simulate {
    /// A TOML file: see docs/simulation.md
    pub scenario: PathBuf,
    /// The node's data directory
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,
    /// auto, cpu or cuda:N. auto takes every GPU, or the CPU if there is none
    #[arg(long, default_value = "auto")]
    pub device: DeviceChoice,
    /// Run models on the remote workers under [workers] in this TOML file, such as a validator's
    #[arg(long, value_name = "FILE", conflicts_with = "device")]
    pub workers: Option<PathBuf>,
}

impl Simulate {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (scenario, data) = (Scenario::read(&self.scenario)?, DataDir::new(self.data));
        let (names, workforce) = match self.workers.as_deref().map(Workers::read).transpose()? {
            Some(workers) => {
                (Vec::from_iter(workers.keys.keys().cloned()), Workforce::Remote(Fleet::start(&workers, &data)?))
            }
            None => self
                .device
                .resolve()
                .map(|devices| (devices.iter().map(ToString::to_string).collect(), Workforce::Local(devices)))?,
        };
        eprintln!("Running on {}", names.join(", "));
        end_process_on_panic();

        let bar = Bar::new();
        let shown = bar.clone();
        let notify = Arc::new(move |notice| match notice {
            Notice::Progress(progress) => shown.show(progress),
            Notice::Told { block, sentence } => shown.0.suspend(|| {
                let line = format!("block {:>6}  {sentence}", block.0);
                if output.json { eprintln!("{}", printable(&line)) } else { _ = output.say(line) }
            }),
        });
        let rulebook = scenario.rules.rulebook;
        let simulation = Simulation { scenario, data, workforce, program: env::current_exe()?, notify };
        with_rulebook!(rulebook, R => {
            let ended = simulation.run::<R>();
            bar.0.finish_and_clear();
            let (state, surroundings) = ended?;
            summarise(&state, &surroundings, output)
        })
    }
}

fn summarise<R: Competition>(state: &State<R>, surroundings: &Surroundings, output: Output) -> Result<Verdict> {
    output.say("")?;
    history::show(&Rulebook::reigns(state.rulebook()), &Default::default(), output)?;
    let payout = state.payout();
    let paid = payout.shares.iter().map(|(hotkey, share)| vec![surroundings.name(hotkey), percent(*share)]);
    output.table(
        &[&format!("Paid at block {}", state.chain().block()), "Share"],
        paid.chain([vec!["(burned)".into(), percent(payout.burn)]]),
    )?;

    let row = |(stage, Quantiles { count, median_ms, p99_ms, max_ms }): (Stage, _)| {
        [format!("{stage:?}"), count.to_string()]
            .into_iter()
            .chain([median_ms, p99_ms, max_ms].map(|ms| format!("{ms:.2}")))
            .collect()
    };
    let timings = surroundings.timings.quantiles();
    if !timings.is_empty() {
        output.table(&["Stage", "Count", "Median ms", "99% ms", "Most ms"], timings.into_iter().map(row))?;
    }

    let parked: Vec<_> = state.owed().into_iter().filter(|owed| owed.is_parked()).map(|owed| owed.key.0).collect();
    if !parked.is_empty() {
        bail!(
            "these jobs keep failing by the node's fault: {}. Mend the cause given above, and run again",
            parked.join(", ")
        );
    }
    Ok(Verdict::Done)
}
