use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::Router;
use rayon::prelude::*;
use regnal_actors::{
    block_on,
    reax::{
        decisions::Decision,
        inference::{
            miner::{Backend, Miner},
            prober::{Prober, Salvo, allow_many_files},
            round::Errand,
        },
    },
};
use regnal_chain::wallet::Signer;
use regnal_events::{
    Digest,
    reax::{
        Reax,
        inference::{Round, Seat},
    },
};
use serde_json::json;

use crate::{
    output::{Output, Verdict},
    rulebooks::SetArgs,
};

const MANIFEST: &str = "0000000000000000";

/// Run one capacity probe of REAX against simulated miners on this machine
///
/// They check each request and sign each reply, as real ones do, but run no model.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal bench probe --miners 64 --rate 2560")]
pub struct BenchProbe {
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=1024))]
    miners: u16,
    /// Each miner's decisions a second [default: the most that the pool pays for]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    #[arg(long, default_value = "s1-fast")]
    pool: String,
    /// Sending loops [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// Let a server of your own on loopback stand for every miner. Its replies are counted, and not checked
    #[arg(long, value_name = "IP:PORT")]
    server: Option<SocketAddr>,
    /// Send it the requests as fast as possible
    #[arg(long, requires = "server")]
    flood: bool,
    #[command(flatten)]
    set: SetArgs,
}

/// A machine that takes its time over one decision after another.
struct Paced {
    each: Duration,
    free_at: Mutex<Instant>,
}

impl Backend for Paced {
    async fn answer(&self, decisions: &[Decision]) -> Result<Vec<Vec<f64>>> {
        let done = {
            let mut free_at = self.free_at.lock().expect("nothing panics with the lock");
            *free_at = Instant::now().max(*free_at) + self.each * decisions.len() as u32;
            *free_at
        };
        tokio::time::sleep_until(done.into()).await;
        Ok(decisions.iter().map(|it| vec![1.0 / it.options.len() as f64; it.options.len()]).collect())
    }
}

/// On a thread of their own, until the process ends.
fn start(miners: Vec<Router>) -> Result<Vec<SocketAddr>> {
    let listeners = miners.iter().map(|_| std::net::TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    let addresses = listeners.iter().map(|listener| listener.local_addr()).collect::<Result<_, _>>()?;
    let serve = async |(listener, routes): (std::net::TcpListener, Router)| {
        listener.set_nonblocking(true)?;
        anyhow::Ok(axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await?)
    };
    std::thread::spawn(move || block_on(futures::future::try_join_all(listeners.into_iter().zip(miners).map(serve))));
    Ok(addresses)
}

impl BenchProbe {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (rules, signer) = (self.set.of::<Reax>()?.inference, Arc::new(Signer::development("validator")));
        let pool = rules.pool(&self.pool)?.clone();
        ensure!(
            self.server.is_none_or(|address| address.ip().is_loopback()),
            "--server takes only an address on loopback"
        );
        let (rate, cores) = (self.rate.map_or(pool.most(), f64::from), std::thread::available_parallelism()?.get());
        let keys =
            Vec::from_iter((0..self.miners).map(|number| Arc::new(Signer::development(&format!("miner {number}")))));
        let seats = keys.iter().map(|key| Seat {
            pool: self.pool.clone(),
            hotkey: key.hotkey(),
            has_answered: true,
            rate: Some(rate),
        });
        let manifests = [(self.pool.clone(), MANIFEST.into())].into();
        let round = Round { number: 1, seats: seats.collect(), rules, manifests, has_newcomer: true };
        let (_, validators) = tokio::sync::watch::channel(BTreeSet::from([signer.hotkey()]));
        let miner = |signer| {
            let paced = Paced { each: Duration::from_secs_f64(1.0 / rate), free_at: Instant::now().into() };
            Miner {
                signer,
                validators: validators.clone(),
                pools: [(self.pool.clone(), (MANIFEST.into(), paced))].into(),
            }
            .routes()
        };
        allow_many_files();
        let addresses = self.server.map_or_else(
            || {
                let groups = keys
                    .chunks(keys.len().div_ceil(cores))
                    .map(|keys| start(keys.iter().cloned().map(miner).collect()));
                groups.collect::<Result<Vec<_>>>().map(|addresses| addresses.concat())
            },
            |address| Ok(vec![address; keys.len()]),
        )?;

        let (began, plans) = (Instant::now(), round.rules.probe.plan(&vec![(&pool, Some(rate)); keys.len()]));
        let errands =
            round.seats.iter().zip(plans).map(|(seat, plan)| Errand::new(&round, Digest::default(), seat, Some(plan)));
        let errands = errands.collect::<Result<Vec<_>>>()?;
        let mut barrages: Vec<_> =
            errands.par_iter().zip(addresses).map(|(errand, address)| (Some(address), errand.barrage())).collect();
        for (_, barrage) in barrages.iter_mut().filter(|_| self.flood) {
            barrage.release = Duration::ZERO;
        }
        let (prepare_s, prober) =
            (began.elapsed().as_secs_f64(), Prober { signer, threads: self.threads.map_or(cores, usize::from) });
        let Salvo { exchanges, strain, seconds } = prober.fire(barrages)?;
        let requests_per_s = exchanges.iter().map(Vec::len).sum::<usize>() as f64 / seconds;
        let (began, validator) = (Instant::now(), prober.signer.hotkey());
        let rate_of = |(errand, own): (&Errand, Vec<_>)| {
            let count = own.len() as u32 * pool.per_request;
            let checked =
                || Some(errand.read(validator, own)).filter(|own| own.sample.is_some()).map_or(0, |own| own.answered);
            pool.rate(if self.server.is_some() { count } else { checked() })
        };
        let rates: Vec<_> = errands.par_iter().zip(exchanges).map(rate_of).collect();
        let (least, mean) =
            (rates.iter().copied().fold(f64::MAX, f64::min), rates.iter().sum::<f64>() / rates.len() as f64);
        let (check_s, is_discarded) = (began.elapsed().as_secs_f64(), round.rules.probe.discards(strain));
        output.record(&json!({
            "miners": self.miners, "rate": rate, "mean_rate": mean, "least_rate": least, "requests_per_s": requests_per_s,
            "strain": strain, "discarded": is_discarded, "prepare_s": prepare_s, "check_s": check_s,
        }))?;
        output.say(format_args!(
            "{} miners of {rate} decisions a second measure {mean:.0} on average, and {least:.0} at least",
            self.miners
        ))?;
        output.say(format_args!("{requests_per_s:.0} signed requests a second; {prepare_s:.1} s to prepare them, and {check_s:.1} s to check the replies"))?;
        output
            .say(format_args!("The probe {}: {strain}", if is_discarded { "is discarded" } else { "counts" }))
            .map(|()| Verdict::Done)
    }
}
