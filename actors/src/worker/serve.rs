//! The child's side: confines itself, then does its one duty. It never opens the log.

use std::{
    io::{stdin, stdout},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regnal_engine::{DeviceId, Engine, Manifest, Package, Task, package};
use regnal_events::{
    Digest, codec,
    gas::{Lane, Limits},
};
use regnal_storage::{DataDir, durable};
use walkdir::WalkDir;

use super::{
    Transcoders, classifying,
    confinement::Cell,
    deciding, language, layers,
    protocol::{Answer, Detection, Duty, Outputs, Reply, Setup, receive, send},
    transcoding, watching,
};

pub fn serve() -> Result<()> {
    let Setup { duty, bounds } = receive(stdin().lock())?;
    let enter = |cell: Cell| reply(&Reply::Confined(cell.enter(bounds)));
    match duty {
        Duty::Run { device, data, manifest, suite, lane } => {
            let (device, data) = (device.parse().map_err(anyhow::Error::msg)?, DataDir::new(data));
            let manifest = read_manifest(&data, &manifest)?.beside(&suite, &data.samples());
            let transcoders = Transcoders::of_child(bounds, lane != Lane::Image)?;
            // One file at a time, since a dataset's folder may hold the wallet too, or links to elsewhere.
            enter(cell_for_runs(
                device,
                data.cache(),
                manifest.files().chain([data.packages().dir().into()]).collect(),
            )?);
            return run(
                &Engine::open(device, &data.cache())?.keeping_samples().transcoding_with(transcoders),
                &data,
                &manifest,
            );
        }
        Duty::Classify { device, cache, packages, lane } => {
            let (device, transcoders) =
                (device.parse().map_err(anyhow::Error::msg)?, Transcoders::of_child(bounds, lane != Lane::Image)?);
            enter(cell_for_runs(device, cache.clone(), packages.clone())?);
            return classifying::serve(&Engine::open(device, &cache)?.transcoding_with(transcoders), &packages, reply);
        }
        Duty::Align(showing) => {
            enter(Cell {
                readable: [with_links(&showing.clip), vec![showing.spool.clone()]].concat(),
                ..Cell::default()
            });
            reply(&Reply::Aligned(showing.answer().map_err(|error| format!("CLIP cannot be run: {error:#}"))));
        }
        Duty::Transcode => return transcoding::serve(bounds),
        Duty::Answer { device, data, run } => {
            let (device, data) = (device.parse().map_err(anyhow::Error::msg)?, DataDir::new(data));
            let sheet = crate::competition::read_evidence(&data, &run.sheet)?;
            enter(cell_for_runs(device, data.cache(), vec![data.repo_files(&run.model.key())])?);
            let answer = language::answer(device, &data, &run, &sheet, &|progress| reply(&Reply::Progress(progress)));
            reply(&Reply::Done(answer.map_err(|error| format!("{error:#}"))));
        }
        Duty::Watch { device, cache, model, rules } => {
            let device = device.parse().map_err(anyhow::Error::msg)?;
            // In a hub client's folder, each file is a link to somewhere else.
            enter(cell_for_runs(device, cache.clone(), with_links(&model))?);
            watching::serve(device, &cache, &model, &rules, reply);
        }
        Duty::Decide { device, cache, model, rules } => {
            let device = device.parse().map_err(anyhow::Error::msg)?;
            enter(cell_for_runs(device, cache.clone(), with_links(&model))?);
            deciding::serve(device, &cache, &model, &rules, reply);
        }
        Duty::ListLayer { most_bytes, most_files } => {
            enter(Cell::default());
            reply(&Reply::Listed(layers::list(most_bytes, most_files)));
        }
        Duty::Survey { device, cache } => {
            let device = device.parse().map_err(anyhow::Error::msg)?;
            enter(cell_for_runs(device, cache.clone(), Vec::new())?);
            reply(&Reply::Surveyed(Engine::open(device, &cache).map(|engine| engine.hardware().clone())));
        }
        Duty::Inquire(inquiry) => {
            enter(Cell { readable: inquiry.dirs(), ..Cell::default() });
            reply(&Reply::Found(inquiry.answer()));
        }
        Duty::Inspect { path, label, limits } => {
            enter(Cell { readable: vec![path.clone()], ..Cell::default() });
            reply(&Reply::Inspected(
                Package::inspect(&path, &label, &limits).map(|package| (package.name, package.lane)),
            ));
        }
        Duty::Probe(targets) => {
            let parent = std::os::unix::process::parent_id();
            enter(Cell::default());
            reply(&Reply::Probed(targets.attempt(parent)));
        }
    }
    Ok(())
}

fn with_links(dir: &Path) -> Vec<PathBuf> {
    let links = WalkDir::new(dir).into_iter().flatten().filter(|entry| entry.path_is_symlink());
    links.map(walkdir::DirEntry::into_path).chain([dir.into()]).collect()
}

fn cell_for_runs(device: DeviceId, cache: PathBuf, readable: Vec<PathBuf>) -> Result<Cell> {
    durable::create_dir(&cache)?;
    // A validator does without these, and its children inherit that. Kernels are faster with them.
    _ = rustix::thread::disable_transparent_huge_pages(false);
    Ok(Cell { readable, writable: vec![cache], has_gpu: device != DeviceId::Cpu })
}

fn run(engine: &Engine, data: &DataDir, manifest: &Manifest) -> Result<()> {
    while let Ok(orders) = receive::<Vec<Detection>>(stdin().lock()) {
        let packages: Vec<_> = orders.iter().map(|order| open(data, order)).collect();
        let only = orders.first().and_then(|order| order.only.as_deref());
        let shard =
            only.map(|only| manifest.shard(only).context("the shard has samples that are not listed")).transpose()?;
        let tasks = orders.iter().zip(&packages).filter_map(|(order, package)| {
            let &Detection { kind, file_hash, time_limit, tolerated, .. } = order;
            Some(Task {
                package: package.as_ref().ok()?,
                kind,
                // Each shard would read and write all of the model's cached outputs.
                file_hash: shard.is_none().then_some(file_hash),
                time_limit: Some(time_limit),
                tolerated,
            })
        });
        let mut outputs = engine
            .run_timed(shard.as_ref().unwrap_or(manifest), &tasks.collect::<Vec<_>>(), &|progress| {
                reply(&Reply::Progress(progress))
            })
            .into_iter();
        for package in packages {
            let answer = package.and_then(|package| {
                let (outputs, spent) = outputs.next().context("no outputs")?;
                Ok(Answer { profile: engine.profile(&package), outputs: outputs.map(Outputs::Samples), spent })
            });
            reply(&Reply::Done(answer.map_err(|error| format!("{error:#}"))));
        }
    }
    Ok(())
}

/// The package has passed inspection, so if it does not open now, the fault is ours.
fn open(data: &DataDir, order: &Detection) -> Result<Package> {
    let path = data.packages().path(&order.file_hash);
    ensure!(
        package::file_hash(&path)? == order.file_hash,
        "{} is damaged; delete it, and a validator fetches it again",
        path.display()
    );
    Ok(Package::open(&path, "a model", &Limits::NONE)?)
}

pub fn read_manifest(data: &DataDir, digest: &Digest) -> Result<Manifest> {
    let missing = || {
        format!(
            "the window's manifest, {}, is missing; restore it, or open a new version",
            data.evidence().path(digest).display()
        )
    };
    Ok(codec::decode(&data.evidence().get(digest)?.with_context(missing)?)?)
}

fn reply(reply: &Reply) {
    if send(stdout().lock(), reply).is_err() {
        // The node is gone, and nobody wants the rest of the run.
        std::process::exit(2);
    }
}
