use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use regnal_config::Preset;
use regnal_events::{Digest, State, codec, gas::Gas};
use regnal_storage::{
    Batch, DataDir, Frontier, Log, Store, read,
    replay::{Replayed, decode},
};
use rusqlite::Connection;
use serde::Serialize;

use super::workload::Workload;
use crate::output::{Output, Verdict};

const BATCH: u64 = 1000;
/// A node is never further than this from its last snapshot.
const SINCE_SNAPSHOT: u64 = 10_000;
const ROUNDS: usize = 3;

/// Time the log beside an SQLite table that holds the same events
#[derive(clap::Args)]
#[command(after_help = "Example: regnal bench log --events 10000000")]
pub struct BenchLog {
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    events: u64,
    /// A folder on the disk to measure. It needs about 600 bytes an event, which are freed afterwards
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Also write the events, which have no evidence, as an export in this empty folder
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
}

/// Ratios are the baseline's time over ours, so more is better, except where the name says `cost`.
#[derive(Default, Serialize)]
struct Figures {
    events: u64,
    event_bytes: f64,
    append_per_s: f64,
    append_ratio: f64,
    replay_per_s: f64,
    replay_ratio: f64,
    verify_per_s: f64,
    /// Over the time to compute the same root from events that are already in memory.
    verify_cost: f64,
    restart_s: f64,
    /// Over the time that sled alone takes to open.
    restart_cost: f64,
}

/// Adds the time that `work` takes to `seconds`.
fn timed<T>(seconds: &mut f64, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *seconds += start.elapsed().as_secs_f64();
    result
}

impl BenchLog {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let scratch =
            tempfile::tempdir_in(&self.dir).with_context(|| format!("cannot write in {}", self.dir.display()))?;
        let (dir, mut table) =
            (DataDir::new(scratch.path().join("regnal")), Table::create(&scratch.path().join("events.sqlite"))?);
        let (mut log, _) = Log::open::<Gas>(&dir)?;
        let mut workload = Workload::new("gas".parse::<Preset>()?.rules::<Gas>([])?);

        let (mut tree, mut bytes, mut has_snapshot) = (Frontier::default(), 0, false);
        let [mut append, mut insert, mut hash, mut open, mut resume] = [0.0; 5];
        let bar = ProgressBar::new(self.events);
        while tree.size() < self.events {
            let batch = workload.batch(BATCH)?;
            timed(&mut append, || log.append(&batch))?;
            timed(&mut insert, || table.append(&batch))?;
            timed(&mut hash, || batch.iter().for_each(|event| tree.push(event)));
            bytes += batch.iter().map(<[u8]>::len).sum::<usize>();
            if !has_snapshot && tree.size() + SINCE_SNAPSHOT >= self.events {
                has_snapshot = true;
                log.snapshot(&workload.state)?;
            }
            bar.set_position(tree.size());
        }
        bar.finish_and_clear();
        let live = fingerprint(Some(workload.state));
        drop(log);

        let store = timed(&mut open, || Store::open(&dir))?;
        let (log, state) = timed(&mut resume, || Log::resume(store))?;
        ensure!(fingerprint(state) == live, "the start gave another state");

        let [mut replay, mut select, mut verify] = [[0.0; ROUNDS]; 3];
        for round in 0..ROUNDS {
            let state = timed(&mut replay[round], || Replayed::default().finish(log.source(), |_, _| true))?.state;
            ensure!(fingerprint(state) == live, "the replay gave another state");
            ensure!(
                fingerprint(timed(&mut select[round], || table.replay())?) == live,
                "SQLite's replay gave another state"
            );
            ensure!(
                timed(&mut verify[round], || read(log.source(), Frontier::default(), None, |_, _| Ok(())))? == tree,
                "the roots differ"
            );
        }
        let [replay, select, verify] = [replay, select, verify].map(|mut rounds| {
            rounds.sort_by(f64::total_cmp);
            rounds[ROUNDS / 2]
        });

        if let Some(dir) = &self.export {
            let notary = regnal_storage::Notary::new(Default::default(), "gas");
            regnal_storage::export::Writer::open(dir, notary.identity())?.catch_up(log.source(), &notary)?;
        }
        let events = tree.size() as f64;
        let figures = Figures {
            events: tree.size(),
            event_bytes: bytes as f64 / events,
            append_per_s: events / append,
            append_ratio: insert / append,
            replay_per_s: events / replay,
            replay_ratio: select / replay,
            verify_per_s: events / verify,
            verify_cost: verify / hash,
            restart_s: open + resume,
            restart_cost: (open + resume) / open,
        };
        figures.show(output).map(|()| Verdict::Done)
    }
}

fn fingerprint(state: Option<State<Gas>>) -> Digest {
    Digest::of(codec::encode(&state))
}

impl Figures {
    fn show(&self, output: Output) -> Result<()> {
        output.record(self)?;
        let rate = |work: &str, per_s: f64, against: String| vec![work.into(), format!("{per_s:.0} events/s"), against];
        let rows = [
            rate("Durable append", self.append_per_s, format!("{:.2}x SQLite's speed", self.append_ratio)),
            rate("Replay with the fold", self.replay_per_s, format!("{:.2}x SQLite's speed", self.replay_ratio)),
            rate("Integrity audit", self.verify_per_s, format!("{:.2}x the time in memory", self.verify_cost)),
            vec![
                "Start".into(),
                format!("{:.3} s", self.restart_s),
                format!("{:.2}x the time of sled's open", self.restart_cost),
            ],
        ];
        output.table(
            &[&format!("{} events of {:.0} bytes", self.events, self.event_bytes), "Regnal", "Against the baseline"],
            rows,
        )
    }
}

/// The baseline: as durable as the log, with the same decoding and fold, but with no hashing.
struct Table(Connection);

impl Table {
    fn create(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE events (id INTEGER PRIMARY KEY, body BLOB NOT NULL)")?;
        Ok(Self(connection))
    }

    fn append(&mut self, batch: &Batch) -> Result<()> {
        let transaction = self.0.transaction()?;
        let mut insert = transaction.prepare("INSERT INTO events (body) VALUES (?1)")?;
        batch.iter().try_for_each(|event| insert.execute([event]).map(drop))?;
        drop(insert);
        Ok(transaction.commit()?)
    }

    fn replay(&self) -> Result<Option<State<Gas>>> {
        let mut select = self.0.prepare("SELECT body FROM events ORDER BY id")?;
        let (mut rows, mut state, mut index) = (select.query([])?, None::<State<Gas>>, 0);
        while let Some(row) = rows.next()? {
            let event = decode(index, row.get_ref(0)?.as_blob()?)?;
            match &mut state {
                Some(state) => state.apply(&event),
                None => state = Some(State::from_genesis(event)?),
            }
            index += 1;
        }
        Ok(state)
    }
}
