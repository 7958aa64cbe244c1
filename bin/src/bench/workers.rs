use std::{
    fs,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use futures::future::{join_all, try_join_all};
use regnal_actors::{
    block_on, entropy,
    remote::{Broker, Cache, Fleet, Worker, wire::Key},
    worker::{Answer, Detection, Order, Outputs, Pass, Runner, Station},
};
use regnal_config::Workers;
use regnal_engine::{Manifest, Progress, REVISION};
use regnal_events::{
    DeviceKind, Digest, Hardware, Profile, codec,
    gas::{Lane, Output as Logits, RunKind},
};
use regnal_storage::DataDir;
use serde_json::json;
use url::Url;

use crate::output::{Output, Verdict, percent};

/// Measure how busy the node keeps simulated workers, through a broker on loopback
///
/// They take real tasks and sign real results, but sleep in place of running models.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal bench workers --nats nats://127.0.0.1:4222 --workers 64")]
pub struct BenchWorkers {
    /// A broker that no node uses
    #[arg(long, value_name = "URL")]
    nats: Url,
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=4096))]
    workers: u16,
    /// Of eight models each, all waiting from the start
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..))]
    passes: u8,
    /// In each pass
    #[arg(long, default_value_t = 55_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    samples: u32,
    /// Samples a second, on each worker
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Have workers fetch samples of this size into caches. Without it they fetch nothing, as when those are warm
    #[arg(long, value_name = "KIB", value_parser = clap::value_parser!(u16).range(1..))]
    fetch: Option<u16>,
}

const MODELS: u8 = 8;

struct Sleeper {
    each: Duration,
    profile: Profile,
    /// Of all the workers.
    busy: Arc<Mutex<Duration>>,
}

impl Runner for Sleeper {
    fn run(&mut self, orders: &[Order], _: &dyn Fn(Progress)) -> Result<Vec<Result<Answer, String>>> {
        let Some(Order::Detect(Detection { only: Some(samples), .. })) = orders.first() else {
            bail!("it is no shard")
        };
        let took = self.each * samples.len() as u32;
        std::thread::sleep(took);
        *self.busy.lock().expect("nothing panics with the lock") += took;
        let outputs =
            || Outputs::Samples(samples.iter().map(|sample| Logits::Logits(vec![*sample as f32; 3])).collect());
        Ok(orders.iter().map(|_| Ok(Answer::new(self.profile.clone(), Ok(outputs())))).collect())
    }
}

impl BenchWorkers {
    /// The orders of each pass.
    fn furnish(&self, data: &DataDir) -> Result<Vec<Vec<Order>>> {
        let write = |sample: u32| {
            let path = data.root().join(sample.to_string());
            fs::write(&path, sample.to_le_bytes().repeat(self.fetch.map_or(1, |kib| usize::from(kib) << 8)))
                .map(|()| path)
        };
        let paths = (0..self.samples).map(write).collect::<Result<Vec<_>, _>>()?;
        let manifest = data.evidence().put(codec::encode(&Manifest::of_files(&paths)?).as_slice())?;
        let order = |name: [u8; 2]| {
            let (file_hash, suite, time_limit) =
                (data.packages().put(name.as_slice())?, data.root().into(), Duration::MAX);
            Ok(Order::Detect(Detection {
                manifest,
                lane: Lane::Image,
                suite,
                kind: RunKind::Full,
                file_hash,
                time_limit,
                tolerated: None,
                only: None,
            }))
        };
        (0..self.passes).map(|pass| (0..MODELS).map(|model| order([pass, model])).collect()).collect()
    }

    pub fn run(self, output: Output) -> Result<Verdict> {
        let (scratch, seed, busy) = (tempfile::tempdir()?, entropy(), Arc::new(Mutex::default()));
        let keys = Vec::from_iter(
            (0..self.workers).map(|number| Key::from_seed(Digest::of_parts(&[&seed.0, &number.to_le_bytes()]))),
        );
        let config =
            Workers::new(self.nats.clone(), keys.iter().map(|key| (key.public().to_string(), key.public())).collect());
        let (data, link) = (DataDir::new(scratch.path()), config.link()?);
        block_on(async { Broker::connect(&link, false).await?.check().await })?;
        let (passes, fleet) = (self.furnish(&data)?, Fleet::start(&config, &data)?);
        let hardware = Hardware { kind: DeviceKind::Cpu, name: "a simulated device".into(), memory_gib: 0 };
        let profile = Profile { hardware: hardware.clone(), precision: "fp32".into(), engine_revision: REVISION };
        let serve = async |key: Key| {
            let own = DataDir::new(scratch.path().join(key.public().to_string()));
            let cache = self.fetch.map(|_| Cache::open(own, u64::MAX)).transpose()?;
            let runner = Box::new(Sleeper {
                each: Duration::from_secs(1) / self.rate,
                profile: profile.clone(),
                busy: Arc::clone(&busy),
            });
            Worker { key, hardware: hardware.clone(), cache, runner }.serve(Broker::connect(&link, false).await?).await
        };
        let measure = async {
            while fleet.report().workers.iter().filter(|worker| worker.state.is_up()).count() < fleet.size {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            let (began, pass) = (Instant::now(), |orders| fleet.run(Pass { orders, is_wanted: Arc::new(true.into()) }));
            let answers = join_all(passes.into_iter().map(pass)).await.into_iter().flat_map(|done| done.answers);
            let seconds = began.elapsed().as_secs_f64();
            answers.collect::<Result<Vec<_>>>().map(|_| seconds)
        };
        regnal_actors::reax::inference::prober::allow_many_files();
        let seconds = block_on(async {
            tokio::select! {
                seconds = measure => seconds,
                ended = try_join_all(keys.into_iter().map(serve)) => ended.and_then(|_| None.context("the workers have ended")),
            }
        })?;
        let busy =
            busy.lock().expect("nothing panics with the lock").as_secs_f64() / (seconds * f64::from(self.workers));
        let samples_per_s = f64::from(self.samples) * f64::from(self.passes) / seconds;
        output.record(
            &json!({"workers": self.workers, "busy": busy, "seconds": seconds, "samples_per_s": samples_per_s}),
        )?;
        output.say(format_args!(
            "{} workers were busy for {} of {seconds:.1} s, at {samples_per_s:.0} samples a second",
            self.workers,
            percent(busy)
        ))?;
        Ok(Verdict::Done)
    }
}
