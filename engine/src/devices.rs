//! Finding, choosing and opening devices.

use std::{fmt, path::Path, str::FromStr};

use regnal_cpu::Cpu;
use regnal_events::{DeviceKind, Hardware};
use regnal_models::{Device, language::TextDevice};

use crate::{Fault, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceId {
    Cpu,
    Cuda(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceChoice {
    /// Every GPU, or the CPU on a machine that has none.
    Auto,
    Only(DeviceId),
}

/// What this build can do with this machine's GPUs.
#[derive(Clone, Debug)]
pub enum Survey {
    /// Their names, in order.
    Usable(Vec<String>),
    /// There are none, and this is how we know.
    Absent(String),
    /// This build has no CUDA path. The flag says whether the machine seems to have a GPU.
    NotBuilt { has_gpu: bool },
    /// There is one, and this is in the way.
    Unusable(String),
}

impl Survey {
    #[cfg(feature = "cuda")]
    pub fn take() -> Self {
        match regnal_cuda::cards() {
            Ok(cards) if cards.is_empty() => Self::Absent("the NVIDIA driver sees no GPU".into()),
            Ok(cards) => Self::Usable(
                cards.into_iter().map(|card| format!("{} ({} GiB)", card.name, card.memory_bytes >> 30)).collect(),
            ),
            Err(regnal_cuda::Lack::Absent(reason)) => Self::Absent(reason),
            Err(regnal_cuda::Lack::Unusable(reason)) => Self::Unusable(reason),
        }
    }

    #[cfg(not(feature = "cuda"))]
    pub fn take() -> Self {
        Self::NotBuilt { has_gpu: Path::new("/dev/nvidiactl").exists() }
    }

    /// Why no GPU can be used, with the remedy.
    pub fn obstacle(&self) -> Option<&str> {
        match self {
            Self::Usable(_) => None,
            Self::Absent(reason) | Self::Unusable(reason) => Some(reason),
            Self::NotBuilt { .. } => Some("this build lacks the `cuda` feature; build with `--features cuda`"),
        }
    }
}

impl DeviceChoice {
    /// At least one device. A GPU that is there but cannot be used is never passed over in silence.
    pub fn resolve(self) -> Result<Vec<DeviceId>> {
        if self == Self::Only(DeviceId::Cpu) {
            return Ok(vec![DeviceId::Cpu]);
        }
        let survey = Survey::take();
        let obstacle = survey.obstacle().unwrap_or_default();
        match (self, &survey) {
            (Self::Auto, Survey::Usable(cards)) => Ok((0..cards.len()).map(DeviceId::Cuda).collect()),
            (Self::Only(id @ DeviceId::Cuda(ordinal)), Survey::Usable(cards)) if ordinal < cards.len() => Ok(vec![id]),
            (Self::Only(id), Survey::Usable(cards)) => {
                Err(Fault::Host(format!("there is no {id}; the last GPU is cuda:{}", cards.len() - 1)))
            }
            (Self::Auto, Survey::Absent(_) | Survey::NotBuilt { has_gpu: false }) => Ok(vec![DeviceId::Cpu]),
            (Self::Auto, Survey::NotBuilt { has_gpu: true }) => {
                tracing::warn!("running on the CPU, although there is a GPU: {obstacle}");
                Ok(vec![DeviceId::Cpu])
            }
            _ => Err(Fault::Host(format!("no GPU can be used: {obstacle}. Pass `--device cpu` to do without one"))),
        }
    }
}

impl DeviceId {
    pub(crate) fn open(self, cache: &Path) -> Result<(Box<dyn Device>, Hardware)> {
        match self {
            Self::Cpu => {
                Ok((Box::new(Cpu), Hardware { kind: DeviceKind::Cpu, name: Cpu::name().into(), memory_gib: 0 }))
            }
            Self::Cuda(ordinal) => {
                DeviceChoice::Only(self).resolve()?;
                open_gpu(ordinal, cache)
            }
        }
    }

    pub(crate) fn open_for_text(self, cache: &Path) -> Result<(Box<dyn TextDevice>, Hardware)> {
        let (_, hardware) = self.open(cache)?;
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(ordinal) => Ok((Box::new(regnal_cuda::TextGpu(ordinal)), hardware)),
            _ => Ok((Box::new(Cpu), hardware)),
        }
    }
}

#[cfg(feature = "cuda")]
fn open_gpu(ordinal: usize, cache: &Path) -> Result<(Box<dyn Device>, Hardware)> {
    let gpu = regnal_cuda::Gpu::open(ordinal, cache.join("kernels"))?;
    let hardware =
        Hardware { kind: DeviceKind::Cuda, name: gpu.name.clone(), memory_gib: (gpu.free_bytes >> 30) as u32 };
    Ok((Box::new(gpu), hardware))
}

#[cfg(not(feature = "cuda"))]
fn open_gpu(_: usize, _: &Path) -> Result<(Box<dyn Device>, Hardware)> {
    unreachable!("no GPU resolves without the `cuda` feature")
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl FromStr for DeviceId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            text => text
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or("write auto, cpu or cuda:N"),
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("auto") { Ok(Self::Auto) } else { text.parse().map(Self::Only) }
    }
}
