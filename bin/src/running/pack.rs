use std::path::PathBuf;

use anyhow::{Result, ensure};
use regnal_engine::{Package, package};
use regnal_events::reax::Reax;
use regnal_events::{
    Hotkey,
    gas::{Commitment, Lane, MediaType},
    witness::Witness,
};
use regnal_storage::durable::{self, Access};
use serde_json::json;

use super::reject;
use crate::{
    output::{Output, Verdict},
    rulebooks::RuleArgs,
};

/// Check a package as a validator would, zip it reproducibly, and print its hash
///
/// With --rules reax or witness, it checks a model's folder, and makes no zip.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal pack my-detector --hotkey 5Grw... --key models/my-detector.zip")]
pub struct Pack {
    /// A folder, or a zip to check and hash as it is
    package: PathBuf,
    /// Where to write the zip [default: the folder's name with .zip, in the current folder]
    #[arg(long, short, value_name = "FILE", visible_alias = "output")]
    out: Option<PathBuf>,
    /// Also print the commitment that this hotkey must write on chain
    #[arg(long, value_name = "SS58")]
    hotkey: Option<Hotkey>,
    /// The package's key in the validators' store [default: the zip's name]. Under REAX, OWNER/NAME@COMMIT
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    rules: RuleArgs,
}

impl Pack {
    pub fn run(self, output: Output) -> Result<Verdict> {
        if let Some(rules) = self.rules.under::<Reax>()? {
            ensure!(self.out.is_none(), "under REAX the folder itself is uploaded, so there is no --out");
            return crate::reax::pack::run(&self.package, self.hotkey, self.key.as_deref(), &rules, output);
        }
        if self.rules.under::<Witness>()?.is_some() {
            ensure!(
                self.out.is_none() && self.key.is_none() && self.hotkey.is_none(),
                "under Witness the folder itself is served, so there is no --out, --key or --hotkey"
            );
            return crate::witness::pack::run(&self.package, output);
        }
        ensure!(self.key.is_none() || self.hotkey.is_some(), "--key needs --hotkey");
        let label = package::label(&self.package);
        let rules = self.rules.gas()?;
        let inspected = Package::inspect(&self.package, &label, &rules.limits);
        let Package { name, lane, cost, blueprint } = match inspected {
            Ok(package) => package,
            Err(fault) => return reject(&label, fault, output),
        };

        for (index, class) in rules.lane(lane).classes.iter().enumerate() {
            let stated =
                blueprint.architecture.labels.get(&index.to_string()).and_then(|label| label.parse::<MediaType>().ok());
            if let Some(stated) = stated.filter(|stated| stated != class) {
                tracing::warn!(
                    "config.json calls output {index} {stated}, but validators read it as {class}; reorder the head"
                );
            }
        }

        let classes = &rules.lane(lane).classes;
        if cost.classes.max(2) != classes.len() {
            let names = Vec::from_iter(classes.iter().map(|class| class.as_str())).join(", ");
            tracing::warn!(
                "its head has {} outputs, but the {lane} lane reads {}: {names}",
                cost.classes,
                classes.len()
            );
        }

        let (zip, file_hash) =
            match self.out.clone().or_else(|| self.package.is_dir().then(|| format!("{label}.zip").into())) {
                Some(zip) => {
                    let mut draft = durable::draft(durable::parent(&zip), Access::Everyone)?;
                    let is_inside = durable::parent(&zip).canonicalize()?.starts_with(self.package.canonicalize()?);
                    ensure!(
                        !is_inside,
                        "{} would be inside the package, and change its hash; choose another place with --out",
                        zip.display()
                    );
                    let file_hash = package::pack(&self.package, &mut draft)?;
                    let is_precious = self.out.is_none() && zip.exists() && package::file_hash(&zip)? != file_hash;
                    ensure!(
                        !is_precious,
                        "{0} exists, and holds another package; to replace it, pass --out {0}",
                        zip.display()
                    );
                    durable::publish(draft, &zip)?;
                    (zip, file_hash)
                }
                None => (self.package.clone(), package::file_hash(&self.package)?),
            };
        let key = self.key.unwrap_or_else(|| zip.file_name().unwrap_or_default().to_string_lossy().into());
        let commitment = self.hotkey.map(|hotkey| Commitment::new(key, &file_hash, &hotkey).to_string());

        output.record(&json!({"model": name, "lane": lane, "file": zip.to_string_lossy(), "file_hash": file_hash, "commitment": commitment}))?;
        output.say(format_args!(
            "{name} is sound: {lane} lane, {:.2} M weights, {:.3} GFLOP a sample",
            cost.weights() as f64 / 1e6,
            cost.flops / 1e9
        ))?;
        let input = blueprint.input;
        let scaling = match lane {
            Lane::Audio => format!("each value times {:.5} plus {:.3}", input.scale[0], input.shift[0]),
            _ => format!("each byte times {:.5?} plus {:.3?}", input.scale, input.shift),
        };
        output.say(format_args!("input       {}, {scaling}", input.form))?;
        output.say(format_args!("file        {}", zip.display()))?;
        output.say(format_args!("file_hash   {file_hash}"))?;
        commitment.iter().try_for_each(|commitment| output.say(format_args!("commitment  {commitment}")))?;
        Ok(Verdict::Done)
    }
}
