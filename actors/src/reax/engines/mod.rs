//! The jobs of the engine track.

pub mod containers;
mod gauge;
pub mod registry;
pub mod screening;
pub mod scripted;
pub mod session;
mod socket;

use std::sync::Mutex;

use anyhow::Result;
use regnal_events::{
    codec,
    reax::engines::{Dossier, Fact, Finding, Job, Model, References, Screen, Session},
};

use self::{
    registry::Registry,
    screening::{Screened, Screener, Stop},
    session::{Runner, Runtime},
};
use super::{draws::read_unless_lost, fetching::MAX_VIOLATIONS};
use crate::{Stage, Surroundings, competition::tidy};

/// What a validator needs for the track.
pub struct Rig {
    pub references: References,
    pub registry: Box<dyn Registry>,
    /// A session that is no longer owed must have ended before the next begins.
    pub runtime: Mutex<Box<dyn Runtime>>,
}

impl Rig {
    pub(super) fn work(&self, surroundings: &Surroundings, job: &Job, is_owed: &dyn Fn() -> bool) -> Result<Fact> {
        match job {
            Job::Screen(job) => {
                let finding =
                    match surroundings.timings.time(Stage::Download, || self.screen(surroundings, job, is_owed)) {
                        Ok(dossier) => Finding::Sound(dossier.into()),
                        Err(error) => match error.downcast()? {
                            Stop::Unreachable => Finding::Unreachable,
                            Stop::Refused(violations) => {
                                Finding::Refused(violations.iter().take(MAX_VIOLATIONS).map(|it| tidy(it)).collect())
                            }
                        },
                    };
                Ok(Fact::Screened { entry: job.entry, finding })
            }
            Job::Measure(session) => self.measure(surroundings, session, is_owed),
        }
    }

    fn screen(
        &self,
        Surroundings { sandbox, data, .. }: &Surroundings,
        job: &Screen,
        is_owed: &dyn Fn() -> bool,
    ) -> Result<Dossier> {
        let screener = Screener { registry: &*self.registry, sandbox, rules: &job.rules, is_owed };
        let Screened { build, contents, proofs } = screener.screen(&job.image, Some(job.entry.hotkey))?;
        let earlier = job
            .earlier
            .iter()
            .map(|(entry, digest)| anyhow::Ok((*entry, read_unless_lost(data, digest)?.unwrap_or_default())));
        let reuse = contents.reuse(&job.rules.images, earlier)?;
        Ok(Dossier {
            build,
            contents: data.evidence().put(codec::encode(&contents).as_slice())?,
            parents: contents.parents.iter().map(|parent| (parent.uid, parent.digest)).collect(),
            proofs,
            reuse,
        })
    }

    fn measure(
        &self,
        Surroundings { secret, data, .. }: &Surroundings,
        session: &Session,
        is_owed: &dyn Fn() -> bool,
    ) -> Result<Fact> {
        let runtime = self.runtime.lock().expect("a panic ends the process");
        let Session { build, rules, references, seconds, .. } = session;
        let progress = |model: &Model, reading: &_| tracing::debug!(model.name, ?reading);
        // A container keeps nothing and reaches nobody, so a session that is run again may have the same items.
        let seed = secret.derive(&format!("session/{}", session.items_of));
        let (legs, transcript) =
            Runner { runtime: &**runtime, build, rules, references, seconds: *seconds, is_owed, progress: &progress }
                .run(seed)?;
        Ok(Fact::Measured {
            session: session.number,
            transcript: data.evidence().put(codec::encode(&transcript).as_slice())?,
            legs,
        })
    }
}
