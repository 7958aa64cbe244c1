//! The one job of a validator that follows another: auditing its log.

use std::path::Path;

use anyhow::{Result, bail};
use regnal_audit::{Request, audit};
use regnal_config::Scenario;
use regnal_events::{
    Rulebook,
    follow::{Fact, Follow, Never, Read, Reading, Rules},
    with_rulebook,
};
use regnal_storage::{DataDir, replay::rulebook_of};

use crate::{
    Cast, Competition, Directive, Secret, Surroundings, View,
    competition::tidy,
    worker::{Answer, Order},
};

impl Competition for Follow {
    const RUNS_MODELS: bool = false;

    fn fetch(surroundings: &Surroundings, _: &dyn Fn() -> View<Self>, Read { leader, subnet }: &Read) -> Result<Fact> {
        let data = &surroundings.data;
        let request = Request {
            log: leader.url.clone().into(),
            hotkey: Some(leader.hotkey),
            state: Some(data.audits()),
            is_incremental: true,
            cache: data.cache(),
            ..Request::default()
        };
        let mut found = None;
        let report = audit(&request, |audit| {
            with_rulebook!(rulebook_of(audit.history.source())?.as_str(), R => {
                let state = audit.decisions::<R>()?;
                found = Some((R::NAME, state.chain().subnet(), state.chain().block(), state.payout()));
            });
            Ok(())
        })?;
        Ok(match (report.findings.first(), found) {
            (Some(finding), _) => {
                Fact::Failed(tidy(&finding.to_string().replace(&*data.root().to_string_lossy(), "DATA")))
            }
            // Nothing in such a log can be checked, and two of them could follow each other.
            (_, Some((Self::NAME, ..))) => {
                Fact::Failed("it is itself a follower's; follow the validator that it follows".into())
            }
            (_, Some((_, None, ..)) | None) => bail!("the followed log has not yet reached a chain"),
            (_, Some((_, theirs, ..))) if theirs != *subnet => Fact::Failed("it is of another subnet or chain".into()),
            (_, Some((_, _, block, payout))) => {
                Fact::Passed(Reading { size: report.events, root: report.root.unwrap_or_default(), block, payout })
            }
        })
    }

    fn freeze(_: &Surroundings, job: &Never) -> Result<Fact> {
        match *job {}
    }

    fn order(_: &Surroundings, job: &Never) -> Result<Order> {
        match *job {}
    }

    fn measure(_: &Surroundings, job: &Never, _: Answer) -> Result<Fact> {
        match *job {}
    }

    fn direct(_: &DataDir, _: &Secret, _: &Rules, _: &Directive) -> Result<Never> {
        bail!("a follower has no benchmark, kings or miners of its own; those are its leader's")
    }

    fn prepare(_: &DataDir, _: &Directive, order: &Never) -> Result<()> {
        match *order {}
    }

    fn cast(_: &Scenario, _: &Path) -> Result<Cast> {
        bail!("a follower has no miners of its own")
    }
}
