//! The frozen list of a benchmark version's samples. It says where they are, and is never released.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use regnal_events::{
    Digest, Hotkey,
    gas::{
        DAMAGED, Dataset, Group, Lane, Listed, Listing, MediaType, Output, Outputs, Row, RunKind, Samples, Window,
        metrics,
    },
};
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    suite::{Container, Format, Span, root_of},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The root of each dataset's seed. It also salts this list's hash and the holdouts' aliases.
    pub(crate) seed: Digest,
    pub(crate) classes: Vec<MediaType>,
    pub(crate) datasets: Vec<Drawn>,
    /// Their paths are relative to `root`, so that a suite can move with its datasets.
    pub(crate) containers: Vec<Container>,
    #[serde(skip)]
    pub(crate) root: PathBuf,
    #[serde(skip)]
    pub(crate) store: PathBuf,
    /// In the order in which they are stored.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drawn {
    pub name: String,
    pub label: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub dataset: usize,
    pub(crate) container: usize,
    /// Its place in the container.
    pub(crate) item: u64,
    pub digest: Digest,
    pub(crate) generator: Option<Hotkey>,
    pub(crate) in_exam: bool,
    pub(crate) in_full: bool,
}

impl Sample {
    pub fn is_in(&self, kind: RunKind) -> bool {
        if kind == RunKind::Exam { self.in_exam } else { self.in_full }
    }
}

impl Manifest {
    /// Loose files or folders of frames, without labels, in the order given.
    pub fn of_files(paths: &[PathBuf]) -> Result<Self> {
        let mut manifest = Self {
            containers: paths
                .iter()
                .map(|path| Container {
                    path: path.clone(),
                    format: if path.is_dir() { Format::Frames } else { Format::Media },
                })
                .collect(),
            samples: (0..paths.len())
                .map(|container| Sample { container, in_full: true, ..Sample::default() })
                .collect(),
            ..Self::default()
        };
        manifest.hash_samples()?;
        Ok(manifest)
    }

    /// Says where the suite is, and the store of samples.
    pub fn beside(self, suite: &Path, store: &Path) -> Self {
        Self { root: root_of(suite), store: store.into(), ..self }
    }

    pub(crate) fn add(&mut self, dataset: Drawn, samples: Vec<(Container, Sample)>) {
        for (Container { path, format }, sample) in samples {
            let container = Container { path: path.strip_prefix(&self.root).unwrap_or(&path).into(), format };
            if self.containers.last() != Some(&container) || container.format.is_loose() {
                self.containers.push(container);
            }
            self.samples.push(Sample { dataset: self.datasets.len(), container: self.containers.len() - 1, ..sample });
        }
        self.datasets.push(dataset);
    }

    /// Pins each sample to the bytes that it has now.
    pub(crate) fn hash_samples(&mut self) -> Result<()> {
        let hash = |span: &Span| {
            let mut digests = Vec::new();
            self.read(span, |_, bytes| {
                digests.push(Digest::of(bytes));
                true
            })?;
            Ok(digests)
        };
        let all: Vec<usize> = (0..self.samples.len()).collect();
        let digests = self.spans(&all).par_iter().map(hash).collect::<Result<Vec<_>>>()?;
        self.samples.iter_mut().zip(digests.concat()).for_each(|(sample, digest)| sample.digest = digest);
        Ok(())
    }

    pub(crate) fn label(&self, sample: usize) -> Option<usize> {
        Some(self.datasets.get(self.samples[sample].dataset)?.label)
    }

    /// Whether that is a wrong answer. A sample with no label has none.
    pub(crate) fn is_wrong(&self, sample: usize, output: &Output) -> bool {
        let (Output::Logits(logits), Some(label)) = (output, self.label(sample)) else { return false };
        metrics::prediction(&metrics::widen(logits), self.classes.len()) != label
    }

    /// Leaves of a whole run's outputs what a run that ends early would have given.
    pub fn cut_short(&self, kind: RunKind, outputs: &mut [Output], tolerated: Option<u64>) {
        let (samples, mut wrong) = ((0..self.samples.len()).filter(|sample| self.samples[*sample].is_in(kind)), 0);
        for (sample, output) in samples.zip(outputs) {
            if tolerated.is_some_and(|tolerated| wrong > tolerated) {
                *output = Output::Unreached;
            }
            wrong += u64::from(self.is_wrong(sample, output));
        }
    }

    /// For another machine, whose store has each sample under its hash. It has no seed, names, labels or paths.
    pub fn portable(&self) -> Self {
        let sample = |(container, &Sample { digest, in_exam, in_full, .. })| Sample {
            container,
            digest,
            in_exam,
            in_full,
            ..Sample::default()
        };
        Self {
            classes: self.classes.clone(),
            containers: self.samples.iter().map(|sample| Container::stored(&sample.digest)).collect(),
            samples: self.samples.iter().enumerate().map(sample).collect(),
            ..Self::default()
        }
    }

    /// Of a portable one, these samples alone. `None` if it lacks any.
    pub fn shard(&self, samples: &[u32]) -> Option<Self> {
        let samples =
            samples.iter().map(|sample| self.samples.get(*sample as usize).cloned()).collect::<Option<_>>()?;
        let shard = Self { classes: self.classes.clone(), samples, ..Self::default() };
        Some(Self { store: self.store.clone(), ..shard.portable() })
    }

    /// Every file or folder that holds a sample.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let local = self.containers.iter().filter(|container| container.format != Format::Stored);
        local.map(|container| self.root.join(&container.path)).chain(self.stored().next().map(|_| self.store.clone()))
    }

    /// Audio needs it only for some formats, and folders of frames never do.
    pub fn needs_ffmpeg(&self, lane: Lane) -> bool {
        lane == Lane::Video
            && self.containers.iter().any(|container| ![Format::Frames, Format::Stored].contains(&container.format))
    }

    /// The names of those in the store.
    pub(crate) fn stored(&self) -> impl Iterator<Item = &Path> {
        self.containers
            .iter()
            .filter(|container| container.format == Format::Stored)
            .map(|container| container.path.as_path())
    }

    /// The bytes of one sample, as they are now.
    pub fn bytes_of(&self, sample: usize) -> Result<Vec<u8>> {
        let mut found = Vec::new();
        self.read(&[sample], |_, bytes| {
            found = bytes;
            true
        })?;
        Ok(found)
    }

    pub fn dataset_names(&self) -> impl Iterator<Item = &str> {
        self.datasets.iter().map(|dataset| dataset.name.as_str())
    }

    /// A dataset's seed can be released without giving away any other's.
    pub(crate) fn seed_of(root: &Digest, dataset: &str) -> Digest {
        Digest::of_parts(&[b"dataset", &root.0, dataset.as_bytes()])
    }

    /// The samples of these datasets, as evidence.
    pub fn listing(&self, datasets: &[usize]) -> Samples {
        let list = |&dataset: &usize| {
            let name = self.datasets[dataset].name.clone();
            let samples = self.samples.iter().filter(|sample| sample.dataset == dataset);
            let samples = samples
                .map(|&Sample { digest, generator, in_exam, in_full, .. }| Listed {
                    digest,
                    generator,
                    in_exam,
                    in_full,
                })
                .collect();
            Listing { dataset, seed: Self::seed_of(&self.seed, &name), name, samples }
        };
        Samples { datasets: datasets.iter().map(list).collect() }
    }

    /// Gives the hash and present bytes of each sample of these datasets, until `visit` says no more.
    pub fn read_datasets(&self, datasets: &[usize], visit: impl FnMut(&Digest, &[u8]) -> bool) -> Result<()> {
        let wanted: Vec<usize> =
            (0..self.samples.len()).filter(|index| datasets.contains(&self.samples[*index].dataset)).collect();
        self.read_samples(&wanted, visit)
    }

    /// The same for these samples, which ascend.
    pub fn read_samples(&self, wanted: &[usize], mut visit: impl FnMut(&Digest, &[u8]) -> bool) -> Result<()> {
        let mut goes_on = true;
        for span in self.spans(wanted) {
            self.read(span, |sample, bytes| {
                goes_on = visit(&self.samples[sample].digest, &bytes);
                goes_on
            })?;
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// What may be said in public, as yet without the hashes that it commits to.
    pub fn window(&self, lane: Lane, version: u32) -> Window {
        let describe = |Drawn { name, label }: &Drawn| {
            let group = Group::of_dataset(name);
            let (own, suffix) = name.strip_suffix(DAMAGED).map_or((name.as_str(), ""), |own| (own, DAMAGED));
            let alias = Digest::of_parts(&[b"alias", &self.seed.0, own.as_bytes()]);
            let name = if group == Group::Holdout {
                format!("{}-{lane}-holdout-{alias:.8}{suffix}", self.classes[*label])
            } else {
                name.clone()
            };
            Dataset { name, group, label: *label, exam_samples: 0, full_samples: 0 }
        };
        let mut datasets: Vec<Dataset> = self.datasets.iter().map(describe).collect();
        for sample in &self.samples {
            datasets[sample.dataset].exam_samples += u32::from(sample.in_exam);
            datasets[sample.dataset].full_samples += u32::from(sample.in_full);
        }
        let (suite, manifest, parts) = Default::default();
        Window { lane, version, suite, manifest, parts, classes: self.classes.len(), datasets }
    }

    /// Pairs a run's outputs with their samples.
    pub fn evidence(&self, kind: RunKind, outputs: Vec<Output>) -> Outputs {
        let samples = self.samples.iter().filter(|sample| sample.is_in(kind));
        Outputs {
            salt: Digest::default(),
            rows: samples
                .zip(outputs)
                .map(|(sample, output)| Row {
                    dataset: sample.dataset,
                    sample: sample.digest,
                    generator: sample.generator,
                    output,
                })
                .collect(),
        }
    }
}
