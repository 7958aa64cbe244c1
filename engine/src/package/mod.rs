//! Model packages: a folder or a zip, with safetensors weights and their configuration.
//!
//! A package is data. Nothing in it is run, and nothing is unpacked under its own name.

mod contents;
mod pack;
mod preprocessing;
mod settings;

use std::path::Path;

use regnal_events::gas::{Lane, Limits};
use regnal_models::{Blueprint, Cost, Weights, require};

pub use self::pack::{file_hash, pack};
use self::{contents::Contents, settings::Settings};
use crate::{Fault, Result};

const MAX_NAME: usize = 100;
const MAX_CLASSES: usize = 100_000;
const REFUSED: [&str; 8] = ["bin", "pt", "pth", "pkl", "pickle", "ckpt", "joblib", "onnx"];

pub struct Package {
    pub name: String,
    pub lane: Lane,
    pub cost: Cost,
    pub blueprint: Blueprint,
}

impl Package {
    /// Opens a package as a validator would. `label` is its name unless it states one.
    pub fn open(path: &Path, label: &str, limits: &Limits) -> Result<Self> {
        let contents = Contents::open(path, limits)?;
        refuse_pickles(&contents)?;
        Self::read(contents, label, limits)
    }

    /// Opens a package and reads every weight: all that admission asks of it.
    pub fn inspect(path: &Path, label: &str, limits: &Limits) -> Result<Self> {
        let package = Self::open(path, label, limits)?;
        package.blueprint.check()?;
        Ok(package)
    }

    /// Also takes a checkpoint as it is published, with other formats beside its safetensors.
    pub fn open_checkpoint(path: &Path, label: &str, limits: &Limits) -> Result<Self> {
        Self::read(Contents::open(path, limits)?, label, limits)
    }

    fn read(mut contents: Contents, label: &str, limits: &Limits) -> Result<Self> {
        let settings = Settings::read(&mut contents)?;
        if !contents.has(&settings.weights_file) {
            refuse_pickles(&contents)?;
            return Err(Fault::Broken(format!(
                "it has no {:?}; add the weights, or set `model.weights_file`",
                settings.weights_file
            )));
        }
        let (size, side) = (settings.input.form.size(), limits.input_side);
        let longest = if settings.input.form.is_sound() { usize::MAX } else { side };
        require!(
            size.iter().all(|length| (1..=longest).contains(length)),
            "its input is {size:?} pixels, and a side must be 1 to {side}"
        );

        let (file, range) = contents.locate(&settings.weights_file)?;
        let blueprint = Blueprint {
            architecture: settings.architecture,
            input: settings.input,
            precision: settings.precision,
            weights: Weights::open(file, range)?,
        };
        let cost = blueprint.cost()?;
        let classes = cost.classes;
        require!(classes <= MAX_CLASSES, "its head has {classes} classes, and the limit is {MAX_CLASSES}");
        if let Some(stated) = settings.classes {
            require!(
                stated == classes,
                "`model.num_classes` is {stated}, but its head has {classes} labels; make them equal"
            );
        }
        let name =
            settings.name.as_deref().unwrap_or(label).chars().filter(|c| !c.is_control()).take(MAX_NAME).collect();
        Ok(Self { name, lane: settings.lane, cost, blueprint })
    }
}

/// The name of a package that states none: its folder's, or its file's without `.zip`.
pub fn label(path: &Path) -> String {
    let named = if path.file_name().is_some() { path.into() } else { path.canonicalize().unwrap_or_default() };
    let name = named.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(".zip").unwrap_or(&name).into()
}

fn refuse_pickles(contents: &Contents) -> Result<()> {
    let is_refused = |name: &&str| {
        name.rsplit_once('.').is_some_and(|(_, extension)| REFUSED.contains(&extension.to_lowercase().as_str()))
    };
    match contents.names().find(is_refused) {
        Some(name) => Err(Fault::Broken(format!(
            "it holds {name:?}, and pickle and ONNX files are refused; keep only safetensors weights"
        ))),
        None => Ok(()),
    }
}
