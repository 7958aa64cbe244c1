//! The cap on what services may cost in a day, which holds across threads, processes and crashes.

use std::{
    fs::File,
    io::{Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use regnal_storage::durable;

pub struct Purse {
    /// A file for each day in UTC, with a sum on each line.
    pub dir: PathBuf,
    pub daily_cap: f64,
    /// What the operator's file calls that.
    pub setting: &'static str,
}

/// The most that a request can cost, which counts as spent until its true cost is known.
pub struct Deposit {
    day: PathBuf,
    sum: f64,
}

impl Purse {
    pub fn reserve(&self, most: f64) -> Result<Deposit> {
        let deposit = Deposit { day: self.dir.join(jiff::Timestamp::now().strftime("%F").to_string()), sum: most };
        durable::create_dir(&self.dir)?;
        self.add(&deposit.day, deposit.sum, self.daily_cap).map(|()| deposit)
    }

    pub fn settle(&self, deposit: &Deposit, cost: f64) -> Result<()> {
        self.add(&deposit.day, cost - deposit.sum, f64::INFINITY)
    }

    fn add(&self, day: &Path, sum: f64, cap: f64) -> Result<()> {
        let (mut file, mut text) = (File::options().read(true).append(true).create(true).open(day)?, String::new());
        file.lock()?;
        file.read_to_string(&mut text)?;
        let spent: f64 = text.lines().filter_map(|line| line.parse::<f64>().ok()).sum();
        ensure!(
            spent + sum <= cap,
            "{spent:.2} has been spent today, and a request that can cost {sum:.2} might pass the cap; raise `{}`, or wait",
            self.setting
        );
        // The line begins anew, in case a crash cut the last one short.
        file.write_all(format!("\n{sum}").as_bytes())?;
        Ok(file.sync_data()?)
    }
}
