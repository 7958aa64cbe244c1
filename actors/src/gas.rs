//! The jobs of GAS.

use std::{io::Read, path::Path, time::Duration};

use anyhow::{Result, ensure};
use regnal_engine::{Fault, Package, Suite, package};
use regnal_events::{
    Digest, Hotkey, codec,
    gas::{Commitment, Fact, Fetch, Fetched, Freeze, Gas, Inspection, Lane, Outcome, Run},
};

use crate::{
    Competition, Secret, Stage, Surroundings,
    worker::{Answer, Order, read_manifest},
};

/// A reason can quote a miner's text, and the log keeps it for ever.
const MAX_REASON: usize = 500;

impl Competition for Gas {
    fn fetch(surroundings: &Surroundings, job: &Fetch) -> Result<Fact> {
        Ok(Fact::Fetched { submission: job.submission, fetched: download(surroundings, job)? })
    }

    fn freeze(surroundings: &Surroundings, job: &Freeze) -> Result<Fact> {
        let (lane, version) = (job.draw.lane, job.version);
        let path = surroundings.suite(&job.suite)?;
        let suite = Suite::read(path)?;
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
            suite: surroundings.suite(&job.suite)?.into(),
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

    fn announcement(secret: &Secret, suite: &Path) -> Result<(Digest, Fact)> {
        let suite = salted(secret, &Suite::read(suite)?);
        Ok((suite, Fact::Announced { lane: Lane::Image, suite }))
    }

    fn commitment(key: String, file_hash: &Digest, hotkey: &Hotkey) -> Vec<u8> {
        Commitment::new(key, file_hash, hotkey).to_string().into_bytes()
    }
}

/// A suite file names the holdouts, so its plain hash would let anyone test a guess at them.
fn salted(secret: &Secret, suite: &Suite) -> Digest {
    secret.derive(&format!("suite/{}", suite.digest))
}

fn download(surroundings: &Surroundings, Fetch { submission, commitment, limits }: &Fetch) -> Result<Fetched> {
    let Some((content, bytes)) = surroundings.host.open(&commitment.key)? else {
        return Ok(Fetched::Missing(tidy(&format!(
            "there is no package under the key {:?}; upload it, then commit again",
            commitment.key
        ))));
    };
    if bytes.div_ceil(1 << 20) > limits.package_mib {
        return Ok(Fetched::Missing(format!("the package is larger than the limit of {} MiB", limits.package_mib)));
    }
    let packages = surroundings.data.packages();
    let staged = surroundings.timings.time(Stage::Download, || packages.stage(content.take(bytes)))?;
    let file_hash = staged.digest;

    let inspected = Package::inspect(staged.path(), &package::label(Path::new(&commitment.key)), limits);
    let inspection = match inspected {
        Ok(Package { name, lane, .. }) => Inspection::Sound { name, lane },
        Err(Fault::Broken(reason)) => Inspection::Broken(tidy(&reason)),
        Err(Fault::Unsupported(reason)) => Inspection::Unsupported(tidy(&reason)),
        Err(fault) => return Err(fault.into()),
    };
    if matches!(inspection, Inspection::Sound { .. }) && commitment.binds(&file_hash, &submission.hotkey) {
        packages.keep(staged)?;
    }
    Ok(Fetched::Found { file_hash, inspection })
}

fn tidy(reason: &str) -> String {
    reason.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_REASON).collect()
}
