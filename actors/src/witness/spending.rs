//! The cap on what the judge may cost in a day, which holds across threads, processes and crashes.

use std::{
    fs::File,
    io::{Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regnal_config::Spending;
use regnal_storage::durable;

pub(super) struct Purse {
    /// A file for each day in UTC, with a sum on each line.
    pub dir: PathBuf,
    pub terms: Option<Spending>,
}

#[derive(Clone, Copy)]
pub(super) struct Tokens {
    pub input: u64,
    pub output: u64,
}

/// The most that a request can cost, which counts as spent until its true cost is known.
pub(super) struct Deposit {
    day: PathBuf,
    sum: f64,
}

impl Purse {
    fn terms(&self) -> Result<Spending> {
        self.terms.context("the evaluator's file has no [spending]")
    }

    fn price(&self, Tokens { input, output }: Tokens) -> Result<f64> {
        let terms = self.terms()?;
        Ok((input as f64 * terms.input_price + output as f64 * terms.output_price) / 1e6)
    }

    pub fn reserve(&self, most: Tokens) -> Result<Deposit> {
        let today = jiff::Timestamp::now().strftime("%F").to_string();
        let deposit = Deposit { day: self.dir.join(today), sum: self.price(most)? };
        durable::create_dir(&self.dir)?;
        add(&deposit.day, deposit.sum, self.terms()?.daily_cap).map(|()| deposit)
    }

    pub fn settle(&self, deposit: &Deposit, used: Tokens) -> Result<()> {
        add(&deposit.day, self.price(used)? - deposit.sum, f64::INFINITY)
    }
}

fn add(day: &Path, sum: f64, cap: f64) -> Result<()> {
    let (mut file, mut text) = (File::options().read(true).append(true).create(true).open(day)?, String::new());
    file.lock()?;
    file.read_to_string(&mut text)?;
    let spent: f64 = text.lines().filter_map(|line| line.parse::<f64>().ok()).sum();
    ensure!(
        spent + sum <= cap,
        "the judge has cost {spent:.2} today, and a request that can cost {sum:.2} might pass the cap; raise `spending.daily_cap`, or wait"
    );
    // The line begins anew, in case a crash cut the last one short.
    file.write_all(format!("\n{sum}").as_bytes())?;
    Ok(file.sync_data()?)
}
