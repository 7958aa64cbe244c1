//! The jobs of GAS.

mod orders;

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use regnal_config::Scenario;
use regnal_engine::{
    Fault, Manifest, Suite, package,
    suite::{Store, Supply},
};
use regnal_events::{
    Digest, Rulebook, State, codec,
    evidence::Seal,
    gas::{
        self, Chore, Commitment, Fact, Fetch, Fetched, Freeze, Gas, Group, Inspection, Lane, Outcome, Outputs, Rules,
        Run, Window,
    },
};
use regnal_storage::{
    DataDir,
    durable::{self, Access},
};

use crate::{
    Cast, Competition, Directive, Reporter, Secret, Stage, Surroundings, View,
    chain::dev_hotkey,
    competition::{UploadTerms, tidy},
    generators::{self, Challenger},
    packages::Wanted,
    worker::{self, Answer, Detection, Order, read_manifest},
};

/// Another lane's version may have been drawn since a job was made, and not be in use yet.
const SAMPLES_GRACE: Duration = Duration::from_secs(24 * 3600);

impl Competition for Gas {
    fn fetch(surroundings: &Surroundings, latest: &dyn Fn() -> View<Gas>, job: &Fetch) -> Result<Fact> {
        Ok(Fact::Fetched { submission: job.submission, fetched: download(surroundings, latest, job)? })
    }

    fn freeze(surroundings: &Surroundings, chore: &Chore) -> Result<Fact> {
        match chore {
            Chore::Freeze(job) => freeze(surroundings, job),
            Chore::Generators(job) => generators::work(surroundings, job).map(Fact::Generators),
        }
    }

    fn equip(&self, challenger: Option<&Challenger>, _: &crate::reax::Services) -> Result<Vec<gas::Order>> {
        let terms = challenger.map(|challenger| &challenger.terms);
        Ok(Vec::from_iter((terms != self.generators().terms()).then(|| gas::Order::Generators(terms.cloned()))))
    }

    fn callbacks(reporter: Reporter<Self>) -> axum::Router {
        generators::callback::routes(reporter)
    }

    fn scripted(surroundings: &Surroundings, state: &State<Self>) -> Result<Vec<Fact>> {
        Ok(generators::miners::scripted(surroundings, state)?.into_iter().map(Fact::Generators).collect())
    }

    fn order(surroundings: &Surroundings, job: &Run) -> Result<Order> {
        Ok(Order::Detect(Detection {
            suite: surroundings.data.suite(&job.window.suite)?,
            manifest: job.window.manifest,
            lane: job.id.lane,
            kind: job.id.kind,
            file_hash: job.file_hash,
            time_limit: Duration::from_secs(job.seconds),
            tolerated: job.tolerated,
            only: None,
        }))
    }

    fn measure(surroundings: &Surroundings, job: &Run, Answer { profile, outputs, .. }: Answer) -> Result<Fact> {
        let outcome = match outputs {
            Ok(worker::Outputs::Samples(outputs)) => {
                let files = surroundings.data.evidence();
                let manifest = read_manifest(&surroundings.data, &job.window.manifest)?;
                let (outputs, mut evidence) = (manifest.evidence(job.id.kind, outputs), Vec::new());
                for (part, datasets) in
                    job.window.datasets_by_part().iter().enumerate().take(job.window.parts_in(job.id.kind))
                {
                    let salt = surroundings.secret.derive(&format!("salt/{}/{part}", job.id));
                    let rows = outputs.rows.iter().filter(|row| datasets.contains(&row.dataset)).cloned().collect();
                    evidence.push(files.put(codec::encode(&Outputs { salt, rows }).as_slice())?);
                }
                Outcome::Measured { measurement: outputs.measure(&job.window), evidence }
            }
            Ok(_) => bail!("the worker gave outputs of another kind"),
            Err(Fault::Broken(reason)) => Outcome::Broken(tidy(&reason)),
            Err(Fault::OutOfTime) => Outcome::OutOfTime,
            Err(Fault::OutOfMemory) => Outcome::OutOfMemory,
            Err(fault @ (Fault::Host(_) | Fault::Unsupported(_))) => return Err(fault.into()),
        };
        Ok(Fact::Ran { run: job.id, profile, outcome })
    }

    fn read_samples(
        data: &DataDir,
        fact: &Fact,
        seal: &Seal,
        visit: &mut dyn FnMut(&Digest, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let Fact::Frozen(window) = fact else { return Ok(()) };
        let mut outcome = Ok(());
        located(data, window)?.read_datasets(&window.datasets_under(seal), |digest, bytes| {
            outcome = visit(digest, bytes);
            outcome.is_ok()
        })?;
        outcome
    }

    fn missing_packages(view: &View<Self>, data: &DataDir) -> Vec<Fetch> {
        let held = view.state.rulebook().held_packages();
        held.filter(|(file_hash, _)| !data.packages().path(file_hash).exists()).map(|(_, job)| job).collect()
    }

    fn upload_terms(&self) -> Option<UploadTerms> {
        Some(UploadTerms {
            limit_mib: self.rules().limits.package_mib,
            wanted_keys: self.wanted_keys().map(String::from).collect(),
        })
    }

    fn check_samples(&self, data: &DataDir) -> Result<()> {
        for window in Lane::ALL.iter().filter_map(|lane| self.window(*lane)) {
            let manifest = located(data, window)?;
            let first_of = |dataset| manifest.read_datasets(&[dataset], |_, _| false);
            (0..window.datasets.len())
                .try_for_each(first_of)
                .context("a dataset is gone; if it has moved, run `regnal order open --moved SUITE`, and otherwise open a new version")?;
            if manifest.needs_ffmpeg(window.lane) {
                regnal_engine::ffmpeg::version()?;
            }
        }
        Ok(())
    }

    fn direct(data: &DataDir, secret: &Secret, rules: &Rules, directive: &Directive) -> Result<gas::Order> {
        orders::direct(data, secret, rules, directive)
    }

    fn prepare(data: &DataDir, directive: &Directive, order: &gas::Order) -> Result<()> {
        orders::prepare(data, directive, order)
    }

    fn cast(scenario: &Scenario, host: &Path) -> Result<Cast> {
        let is_foreign = scenario.submit.iter().any(|submit| submit.base.is_some() || submit.private);
        ensure!(
            !is_foreign && scenario.approve.is_empty() && scenario.reveal.is_empty() && scenario.release.is_empty(),
            "GAS has no `base`, `private`, [[approve]], [[reveal]] or [[release]]; remove them from the scenario"
        );
        let (mut uploads, mut cast) = (BTreeMap::new(), Cast::default());
        for submit in &scenario.submit {
            if !uploads.contains_key(&submit.package) {
                uploads.insert(&submit.package, upload(&submit.package, host)?);
            }
            let (key, file_hash) = &uploads[&submit.package];
            cast.commitments
                .push(Commitment::new(key.clone(), file_hash, &dev_hotkey(&submit.miner)).to_string().into());
        }
        Ok(cast)
    }
}

fn freeze(surroundings: &Surroundings, job: &Freeze) -> Result<Fact> {
    let (lane, version) = (job.draw.lane, job.version);
    let path = surroundings.data.suite(&job.suite)?;
    let suite = Suite::read(&path)?;
    ensure!(
        orders::salted(&surroundings.secret, &suite) == job.suite,
        "{} has changed since it was announced",
        path.display()
    );
    let Surroundings { data, sources, sandbox, secret, .. } = surroundings;
    // A manifest that is lost spares nothing, since its version cannot be run.
    let in_use = Vec::from_iter(job.in_use.iter().flat_map(|manifest| read_manifest(data, manifest)));
    let store = Store::new(data.samples(), sources.budget_bytes).sparing(&in_use, SAMPLES_GRACE);
    let supply = Supply { store: &store, remote: sources, transcoder: &sandbox.transcoders(), now: job.time };
    let manifest = suite.freeze(&job.draw, secret.derive(&format!("draw/{lane}/{version}")), &supply)?;
    let is_retired =
        |name: &&str| Group::of_dataset(name) == Group::Holdout && surroundings.data.retired().holds(&Digest::of(name));
    if let Some(name) = manifest.dataset_names().find(is_retired) {
        bail!("the holdout {name:?} is retired, and so public; take it out of the suite, and open that");
    }
    let (files, mut window) = (surroundings.data.evidence(), manifest.window(lane, version));
    for datasets in window.datasets_by_part() {
        window.parts.push(files.put(codec::encode(&manifest.listing(&datasets)).as_slice())?);
    }
    Ok(Fact::Frozen(Window { suite: job.suite, manifest: files.put(codec::encode(&manifest).as_slice())?, ..window }))
}

fn located(data: &DataDir, window: &Window) -> Result<Manifest> {
    Ok(read_manifest(data, &window.manifest)?.beside(&data.suite(&window.suite)?, &data.samples()))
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
        is_owed: &|| latest().state.rulebook().wants_package(submission),
    };
    let Surroundings { shelf, host, timings, .. } = surroundings;
    let download = match timings
        .time(Stage::Download, || shelf.download(&**host, &wanted, &|file_hash| latest().need(file_hash)))?
    {
        Ok(download) => download,
        Err(refused) => return Ok(Fetched::Missing(tidy(&refused.reason))),
    };
    let file_hash = download.file_hash;

    let inspected =
        surroundings.sandbox.inspect(download.path(), &package::label(Path::new(&commitment.key)), limits)?;
    let inspection = match inspected {
        Ok((name, lane)) => Inspection::Sound { name: tidy(&name), lane },
        Err(Fault::Broken(reason)) => Inspection::Broken(tidy(&reason)),
        Err(Fault::Unsupported(reason)) => Inspection::Unsupported(tidy(&reason)),
        Err(fault) => return Err(fault.into()),
    };
    if matches!(inspection, Inspection::Sound { .. }) && is_expected(&file_hash) {
        download.keep()?;
    }
    Ok(Fetched::Found { file_hash, inspection })
}

/// Puts a package on the host, and gives its key and hash.
fn upload(path: &Path, host: &Path) -> Result<(String, Digest)> {
    let mut draft = durable::draft(host, Access::Everyone)?;
    let file_hash = package::pack(path, &mut draft)?;
    let key = format!("{file_hash:.16}/{}.zip", package::label(path));
    fs::create_dir_all(durable::parent(&host.join(&key)))?;
    draft.persist(host.join(&key))?;
    Ok((key, file_hash))
}
