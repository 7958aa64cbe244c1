//! The jobs of GAS.

use std::{io, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use regnal_config::Adoption;
use regnal_engine::{Fault, Package, Suite, package};
use regnal_events::{
    Digest, Hotkey, codec,
    gas::{self, Commitment, Fact, Fetch, Fetched, Freeze, Gas, Inspection, Lane, Outcome, Rules, Run},
};
use regnal_storage::{
    DataDir,
    durable::{self, Access},
};

use crate::{
    Competition, Directive, Secret, Stage, Surroundings, View,
    packages::Wanted,
    worker::{Answer, Order, read_manifest},
};

/// A reason can quote a miner's text, and the log keeps it for ever.
const MAX_REASON: usize = 500;

impl Competition for Gas {
    fn fetch(surroundings: &Surroundings, latest: &dyn Fn() -> View<Gas>, job: &Fetch) -> Result<Fact> {
        Ok(Fact::Fetched { submission: job.submission, fetched: download(surroundings, latest, job)? })
    }

    fn freeze(surroundings: &Surroundings, job: &Freeze) -> Result<Fact> {
        let (lane, version) = (job.draw.lane, job.version);
        let path = surroundings.data.suite(&job.suite)?;
        let suite = Suite::read(&path)?;
        ensure!(
            salted(&surroundings.secret, &suite) == job.suite,
            "{} has changed since it was announced",
            path.display()
        );
        let manifest = suite.freeze(&job.draw, surroundings.secret.derive(&format!("draw/{lane}/{version}")))?;
        let digest = surroundings.data.evidence().put(codec::encode(&manifest).as_slice())?;
        Ok(Fact::Frozen(manifest.window(lane, version, digest)))
    }

    fn order(surroundings: &Surroundings, job: &Run) -> Result<Order> {
        Ok(Order {
            suite: surroundings.data.suite(&job.suite)?,
            manifest: job.window.manifest,
            kind: job.id.kind,
            file_hash: job.file_hash,
            time_limit: Duration::from_secs(job.seconds),
            tolerated: job.tolerated,
        })
    }

    fn measure(surroundings: &Surroundings, job: &Run, Answer { profile, outputs }: Answer) -> Result<Fact> {
        let outcome = match outputs {
            Ok(outputs) => {
                let files = surroundings.data.evidence();
                let manifest = read_manifest(&surroundings.data, &job.window.manifest)?;
                let outputs =
                    manifest.evidence(job.id.kind, outputs, surroundings.secret.derive(&format!("salt/{}", job.id)));
                Outcome::Measured {
                    measurement: outputs.measure(&job.window),
                    evidence: files.put(codec::encode(&outputs).as_slice())?,
                }
            }
            Err(Fault::Broken(reason)) => Outcome::Broken(tidy(&reason)),
            Err(Fault::OutOfTime) => Outcome::OutOfTime,
            Err(Fault::OutOfMemory) => Outcome::OutOfMemory,
            Err(fault @ (Fault::Host(_) | Fault::Unsupported(_))) => return Err(fault.into()),
        };
        Ok(Fact::Ran { run: job.id, profile, outcome })
    }

    fn direct(secret: &Secret, rules: &Rules, directive: &Directive) -> Result<gas::Order> {
        let lane = |name: &str| name.parse::<Lane>().map_err(|problem| anyhow!("the lane {problem}"));
        Ok(match directive {
            Directive::Open { suite } => {
                gas::Order::Open { lane: Lane::Image, suite: salted(secret, &Suite::read(suite)?) }
            }
            Directive::Withdraw { lane: name } => gas::Order::Withdraw(lane(name)?),
            Directive::Block(hotkey) => gas::Order::Block(*hotkey),
            Directive::Unblock(hotkey) => gas::Order::Unblock(*hotkey),
            Directive::Void(hotkey) => gas::Order::Void(*hotkey),
            Directive::Adopt(Adoption { lane: name, places, package }) => {
                let identify = |path: &Path| {
                    let Package { name, lane, .. } = Package::inspect(path, &package::label(path), &rules.limits)
                        .with_context(|| format!("the king's package, {}, cannot be run", path.display()))?;
                    anyhow::Ok(gas::Package { file_hash: package::pack(path, io::sink())?, name, lane })
                };
                gas::Order::Adopt {
                    lane: lane(name)?,
                    places: places.clone(),
                    package: package.as_deref().map(identify).transpose()?,
                }
            }
        })
    }

    fn prepare(data: &DataDir, directive: &Directive, order: &gas::Order) -> Result<()> {
        match (directive, order) {
            (Directive::Open { suite: path }, gas::Order::Open { suite, .. }) => data.note_suite(suite, path)?,
            // A run from the cache would only say the same again.
            (Directive::Void(_), _) => data.forget_outputs()?,
            (Directive::Adopt(Adoption { package: Some(path), .. }), _) => {
                let mut draft = durable::draft(data.root(), Access::Owner)?;
                let file_hash = package::pack(path, &mut draft)?;
                data.packages().adopt(draft.path(), &file_hash)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn commitment(key: String, file_hash: &Digest, hotkey: &Hotkey) -> Vec<u8> {
        Commitment::new(key, file_hash, hotkey).to_string().into_bytes()
    }
}

/// A suite file names the holdouts, so its plain hash would let anyone test a guess at them.
fn salted(secret: &Secret, suite: &Suite) -> Digest {
    secret.derive(&format!("suite/{}", suite.digest))
}

fn download(
    surroundings: &Surroundings,
    latest: &dyn Fn() -> View<Gas>,
    Fetch { submission, commitment, limits }: &Fetch,
) -> Result<Fetched> {
    let is_expected = &|file_hash: &Digest| commitment.binds(file_hash, &submission.hotkey);
    let wanted = Wanted {
        name: Digest::of(submission.to_string()),
        key: &commitment.key,
        limit_mib: limits.package_mib,
        is_expected,
        is_owed: &|| latest().state.rulebook().awaits_fetch(submission),
    };
    let Surroundings { shelf, host, timings, .. } = surroundings;
    let download = match timings
        .time(Stage::Download, || shelf.download(&**host, &wanted, &|file_hash| latest().need(file_hash)))?
    {
        Ok(download) => download,
        Err(reason) => return Ok(Fetched::Missing(tidy(&reason))),
    };
    let file_hash = download.file_hash;

    let inspected = Package::inspect(download.path(), &package::label(Path::new(&commitment.key)), limits);
    let inspection = match inspected {
        Ok(Package { name, lane, .. }) => Inspection::Sound { name, lane },
        Err(Fault::Broken(reason)) => Inspection::Broken(tidy(&reason)),
        Err(Fault::Unsupported(reason)) => Inspection::Unsupported(tidy(&reason)),
        Err(fault) => return Err(fault.into()),
    };
    if matches!(inspection, Inspection::Sound { .. }) && is_expected(&file_hash) {
        download.keep()?;
    }
    Ok(Fetched::Found { file_hash, inspection })
}

fn tidy(reason: &str) -> String {
    reason.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_REASON).collect()
}
