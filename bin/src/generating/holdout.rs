use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use csv::StringRecord;
use jiff::civil::Date;
use rayon::prelude::*;
use regnal_actors::generators::{Providers, Wish};
use regnal_engine::decode;
use regnal_events::{
    Digest,
    gas::{Lane, generators::Tier},
};
use regnal_storage::durable::{self, Access};
use serde_json::json;

use crate::{
    output::{Output, Verdict, printable},
    table::{self, column},
};

const AT_ONCE: usize = 4;

/// Build holdouts from real images that are older than generators, with a mirror of each from every provider
///
/// Run again, it pays only for what is missing.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal generator holdout photos --providers providers.toml --out holdout-a")]
pub struct Holdout {
    /// A folder of images with a metadata.csv, or that file. Its columns are `file_name`, `date` and `caption`
    images: PathBuf,
    /// A TOML file: see docs/generators.md
    #[arg(long, value_name = "FILE")]
    providers: PathBuf,
    /// For the datasets and their suite.yaml. Its name is in each dataset's
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// Keep the images from before this day
    #[arg(long, value_name = "DATE", default_value = "2018-01-01")]
    before: Date,
    /// Say what it would cost, and make nothing
    #[arg(long)]
    dry_run: bool,
}

struct Original {
    file: PathBuf,
    /// The hash of its bytes, by which its mirrors are named too.
    name: String,
    extension: &'static str,
    caption: String,
}

/// The last day that a date can mean. EXIF writes its dates with colons.
fn latest_day(text: &str) -> Option<Date> {
    let numbers = text
        .split([' ', 'T'])
        .next()?
        .split(['-', ':', '/'])
        .map(|number| number.parse().ok())
        .collect::<Option<Vec<i16>>>()?;
    let day = |year, month: i16, day: i16| {
        Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok().filter(|_| year > 1000)
    };
    match numbers[..] {
        [year] => day(year, 12, 31),
        [year, month] => day(year, month, 1).map(Date::last_of_month),
        [year, month, of_month] => day(year, month, of_month),
        _ => None,
    }
}

fn slug(text: &str) -> String {
    text.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-")
}

impl Holdout {
    /// With how many rows were too late, or had no date.
    fn originals(&self, listing: &Path) -> Result<(Vec<Original>, usize)> {
        let text = fs::read_to_string(listing).context("it cannot be read as UTF-8 text")?;
        let header = |row: &StringRecord| {
            let find = |wanted: &[&str]| column(row, wanted);
            Some([
                find(&["file_name", "filename", "file", "path", "image"])?,
                find(&["date", "taken"])?,
                find(&["caption", "text", "prompt"])?,
            ])
        };
        let (columns, rows) =
            table::read(&text, header)?.context("it has no header with `file_name`, `date` and `caption`")?;
        let (mut originals, mut late, mut seen) = (Vec::new(), 0, BTreeSet::new());
        for (line, row) in rows {
            let [file, date, caption] = columns.map(|column| row.get(column).unwrap_or_default());
            let day = Some(date).filter(|date| !date.is_empty()).map(|date| {
                latest_day(date).with_context(|| format!("line {line}: write the date {date:?} as 2017-12-31"))
            });
            if day.transpose()?.is_none_or(|day| day >= self.before) {
                late += 1;
                continue;
            }
            let file = listing.with_file_name(file);
            let bytes = fs::read(&file).with_context(|| format!("line {line}: cannot read {}", file.display()))?;
            decode(&bytes)
                .map_err(anyhow::Error::msg)
                .with_context(|| format!("line {line}: {} is undecodable", file.display()))?;
            ensure!(!caption.is_empty(), "line {line} has no caption");
            let (name, extension) =
                (format!("{:.16}", Digest::of(&bytes)), infer::get(&bytes).map_or("png", |kind| kind.extension()));
            originals.extend(seen.insert(name.clone()).then(|| Original {
                file,
                name,
                extension,
                caption: caption.into(),
            }));
        }
        ensure!(!originals.is_empty(), "no image is from before {}", self.before);
        Ok((originals, late))
    }

    pub fn run(self, output: Output) -> Result<Verdict> {
        let listing = if self.images.is_dir() { self.images.join("metadata.csv") } else { self.images.clone() };
        let ((originals, late), providers) = (
            self.originals(&listing).with_context(|| listing.display().to_string())?,
            Providers::read(&self.providers)?,
        );
        let suffix = slug(&std::path::absolute(&self.out)?.file_name().unwrap_or_default().to_string_lossy());
        let named = |model: &str| format!("{}-holdout-{}", slug(model), suffix.trim_start_matches("holdout-"));
        let (real, mirrors) = (
            named("real"),
            Vec::from_iter(providers.of_lane(Lane::Image).map(|provider| (named(&provider.model), provider))),
        );
        let names = BTreeSet::from_iter(mirrors.iter().map(|(name, _)| name).chain([&real]));
        ensure!(
            !mirrors.is_empty() && names.len() == mirrors.len() + 1,
            "it needs providers of images, each with a model of its own"
        );

        let stems = |dataset: &str| {
            BTreeSet::from_iter(
                fs::read_dir(self.out.join(dataset))
                    .into_iter()
                    .flatten()
                    .flatten()
                    .filter_map(|file| file.path().file_stem()?.to_str().map(String::from)),
            )
        };
        let wanted = BTreeSet::from_iter(originals.iter().map(|original| original.name.clone()));
        ensure!(
            stems(&real).is_subset(&wanted),
            "{} has real images that this list and date leave out; name another --out",
            self.out.display()
        );
        let mut missing = Vec::new();
        for (dataset, provider) in &mirrors {
            let made = stems(dataset);
            missing.extend(
                originals
                    .iter()
                    .filter(|original| !made.contains(&original.name))
                    .map(|original| (dataset, *provider, original)),
            );
        }
        let cost = missing.iter().fold(0.0, |sum, (_, provider, _)| sum + provider.price);
        output.say(format_args!(
            "{} images are kept and {late} left out. {} mirrors are to be made, for at most {cost:.2}",
            originals.len(),
            missing.len()
        ))?;
        let summary = |made: usize| json!({"kept": originals.len(), "left_out": late, "made": made, "missing": missing.len() - made, "most_cost": cost});
        if self.dry_run {
            return output.record(&summary(0)).map(|()| Verdict::Done);
        }

        names.iter().try_for_each(|name| fs::create_dir_all(self.out.join(name)))?;
        for Original { file, name, extension, .. } in &originals {
            durable::write(
                &self.out.join(&real).join(format!("{name}.{extension}")),
                &fs::read(file)?,
                Access::Everyone,
            )?;
        }
        let mirror = |&(dataset, provider, original): &(&String, _, &Original)| {
            let wish = Wish { prompt: original.caption.clone(), lane: Lane::Image, tier: Tier::Low };
            super::generate(&providers, provider, &wish, &self.out.join(dataset).join(&original.name))
                .err()
                .map(|error| format!("{error:#}"))
        };
        let failures: Vec<String> = rayon::ThreadPoolBuilder::new()
            .num_threads(AT_ONCE)
            .build()?
            .install(|| missing.par_iter().with_max_len(1).filter_map(mirror).collect());
        let dataset = |name: &&String| {
            let class = if **name == real { "real" } else { "synthetic" };
            format!("- {{name: {name}, path: {name}, source: local, modality: image, media_type: {class}}}\n")
        };
        let (suite, datasets) = (
            self.out.join("suite.yaml"),
            String::from_iter(names.iter().filter(|name| !stems(name).is_empty()).map(dataset)),
        );
        durable::write(&suite, format!("datasets:\n{datasets}").as_bytes(), Access::Everyone)?;
        output.record(&summary(missing.len() - failures.len()))?;
        output.say(format_args!("Wrote {}", suite.display()))?;
        BTreeSet::from_iter(&failures).iter().take(5).for_each(|failure| eprintln!("{}", printable(failure)));
        ensure!(failures.is_empty(), "{} mirrors are missing; run this again to make them", failures.len());
        Ok(Verdict::Done)
    }
}
