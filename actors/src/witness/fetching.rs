//! Getting a miner's model onto the disk, and checking it.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use regnal_engine::Fault;
use regnal_events::{
    Need,
    witness::{Fetch, Manifest, Package, Witness, canonical, manifest},
};
use regnal_storage::durable::{self, Access};

use super::{
    has_hash,
    transport::{Client, Trouble},
};
use crate::{Surroundings, View, competition::tidy, packages::Claim};

/// How long the chain has to show that our own network works.
const PROOF_OF_NETWORK: Duration = Duration::from_secs(90);

/// An error in the inner result is the miner's.
type Got<T> = Result<Result<T, Package>>;

struct Fetcher<'a> {
    job: &'a Fetch,
    surroundings: &'a Surroundings,
    latest: &'a dyn Fn() -> View<Witness>,
    claim: Claim<'a>,
}

/// A model is kept under its challenge, so that to repeat another's manifest gains nothing.
pub(super) fn fetch(surroundings: &Surroundings, latest: &dyn Fn() -> View<Witness>, job: &Fetch) -> Result<Package> {
    let (data, key) = (&surroundings.data, &job.miner.challenge);
    let fetcher = Fetcher { job, surroundings, latest, claim: surroundings.shelf.claim_path(data.repo(key)) };
    durable::create_dir(&data.repo_files(key))?;
    let package = match fetcher.complete()? {
        Ok(manifest) => match surroundings.sandbox.screen(&data.repo_files(key), &manifest)? {
            Ok(()) => Package::Sound(manifest.content()),
            Err(Fault::Broken(reason)) => Package::Broken(tidy(&reason)),
            Err(Fault::Unsupported(reason)) => Package::Unsupported(tidy(&reason)),
            Err(ours) => return Err(ours.into()),
        },
        Err(package) => package,
    };
    match package {
        Package::Broken(_) => fs::remove_dir_all(data.repo(key))?,
        // If it is readmitted, it has a new allowance.
        Package::Unreachable(_) => _ = fs::remove_file(fetcher.clock()),
        _ => {}
    }
    Ok(package)
}

impl Fetcher<'_> {
    fn clock(&self) -> std::path::PathBuf {
        self.claim.path.join("seconds")
    }

    fn parse(&self, bytes: &[u8]) -> Result<Manifest, Package> {
        let manifest = Manifest::parse(bytes).map_err(|unfit| Package::Broken(tidy(&unfit.0)))?;
        if manifest.id() != self.job.miner.submission.manifest {
            Err(Package::Broken("its manifest is not the one that it committed to".into()))
        } else if !self.job.architectures.contains(&manifest.arch) {
            Err(Package::Unsupported(format!("`attempts.architectures` leaves out {}", manifest.arch)))
        } else {
            Ok(manifest)
        }
    }

    /// From what is on disk, the operator's store and the miner's server, in that order.
    fn complete(&self) -> Got<Manifest> {
        let (dir, kept) =
            (self.surroundings.data.repo_files(&self.job.miner.challenge), self.claim.path.join(Manifest::FILE));
        let mirror =
            self.surroundings.host.folder().map(|store| store.join(self.job.miner.submission.manifest.to_string()));
        let at_hand =
            [Some(kept.clone()), mirror.as_ref().map(|mirror| mirror.join(Manifest::FILE))].into_iter().flatten();
        let at_hand = at_hand
            .filter_map(|path| fs::read(path).ok())
            .map(|bytes| self.parse(&bytes))
            .find(|found| !matches!(found, Err(Package::Broken(_))));
        let found = match at_hand {
            Some(found) => found,
            None => self.online(async |client, _| Ok(client.manifest().await))?.and_then(|bytes| self.parse(&bytes)),
        };
        let Ok(manifest) = found else { return Ok(found) };
        durable::write(&kept, &canonical::json(&manifest), Access::Owner)?;
        self.claim.reserve(manifest.bytes(), &|key| (self.latest)().need(key))?;

        for (index, file) in manifest.files.iter().enumerate() {
            let path = dir.join(&file.name);
            durable::create_dir(durable::parent(&path))?;
            if size(&path) >= file.size && !has_hash(&path, &file.sha256)? {
                fs::remove_file(&path)?;
            }
            let had = size(&path);
            if had == file.size {
                continue;
            }
            let mirrored = mirror.as_ref().map(|mirror| mirror.join(&file.name)).filter(|source| source.exists());
            match &mirrored {
                Some(source) => _ = fs::copy(source, &path)?,
                None => match self.download(index, file, &path)? {
                    Ok(()) => {}
                    Err(package) => return Ok(Err(package)),
                },
            }
            if !has_hash(&path, &file.sha256)? {
                fs::remove_file(&path)?;
                match mirrored {
                    Some(source) => bail!("{} is damaged; replace it or remove it", source.display()),
                    None if had > 0 => bail!(
                        "a file that was resumed has the wrong hash, which a crash can cause; it will be fetched whole"
                    ),
                    None => {
                        return Ok(Err(Package::Broken(format!(
                            "{} does not have the hash in its manifest",
                            file.name
                        ))));
                    }
                }
            }
        }
        Ok(Ok(manifest))
    }

    fn download(&self, index: usize, file: &manifest::File, path: &Path) -> Got<()> {
        self.online(async |client, tick| {
            let mut out = File::options().append(true).create(true).open(path)?;
            let take = |bytes: &[u8]| {
                out.write_all(bytes)?;
                anyhow::ensure!(
                    (self.latest)().need(&self.job.miner.challenge) == Need::Now,
                    "it is no longer its turn"
                );
                tick()
            };
            client.file(index, size(path)..file.size, take).await
        })
    }

    /// The time that this takes is charged to the allowance, whenever `work` calls its second argument.
    fn online<T>(
        &self,
        work: impl AsyncFnOnce(&Client, &dyn Fn() -> Result<()>) -> Result<Result<T, Trouble>>,
    ) -> Got<T> {
        let (Fetch { miner, axon, allowance, .. }, surroundings) = (self.job, self.surroundings);
        let unreachable = |reason: &str| Ok(Err(Package::Unreachable(tidy(reason))));
        let Some(address) = *axon else { return unreachable("it has announced no axon") };
        if !surroundings.host.is_local_network() && !regnal_web::is_public(address.ip()) {
            return unreachable("its axon is not on the public internet");
        }
        let signer = surroundings
            .signer
            .as_deref()
            .context("miners serve only signed requests, and the hotkey's file has no secret")?;
        let spent = Duration::from_millis(
            fs::read_to_string(self.clock()).ok().and_then(|text| text.parse().ok()).unwrap_or_default(),
        );
        let (began, left) = (Instant::now(), Duration::from_secs(allowance.0).saturating_sub(spent));
        let tick = || Ok(fs::write(self.clock(), (spent + began.elapsed()).as_millis().to_string())?);
        let client = Client::new(address, miner.submission, miner.hotkey, signer);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async { tokio::time::timeout(left, work(&client, &tick)).await });
        tick()?;
        match outcome.unwrap_or(Ok(Err(Trouble::Silent(format!("it is not downloaded after {} s", allowance.0)))))? {
            Ok(value) => Ok(Ok(value)),
            Err(Trouble::NoZstd) => Ok(Err(Package::NoZstd)),
            Err(Trouble::Refused(reason)) => unreachable(&reason),
            Err(Trouble::Silent(reason)) => {
                self.prove_network().inspect_err(|_| _ = fs::write(self.clock(), spent.as_millis().to_string()))?;
                unreachable(&reason)
            }
        }
    }

    fn prove_network(&self) -> Result<()> {
        let (before, began) = ((self.latest)().finalized, Instant::now());
        while (self.latest)().finalized <= before {
            anyhow::ensure!(
                began.elapsed() < PROOF_OF_NETWORK,
                "a miner is silent, and so is the chain, so the network may be ours"
            );
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}

fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}
