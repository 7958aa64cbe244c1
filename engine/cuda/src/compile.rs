//! Compiling our kernels with NVRTC, once for each machine.

use std::{
    collections::HashMap,
    ffi::{CStr, CString},
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use cudarc::{
    driver::{CudaContext, CudaFunction, CudaModule},
    nvrtc::{Ptx, result as nvrtc, sys},
};
use regnal_models::{DEPTHWISE_SIDE, Fault, Precision, Result};
use sha2::{Digest, Sha256};

use crate::fault::OrFault;

/// The rows and columns that one thread of the depthwise kernel gives.
pub const DEPTHWISE_TILE: [usize; 2] = [2, 7];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unit {
    Layers,
    Attention { head_width: usize },
}

pub struct Compiler {
    context: Arc<CudaContext>,
    cache: PathBuf,
    modules: Mutex<HashMap<(Unit, Precision), Arc<CudaModule>>>,
}

impl Compiler {
    pub fn new(context: Arc<CudaContext>, cache: PathBuf) -> Self {
        Self { context, cache, modules: Mutex::default() }
    }

    pub fn kernel(&self, unit: Unit, precision: Precision, name: &str) -> Result<CudaFunction> {
        let mut modules = self.modules.lock().expect("compiling does not panic");
        let module = match modules.get(&(unit, precision)) {
            Some(module) => module.clone(),
            None => self.load(unit, precision)?,
        };
        modules.entry((unit, precision)).or_insert(module).load_function(name).or_fault()
    }

    fn load(&self, unit: Unit, precision: Precision) -> Result<Arc<CudaModule>> {
        let (major, minor) = self.context.compute_capability().or_fault()?;
        let mut options =
            vec![format!("-arch=sm_{major}{minor}"), format!("-D{}", format!("{precision:?}").to_uppercase())];
        let body = match unit {
            Unit::Layers => {
                let [rows, columns] = DEPTHWISE_TILE;
                options.extend([
                    format!("-DSIDE={DEPTHWISE_SIDE}"),
                    format!("-DSTRIP_ROWS={rows}"),
                    format!("-DSTRIP={columns}"),
                ]);
                include_str!("../kernels/layers.cu")
            }
            Unit::Attention { head_width } => {
                options.push(format!("-DHEAD={head_width}"));
                include_str!("../kernels/attention.cu")
            }
        };
        let source = [include_str!("../kernels/elements.cu"), body].concat();
        let path = self.cache.join(hex::encode(Sha256::digest(options.join(" ") + &source)));
        let binary = match read_cached(&path) {
            Some(binary) => binary,
            None => {
                let binary = compile(&source, &options)?;
                // Without the cache, the next start compiles again. That is no reason to fail this one.
                _ = write_cached(&self.cache, &path, &binary);
                binary
            }
        };
        self.context.load_module(Ptx::from_binary(binary)).or_fault()
    }
}

fn read_cached(path: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(path).ok()?;
    let (binary, checksum) = bytes.split_last_chunk::<32>()?;
    (Sha256::digest(binary)[..] == checksum[..]).then(|| binary.to_vec())
}

fn write_cached(dir: &Path, path: &Path, binary: &[u8]) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    draft.write_all(&[binary, &Sha256::digest(binary)].concat())?;
    draft.persist(path)?;
    Ok(())
}

fn compile(source: &str, options: &[String]) -> Result<Vec<u8>> {
    let source = CString::new(source).expect("the kernels are text");
    let program = nvrtc::create_program(&source, None).or_fault()?;
    // SAFETY: the program and its source live until the end, and each buffer has the size asked for.
    unsafe {
        let binary = match nvrtc::compile_program(program, options) {
            Ok(()) => {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &raw mut size).result().or_fault()?;
                let mut binary = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, binary.as_mut_ptr().cast()).result().or_fault().map(|()| binary)
            }
            Err(_) => {
                let log = nvrtc::get_program_log(program).or_fault()?;
                Err(Fault::Host(format!(
                    "NVRTC cannot compile the kernels: {}",
                    CStr::from_ptr(log.as_ptr()).to_string_lossy()
                )))
            }
        };
        nvrtc::destroy_program(program).or_fault()?;
        binary
    }
}
