//! Finding the GPUs. cudarc and burn panic on a missing library, so this comes before any other use.

use std::sync::LazyLock;

use cudarc::{
    cublaslt,
    driver::{
        self, DriverError,
        result::device,
        sys::{CUDA_VERSION, CUdevice_attribute, CUresult},
    },
    nvrtc,
};

/// The attention kernel needs Ampere's tensor cores.
const OLDEST_GENERATION: i32 = 8;

#[derive(Clone, Debug)]
pub struct Card {
    pub name: String,
    pub memory_bytes: u64,
}

/// Why no GPU can be used.
#[derive(Clone, Debug)]
pub enum Lack {
    /// The machine shows no sign of one.
    Absent(String),
    /// It has one, which something keeps us from using.
    Unusable(String),
}

pub fn cards() -> Result<Vec<Card>, Lack> {
    // Looking loads large libraries, so it is done once.
    static CARDS: LazyLock<Result<Vec<Card>, Lack>> = LazyLock::new(look);
    CARDS.clone()
}

fn look() -> Result<Vec<Card>, Lack> {
    // SAFETY: this only tries to load NVIDIA's library.
    if !unsafe { driver::sys::is_culib_present() } {
        return Err(Lack::Absent("the NVIDIA driver (libcuda.so.1) is not installed".into()));
    }
    let failed = |error: DriverError| match error.0 {
        CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY => {
            Lack::Absent("the NVIDIA driver sees no GPU".into())
        }
        code => Lack::Unusable(format!("the NVIDIA driver fails with {code:?}; see whether nvidia-smi works")),
    };
    driver::result::init().map_err(failed)?;
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { driver::sys::cuDriverGetVersion(&raw mut version) }.result().map_err(failed)?;
    let needed = CUDA_VERSION as i32 / 1000;
    if version / 1000 < needed {
        return Err(Lack::Unusable(format!(
            "the NVIDIA driver is for CUDA {}, and this build for CUDA {needed}; update it, or build with CUDARC_CUDA_VERSION={version}",
            version / 1000
        )));
    }
    // SAFETY: these only try to load NVIDIA's libraries.
    let present =
        unsafe { [("libnvrtc", nvrtc::sys::is_culib_present()), ("libcublasLt", cublaslt::sys::is_culib_present())] };
    if let Some((library, _)) = present.iter().find(|(_, is_present)| !is_present) {
        return Err(Lack::Unusable(format!(
            "{library} is missing; install the CUDA {needed} toolkit, and add its lib64 to LD_LIBRARY_PATH"
        )));
    }

    let card = |ordinal| {
        let handle = device::get(ordinal).map_err(failed)?;
        let name = device::get_name(handle).map_err(failed)?;
        // SAFETY: the handle is the driver's own.
        let (generation, memory) = unsafe {
            (
                device::get_attribute(handle, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                device::total_mem(handle),
            )
        };
        if generation.map_err(failed)? < OLDEST_GENERATION {
            return Err(Lack::Unusable(format!("{name} is older than Ampere; hide it with CUDA_VISIBLE_DEVICES")));
        }
        Ok(Card { name, memory_bytes: memory.map_err(failed)? as u64 })
    };
    (0..device::get_count().map_err(failed)?).map(card).collect()
}
