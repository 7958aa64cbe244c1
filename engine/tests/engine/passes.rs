//! The pipeline, on the CPU behind a device that counts and misbehaves.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use regnal_cpu::Cpu;
use regnal_engine::{Engine, Fault, Manifest, Package, Result, Task};
use regnal_events::{
    DeviceKind, Digest, Hardware,
    gas::{Output, RunKind, metrics},
};
use regnal_models::{Blueprint, Capacity, Cost, Device, Model, Pixels, Precision};
use tempfile::{TempDir, tempdir};

use crate::common::{fixture, freeze, open, png, write};

const SAMPLES: usize = 400;

/// From the size of a batch and the number of models loaded, a fault or a logit to spoil the batch with.
type Misbehaviour = fn(usize, usize) -> Result<Option<f32>>;

#[derive(Default)]
struct Spy {
    decoded: AtomicUsize,
    inferred: AtomicUsize,
    loaded: AtomicUsize,
    misbehave: Option<Misbehaviour>,
}

struct Spied(Arc<Spy>);
/// Each batch takes a second.
struct SpiedModel(Arc<Spy>, Box<dyn Model>);

impl Device for Spied {
    fn capacity(&self) -> Capacity {
        Capacity { lanes: 2, queue_bytes: 1, sample_bytes: 64 << 20 }
    }

    fn arithmetic(&self, precision: Precision) -> &'static str {
        Cpu.arithmetic(precision)
    }

    fn share(&self, _: &Cost) -> f64 {
        0.3
    }

    fn batch(&self, _: &Cost) -> usize {
        8
    }

    fn upload(&self, samples: Vec<Vec<u8>>) -> Result<Vec<Pixels>> {
        self.0.decoded.fetch_add(samples.len(), Relaxed);
        Cpu.upload(samples)
    }

    fn load(&self, blueprint: &Blueprint) -> Result<Box<dyn Model>> {
        self.0.loaded.fetch_add(1, Relaxed);
        Ok(Box::new(SpiedModel(self.0.clone(), Cpu.load(blueprint)?)))
    }
}

impl Model for SpiedModel {
    fn logits(&self, samples: &[Pixels]) -> Result<(Vec<f32>, Duration)> {
        let spoiled =
            self.0.misbehave.map_or(Ok(None), |misbehave| misbehave(samples.len(), self.0.loaded.load(Relaxed)))?;
        self.0.inferred.fetch_add(samples.len(), Relaxed);
        let (mut logits, _) = self.1.logits(samples)?;
        logits[0] = spoiled.unwrap_or(logits[0]);
        Ok((logits, Duration::from_secs(1)))
    }
}

impl Drop for SpiedModel {
    fn drop(&mut self) {
        self.0.loaded.fetch_sub(1, Relaxed);
    }
}

struct Rig {
    dir: TempDir,
    manifest: Manifest,
    spy: Arc<Spy>,
    engine: Engine,
    package: Package,
}

impl Rig {
    fn new(misbehave: Option<Misbehaviour>) -> Self {
        let (dir, spy) = (tempdir().unwrap(), Arc::new(Spy { misbehave, ..Spy::default() }));
        (0..SAMPLES).for_each(|number| write(dir.path().join(format!("set/{number}.png")), png(number)));
        let hardware = Hardware { kind: DeviceKind::Cpu, name: "spy".into(), memory_gib: 0 };
        let engine = Engine::on(Box::new(Spied(spy.clone())), hardware, &dir.path().join("cache")).keeping_samples();
        Self {
            manifest: freeze(dir.path(), &[("set", "")], 0).unwrap(),
            dir,
            spy,
            engine,
            package: open(&fixture("vit-unbiased")).unwrap(),
        }
    }

    fn task(&self) -> Task<'_> {
        Task { package: &self.package, kind: RunKind::Full, file_hash: None, time_limit: None, tolerated: None }
    }

    fn run(&self, tasks: &[Task]) -> Vec<Result<Vec<Output>>> {
        self.engine.run(&self.manifest, tasks, &|_| {})
    }

    /// Samples decoded and inferred since the last call.
    fn work(&self) -> [usize; 2] {
        [&self.spy.decoded, &self.spy.inferred].map(|count| count.swap(0, Relaxed))
    }
}

#[test]
fn a_sample_is_decoded_once_for_all_models_and_for_later_runs() {
    let rig = Rig::new(None);
    let together = rig.run(&[rig.task(); 3]);
    assert_eq!(rig.work(), [SAMPLES, 3 * SAMPLES]);
    assert_eq!(vec![rig.run(&[rig.task()]).remove(0); 3], together);
    assert_eq!(rig.work(), [0, SAMPLES]);
    assert_eq!(rig.run(&[rig.task(); 7]), vec![together[0].clone(); 7], "more models than fit at once");
}

#[test]
fn models_of_different_input_sizes_share_a_pass() {
    let (rig, other) = (Rig::new(None), open(&fixture("convnext-unscaled")).unwrap());
    let tasks = [rig.task(), Task { package: &other, kind: RunKind::Exam, ..rig.task() }];
    let together = rig.run(&tasks);
    assert_eq!(together.iter().flatten().map(Vec::len).collect::<Vec<_>>(), [SAMPLES, 100]);
    assert_eq!(together, tasks.map(|task| Rig::new(None).engine.run(&rig.manifest, &[task], &|_| {}).remove(0)));
}

#[test]
fn outputs_are_reused_from_the_exam_to_the_full_run_to_a_defence() {
    let mut rig = Rig::new(None);
    let cached =
        |rig: &Rig, kind, package| rig.run(&[Task { kind, file_hash: Some(Digest::of(package)), ..rig.task() }]);
    cached(&rig, RunKind::Exam, "a");
    assert_eq!(rig.work()[1], 100);
    let full = cached(&rig, RunKind::Full, "a");
    assert_eq!(rig.work()[1], SAMPLES - 100);
    assert_eq!(cached(&rig, RunKind::Full, "another package"), full);
    assert_eq!(rig.work()[1], SAMPLES);

    (0..80).for_each(|number| write(rig.dir.path().join(format!("set/{number}.png")), png(1000 + number)));
    rig.manifest = freeze(rig.dir.path(), &[("set", "")], 1).unwrap();
    let defence = cached(&rig, RunKind::Defence, "a");
    assert_eq!(rig.work(), [80, 80]);

    for file in std::fs::read_dir(rig.dir.path().join("cache/outputs")).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = std::fs::read(&file).unwrap();
        bytes[40] ^= 1;
        write(file, bytes);
    }
    assert_eq!(cached(&rig, RunKind::Defence, "a"), defence);
    assert_eq!(rig.work()[1], SAMPLES, "a damaged cache is not believed");
}

#[test]
fn a_run_ends_at_the_first_wrong_answer_that_it_cannot_afford() {
    let rig = Rig::new(None);
    let is_wrong = |output: &Output| matches!(output, Output::Logits(logits) if metrics::prediction(&metrics::widen(logits), 3) != 0);
    let whole = rig.run(&[rig.task()]).remove(0).unwrap();
    let (sixth, _) = whole.iter().enumerate().filter(|(_, output)| is_wrong(output)).nth(5).unwrap();

    let outputs = rig.run(&[Task { tolerated: Some(5), ..rig.task() }]).remove(0).unwrap();
    assert_eq!(outputs, [&whole[..=sixth], &vec![Output::Unreached; SAMPLES - sixth - 1]].concat());
    // Once the cache holds enough to lose, nothing more is computed.
    let cached = Task { file_hash: Some(Digest::default()), tolerated: Some(5), ..rig.task() };
    rig.run(&[cached]);
    rig.work();
    assert_eq!((rig.run(&[cached]).remove(0).unwrap(), rig.work()), (outputs, [0, 0]));
}

#[test]
fn an_undecodable_image_is_a_skip_and_a_changed_one_is_our_fault() {
    let mut rig = Rig::new(None);
    write(rig.dir.path().join("set/7.png"), "no longer an image");
    assert!(matches!(&rig.run(&[rig.task()])[0], Err(Fault::Host(reason)) if reason.contains("7.png")));
    rig.manifest = freeze(rig.dir.path(), &[("set", "")], 0).unwrap();
    let outputs = rig.run(&[rig.task()]).remove(0).unwrap();
    assert_eq!(
        outputs.into_iter().filter(|output| !matches!(output, Output::Logits(_))).collect::<Vec<_>>(),
        [Output::Skipped]
    );
}

#[test]
fn a_logit_that_is_not_finite_breaks_the_run() {
    let rig = Rig::new(Some(|_, _| Ok(Some(f32::INFINITY))));
    assert!(matches!(rig.run(&[rig.task()])[0], Err(Fault::Broken(_))));
}

#[test]
fn one_model_running_out_of_time_leaves_the_others_alone() {
    let rig = Rig::new(None);
    let results =
        rig.run(&[49, 50].map(|seconds| Task { time_limit: Some(Duration::from_secs(seconds)), ..rig.task() }));
    assert_eq!(results.into_iter().map(Result::err).collect::<Vec<_>>(), [Some(Fault::OutOfTime), None]);
}

#[test]
fn cached_outputs_count_towards_the_time_limit() {
    let rig = Rig::new(None);
    let slow = Task { file_hash: Some(Digest::default()), time_limit: Some(Duration::from_secs(30)), ..rig.task() };
    for _ in 0..3 {
        assert_eq!(rig.run(&[slow]), [Err(Fault::OutOfTime)]);
    }
}

#[test]
fn a_panic_in_a_kernel_is_our_fault_and_ends_the_pass() {
    let rig = Rig::new(Some(|_, _| panic!("a bug")));
    assert!(matches!(rig.run(&[rig.task()])[0], Err(Fault::Host(_))));
}

#[test]
fn a_wide_head_is_stored_narrow_with_the_same_probabilities() {
    let mut rig = Rig::new(None);
    rig.package = open(&fixture("resnet-wide")).unwrap();
    let file = Manifest::of_files(&[rig.dir.path().join("set/0.png")]).unwrap();
    let place = rig.manifest.samples.iter().position(|sample| sample.digest == file.samples[0].digest).unwrap();
    let [whole, narrow] = [(&file, 0), (&rig.manifest, place)].map(|(manifest, place)| {
        let Output::Logits(logits) = rig.engine.run(manifest, &[rig.task()], &|_| {}).remove(0).unwrap().remove(place)
        else {
            panic!()
        };
        (logits.len(), metrics::probabilities(&metrics::widen(&logits), 3))
    });
    assert_eq!((whole.0, narrow.0), (40, 4));
    assert!(whole.1.iter().zip(narrow.1).all(|(a, b)| (a - b).abs() < 1e-7));
}

#[test]
fn out_of_memory_shrinks_the_batch_and_counts_only_with_the_device_alone() {
    let sound = Rig::new(None);
    let expected = sound.run(&[sound.task(); 2]);
    let cramped = Rig::new(Some(|batch, _| if batch > 1 { Err(Fault::OutOfMemory) } else { Ok(None) }));
    assert_eq!(cramped.run(&[cramped.task(); 2]), expected);
    let crowded = Rig::new(Some(|_, models| if models > 1 { Err(Fault::OutOfMemory) } else { Ok(None) }));
    assert_eq!(crowded.run(&[crowded.task(); 2]), expected);
    let hopeless = Rig::new(Some(|_, _| Err(Fault::OutOfMemory)));
    assert_eq!(hopeless.run(&[hopeless.task()]), [Err(Fault::OutOfMemory)]);
}
