//! Running a sample of a recorded run again. It needs the sealed evidence, since that holds the items.

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use regnal_actors::packages::{Copy, Hosts, ModelHost, Repo, Shelf, Supplier};
use regnal_audit::{Audit, Depth, Rerun};
use regnal_engine::{
    Fault,
    language::{Answering, Checkpoint, Role, TextEngine, hashes, listing},
};
use regnal_events::{
    Block, Digest, Need, Profile,
    audit::Finding,
    codec,
    evidence::Inventory,
    reax::{
        Draw, Fact, Item, Limits, Outcome, Reax, Responses, Seat, Sheet, draw_seal,
        evaluation::{marks::questions, prompt::probabilities},
    },
};
use regnal_storage::replay::walk;

use crate::{
    auditing::{fetch::ChoiceArgs, rerun::detectable},
    running::progress::Bar,
};

/// In logits, when both runs are in fp32.
const FP32_TOLERANCE: f64 = 1e-2;
/// Otherwise: the distance at which REAX's inference lane takes an answer for another model's.
const REDUCED_TOLERANCE: f64 = 2.0;

struct Recorded {
    event: u64,
    block: Block,
    draw: Draw,
    seat: Seat,
    profile: Profile,
    responses: Digest,
}

/// The largest difference between two answers' logits, with each side's mean taken out.
fn distance(a: &Option<Vec<f32>>, b: &Option<Vec<f32>>, temperature: f64) -> f64 {
    let answer = |logits: &[f32]| probabilities(logits.iter().copied().map(f64::from), temperature);
    match (a, b) {
        (Some(a), Some(b)) if a.len() == b.len() && a.iter().all(|logit| logit.is_finite()) => {
            temperature * regnal_events::reax::distance::distance(&answer(a), &answer(b))
        }
        (None, None) => 0.0,
        _ => f64::from(f32::MAX),
    }
}

pub struct Rerunner<'a> {
    pub choice: &'a ChoiceArgs,
    pub engine: TextEngine,
    pub tolerance: Option<f64>,
    pub samples: u64,
}

impl Rerunner<'_> {
    pub fn check(&self, audit: &mut Audit) -> Result<()> {
        let (mut runs, mut inventory, seed) = (Vec::new(), Inventory::default(), self.choice.seed());
        let state = walk::<Reax>(audit.history.source(), |event, state, happened| {
            inventory.see(state, happened);
            if let (Some(Fact::Ran { seat, profile, outcome: Outcome::Answered(responses), .. }), Some(draw)) =
                (happened.fact(), state.rulebook().draw())
            {
                let (block, profile) = (state.chain().block(), profile.clone());
                runs.extend(draw.seats.get(*seat).map(|seat| Recorded {
                    event,
                    block,
                    draw: draw.clone(),
                    seat: seat.clone(),
                    profile,
                    responses: *responses,
                }));
            }
        })?;
        let (mut rng, reigns) = (Rng::with_seed(seed), regnal_events::Rulebook::reigns(state.rulebook()));
        let is_crowned = |run: &Recorded| reigns.iter().any(|reign| reign.file_hash == run.seat.hashes.named);
        let (candidates, wanted) =
            self.choice.order(runs.iter().collect(), |run| run.event, |run| (false, is_crowned(run)), &mut rng)?;
        let (shelf, hosts) = self.choice.shelf()?;
        let (mut done, mut unavailable) = (0, Vec::new());
        for run in candidates {
            if done == wanted || unavailable.contains(&&run.seat.model) {
                continue;
            }
            let read = |digest: &Digest| audit.history.evidence(&inventory, &draw_seal(run.draw.number), digest);
            let Some((sheet, responses)) = read(&run.draw.sheet.unwrap_or_default().0)?.zip(read(&run.responses)?)
            else {
                audit.report.not_checked.push(
                    "any run, since the items are sealed: ask the validator for `regnal export --evidence`".into(),
                );
                break;
            };
            let rerun = fetch(&shelf, &hosts, &run.seat).and_then(|copy| {
                self.compare(run, &copy, codec::decode(&sheet)?, codec::decode(&responses)?, &mut rng)
            });
            match rerun {
                Ok(Ok(rerun)) => {
                    let problem = format!(
                        "{} of {} answers of {} cannot be reproduced",
                        rerun.mismatches, rerun.samples, rerun.run
                    );
                    audit
                        .report
                        .findings
                        .extend((rerun.mismatches > 0).then(|| Finding::at(run.event, run.block, problem)));
                    audit.report.reruns.push(Rerun { seed, ..rerun });
                    audit.report.reach(Depth::Observations);
                    done += 1;
                }
                Ok(Err(problem)) => audit.report.findings.push(Finding::at(run.event, run.block, problem)),
                Err(error) => {
                    audit.report.not_checked.push(format!("the runs of {}: {error:#}", run.seat.model));
                    unavailable.push(&run.seat.model);
                }
            }
        }
        Ok(())
    }

    /// The inner error is a finding.
    fn compare(
        &self,
        run: &Recorded,
        copy: &Copy,
        sheet: Sheet,
        responses: Responses,
        rng: &mut Rng,
    ) -> Result<Result<Rerun, String>> {
        let checkpoint = match Checkpoint::open(&copy.dir(), &Limits::NONE).map_err(Fault::from) {
            Err(Fault::Broken(reason)) => {
                return Ok(Err(format!("{} is recorded with answers, but cannot give any: {reason}", run.seat.model)));
            }
            checkpoint => checkpoint?,
        };
        if hashes::of(&checkpoint.blueprint.shards)? != run.seat.hashes {
            return Ok(Err(format!("the tensors of {} do not have the hashes that the log gives", run.seat.model)));
        }
        let all = questions(&sheet.items).zip(&responses.letters);
        let mut chosen: Vec<_> = all
            .map(|((item, question), letters)| (Item { questions: vec![question.clone()], ..item.clone() }, letters))
            .collect();
        let available = chosen.len() as u64;
        ensure!(available > 0, "the draw has no questions");
        rng.shuffle(&mut chosen);
        chosen.truncate(self.samples as usize);
        let ((items, recorded), bar): ((Vec<_>, Vec<_>), _) = (chosen.into_iter().unzip(), Bar::new());
        let mut rules = run.draw.running.clone();
        if run.profile.precision == "fp32" {
            rules.precision = regnal_events::Arithmetic::Fp32;
        }
        let again = self.engine.answer(
            &checkpoint,
            &items,
            Answering { rules: &rules, fingerprint: None, progress: &|progress| bar.show(progress) },
        )?;

        let is_exact =
            [&self.engine.profile(rules.precision), &run.profile].iter().all(|profile| profile.precision == "fp32");
        let tolerance = self.tolerance.unwrap_or(if is_exact { FP32_TOLERANCE } else { REDUCED_TOLERANCE });
        let distances: Vec<_> = recorded
            .into_iter()
            .zip(&again)
            .map(|(recorded, again)| distance(recorded, again, run.draw.scoring.temperature))
            .collect();
        let samples = distances.len() as u64;
        Ok(Ok(Rerun {
            event: run.event,
            run: format!("{} on draw {}", super::annals::short(&run.seat.model), run.draw.number),
            seed: 0,
            samples,
            available,
            total: available,
            mismatches: distances.iter().filter(|distance| **distance > tolerance).count() as u64,
            largest_difference: distances.into_iter().fold(0.0, f64::max),
            tolerance,
            detectable_share: detectable(samples, available) as f64 / available as f64,
        }))
    }
}

fn fetch<'a>(shelf: &'a Shelf, host: &Hosts, seat: &'a Seat) -> Result<Copy<'a>> {
    // A log is a stranger's text, and this becomes a path and an address.
    seat.model.to_string().parse::<regnal_events::reax::Revision>().map_err(|_| anyhow!("that is no revision"))?;
    let Repo::Listed(files) = host.repo(&seat.model)? else {
        anyhow::bail!("the hub does not have it; for a folder of repositories, pass --store")
    };
    ensure!(listing::violations(&files.listed(), Role::Base, &Limits::NONE).is_empty(), "it is no model");
    let (copy, supplier) = (
        shelf.copy_of(&seat.model)?,
        Supplier { host, limits: &Limits::NONE, needs: &|_| Need::Later, is_owed: &|| true },
    );
    copy.fetch(&files, |_| true, supplier)?.ok().context("the hub refuses its files")?;
    Ok(copy)
}
