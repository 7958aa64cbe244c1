//! Which kernel serves each operation.

use std::{
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

use cudarc::{
    cublaslt::sys::cublasLtEpilogue_t as Epilogue,
    driver::{CudaStream, LaunchConfig, PushKernelArg, result as driver},
};
use regnal_models::{
    Activation, Bias, Dense, Fault, Filter, Gather, Geometry, Input, Norm, Ops, Pixels, Precision, Result,
};

use crate::{
    blas::{Blas, Operands, Shape},
    compile::{Compiler, DEPTHWISE_TILE, Unit},
    elements::{self, GROUP, pad_rows, padded},
    fault::OrFault,
    memory::{Buffer, Map, Pool},
};

const BLOCK_THREADS: usize = 128;
const QUERIES_PER_BLOCK: usize = 64;
/// A wider head does not fit a block's shared memory.
const MAX_HEAD_WIDTH: usize = 256;

/// What the models on one card share.
pub struct Shared {
    /// Runs every kernel.
    pub stream: Arc<CudaStream>,
    /// Carries weights, so that one model loads while another runs.
    pub loading: Arc<CudaStream>,
    pub compiler: Compiler,
    pub blas: Mutex<Blas>,
    pub pool: Mutex<Pool>,
    /// Held for the length of a batch.
    pub turn: Mutex<()>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the run")
}

pub struct Kernels {
    pub shared: Arc<Shared>,
    pub precision: Precision,
}

pub struct Layer {
    geometry: Geometry,
    weights: Buffer,
    bias: Buffer,
}

/// A row of the unfolded input. A few channels are packed tightly, since padding each pixel of an
/// RGB image to a group would nearly triple the work.
fn unfolded_depth(geometry: &Geometry) -> usize {
    if geometry.inputs < GROUP {
        padded(geometry.depth())
    } else {
        geometry.depth() / geometry.inputs * padded(geometry.inputs)
    }
}

/// The kernels' `WINDOW` parameters.
fn window(geometry: &Geometry, size: [usize; 2]) -> Vec<usize> {
    [&size[..], &geometry.output_size(size), &geometry.kernel, &geometry.stride, &[geometry.padding]].concat()
}

/// A grouped convolution as an ordinary one, with zeros between the groups. It is a small part of any model that has one.
fn ungrouped(weights: Vec<f32>, geometry: Geometry) -> (Vec<f32>, Geometry) {
    let (whole, own) = (Geometry { groups: 1, ..geometry }, geometry.inputs / geometry.groups);
    if geometry.groups == 1 {
        return (weights, whole);
    }
    let (mut spread, per_group) = (vec![0.0; whole.weights()], weights.len() / own / geometry.groups);
    for (index, (from, to)) in weights.chunks_exact(own).zip(spread.chunks_exact_mut(whole.inputs)).enumerate() {
        to[index / per_group * own..][..own].copy_from_slice(from);
    }
    (spread, whole)
}

impl Kernels {
    fn store(&self, values: &[f32]) -> Result<Buffer> {
        elements::narrow(values, self.precision, |bytes| Buffer::holding(&self.shared.loading, bytes))
    }

    fn allocate(&self, [samples, rows, columns]: [usize; 3], channels: usize) -> Result<Map> {
        lock(&self.shared.pool).allocate([samples, rows, columns, padded(channels)], channels, self.precision)
    }

    /// Starts one of `layers.cu`'s kernels, each of which takes addresses, its count of threads,
    /// other integers and then floats.
    fn layer(&self, name: &str, threads: usize, addresses: &[u64], integers: &[usize], floats: &[f32]) -> Result<()> {
        self.launch(
            Unit::Layers,
            name,
            threads.div_ceil(BLOCK_THREADS),
            addresses,
            &[&[threads], integers].concat(),
            floats,
        )
    }

    fn launch(
        &self,
        unit: Unit,
        name: &str,
        blocks: usize,
        addresses: &[u64],
        integers: &[usize],
        floats: &[f32],
    ) -> Result<()> {
        let kernel = self.shared.compiler.kernel(unit, self.precision, name)?;
        // A batch that overflows the kernels' indices is too large, and a smaller one is tried.
        let narrow = |integer: &usize| i32::try_from(*integer).map_err(|_| Fault::OutOfMemory);
        let integers = integers.iter().map(narrow).collect::<Result<Vec<_>>>()?;
        let mut launch = self.shared.stream.launch_builder(&kernel);
        addresses.iter().for_each(|address| _ = launch.arg(address));
        integers.iter().for_each(|integer| _ = launch.arg(integer));
        floats.iter().for_each(|float| _ = launch.arg(float));
        let config = LaunchConfig {
            grid_dim: (narrow(&blocks)? as u32, 1, 1),
            block_dim: (BLOCK_THREADS as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: each caller below passes its kernel's parameters, and the maps that they describe.
        unsafe { launch.launch(config) }.or_fault().map(drop)
    }

    fn unfold(&self, x: &Map, geometry: &Geometry) -> Result<Map> {
        let [samples, rows, columns, pitch] = x.tensor.dims();
        let ([out_rows, out_columns], depth) = (geometry.output_size([rows, columns]), unfolded_depth(geometry));
        let out = self.allocate([samples, out_rows, out_columns], depth)?;
        let (name, sizes) = if x.channels < GROUP {
            ("unfold_narrow", vec![depth / GROUP, x.channels, pitch])
        } else {
            ("unfold", vec![pitch / GROUP])
        };
        let threads = samples * out_rows * out_columns * sizes[0];
        self.layer(
            name,
            threads,
            &[x.address, out.address],
            &[sizes, window(geometry, [rows, columns])].concat(),
            &[],
        )?;
        Ok(out)
    }

    /// The part of an activation that cuBLASLt does, and what is left for our own kernel.
    fn split(&self, activation: Activation) -> (Epilogue, Activation) {
        match activation {
            Activation::Relu => (Epilogue::CUBLASLT_EPILOGUE_RELU_BIAS, Activation::Identity),
            // Its GELU is the tanh form, within 5e-4 of the exact one: less than 16 bits can show.
            Activation::Gelu | Activation::GeluTanh if self.precision != Precision::Fp32 => {
                (Epilogue::CUBLASLT_EPILOGUE_GELU_BIAS, Activation::Identity)
            }
            _ => (Epilogue::CUBLASLT_EPILOGUE_BIAS, activation),
        }
    }

    /// In place.
    fn activate(&self, x: Map, activation: Activation) -> Result<Map> {
        let gate = match activation {
            Activation::Identity => return Ok(x),
            Activation::Relu => [-1.0, 0.0],
            _ => activation.gate().unwrap_or_default(),
        };
        self.layer("activate", x.tensor.shape().num_elements() / GROUP, &[x.address], &[], &gate).map(|()| x)
    }

    fn bytes(&self, x: &Map) -> usize {
        x.tensor.shape().num_elements() * elements::size_of(self.precision)
    }
}

impl Ops for Kernels {
    type Map = Map;
    type Conv = Layer;
    type Depthwise = Layer;
    type Vector = Buffer;
    type Order = (Gather, Buffer);

    fn prepare_conv(&self, filter: &Filter) -> Result<Layer> {
        let (Dense { weights, bias }, geometry) = (filter.read()?, filter.geometry);
        let (weights, geometry) = ungrouped(weights, geometry);
        let run = if geometry.inputs < GROUP { geometry.depth() } else { geometry.inputs };
        let mut weights = pad_rows(weights, run, padded(run));
        weights.resize(padded(geometry.outputs) * unfolded_depth(&geometry), 0.0);
        Ok(Layer { geometry, weights: self.store(&weights)?, bias: self.prepare_vector(bias, geometry.outputs)? })
    }

    fn prepare_depthwise(&self, filter: &Filter) -> Result<Layer> {
        let (dense, geometry) = (filter.read()?, filter.geometry);
        let weights = self.prepare_vector(dense.by_tap(), geometry.outputs)?;
        Ok(Layer { geometry, weights, bias: self.prepare_vector(dense.bias, geometry.outputs)? })
    }

    fn prepare_vector(&self, values: Vec<f32>, channels: usize) -> Result<Buffer> {
        self.store(&pad_rows(values, channels, padded(channels)))
    }

    fn prepare_gather(&self, gather: Gather) -> Result<(Gather, Buffer)> {
        Buffer::holding(&self.shared.loading, bytemuck::cast_slice(&gather.sources)).map(|sources| (gather, sources))
    }

    fn input(
        &self,
        samples: &[Pixels],
        &Input { form, scale, shift, channels }: &Input,
        frames: Range<usize>,
    ) -> Result<Map> {
        let [rows, columns] = form.size();
        let buffers = samples.iter().map(Pixels::held::<Buffer>);
        assert!(frames.end <= form.frames() && buffers.clone().all(|buffer| buffer.slice.len() == form.bytes()));
        let addresses: Vec<u64> = buffers.map(|buffer| buffer.address).collect();
        let table = Buffer::holding(&self.shared.stream, bytemuck::cast_slice(&addresses))?;
        // The one map without padding, which only `unfold_narrow` and `gather` read.
        let out = lock(&self.shared.pool).allocate(
            [samples.len() * frames.len(), rows, columns, channels],
            channels,
            self.precision,
        )?;
        let pixels = frames.len() * rows * columns;
        let (name, last) =
            if form.is_sound() { ("normalise_sound", channels) } else { ("normalise", frames.start * rows * columns) };
        self.layer(
            name,
            samples.len() * pixels,
            &[table.address, out.address],
            &[pixels, last],
            &[scale, shift].concat(),
        )?;
        Ok(out)
    }

    fn conv(&self, x: &Map, conv: &Layer, residual: Option<&Map>, activation: Activation) -> Result<Map> {
        let (geometry, depth) = (&conv.geometry, unfolded_depth(&conv.geometry));
        assert_eq!(x.channels, geometry.inputs);
        let is_matrix = *geometry == Geometry::linear(geometry.inputs, geometry.outputs) && x.tensor.dims()[3] == depth;
        let unfolded = (!is_matrix).then(|| self.unfold(x, geometry)).transpose()?;
        let x = unfolded.as_ref().unwrap_or(x);

        let [samples, rows, columns, _] = x.tensor.dims();
        let out = self.allocate([samples, rows, columns], geometry.outputs)?;
        assert!(residual.is_none_or(|residual| residual.tensor.dims() == out.tensor.dims()));
        let (epilogue, rest) = self.split(activation);
        let shape = Shape {
            rows: samples * rows * columns,
            columns: padded(geometry.outputs),
            depth,
            precision: self.precision,
            epilogue,
        };
        let residual = residual.map(|residual| residual.address);
        let operands = Operands {
            x: x.address,
            weights: conv.weights.address,
            bias: conv.bias.address,
            residual,
            out: out.address,
        };
        // SAFETY: the shape is made of the operands' own sizes.
        unsafe { lock(&self.shared.blas).multiply(shape, operands) }?;
        self.activate(out, rest)
    }

    fn depthwise(&self, x: &Map, filter: &Layer) -> Result<Map> {
        let [samples, rows, columns, pitch] = x.tensor.dims();
        let out = self.allocate([samples, rows, columns], x.channels)?;
        let threads = samples * rows.div_ceil(DEPTHWISE_TILE[0]) * columns.div_ceil(DEPTHWISE_TILE[1]) * pitch / 2;
        let addresses = [x.address, filter.weights.address, filter.bias.address, out.address];
        self.layer("depthwise", threads, &addresses, &[pitch, rows, columns], &[])?;
        Ok(out)
    }

    fn layer_norm(&self, x: &Map, norm: &Norm<Self>) -> Result<Map> {
        let [samples, rows, columns, pitch] = x.tensor.dims();
        let out = self.allocate([samples, rows, columns], x.channels)?;
        let team = (pitch / GROUP).div_ceil(3).next_power_of_two().min(32);
        let addresses = [x.address, norm.scale.address, norm.shift.address, out.address];
        self.layer(
            "layer_norm",
            samples * rows * columns * team,
            &addresses,
            &[pitch / GROUP, x.channels, team],
            &[norm.epsilon],
        )?;
        self.activate(out, norm.activation)
    }

    fn time_norm(&self, x: Map, norm: &Norm<Self>) -> Result<Map> {
        let [samples, rows, columns, pitch] = x.tensor.dims();
        let addresses = [x.address, norm.scale.address, norm.shift.address];
        self.layer(
            "time_norm",
            samples * pitch / GROUP * 32,
            &addresses,
            &[pitch / GROUP, rows * columns],
            &[norm.epsilon],
        )?;
        self.activate(x, norm.activation)
    }

    fn blend(&self, [(a, first), (b, second)]: [(&Map, f32); 2]) -> Result<Map> {
        let [samples, rows, columns, pitch] = a.tensor.dims();
        let out = self.allocate([samples, rows, columns], a.channels)?;
        self.layer(
            "blend",
            samples * rows * columns * pitch / GROUP,
            &[a.address, b.address, out.address],
            &[],
            &[first, second],
        )?;
        Ok(out)
    }

    fn gather(&self, x: &Map, (order, sources): &(Gather, Buffer)) -> Result<Map> {
        let [samples, rows, columns, pitch] = x.tensor.dims();
        let [samples, rows, columns, channels] = order.shape([samples, rows, columns, x.channels]);
        let out = self.allocate([samples, rows, columns], channels)?;
        let integers =
            [x.channels, pitch, padded(channels), order.unit, order.sources.len() / order.merged, order.merged];
        self.layer(
            "gather",
            samples * rows * columns * padded(channels),
            &[x.address, sources.address, out.address],
            &integers,
            &[],
        )?;
        Ok(out)
    }

    fn max_pool(&self, x: &Map) -> Result<Map> {
        let [samples, rows, columns, pitch] = x.tensor.dims();
        let geometry = Geometry::centred(x.channels, x.channels, 3, 2);
        let [out_rows, out_columns] = geometry.output_size([rows, columns]);
        let out = self.allocate([samples, out_rows, out_columns], x.channels)?;
        let integers = [vec![pitch / GROUP], window(&geometry, [rows, columns])].concat();
        self.layer(
            "max_pool",
            samples * out_rows * out_columns * pitch / GROUP,
            &[x.address, out.address],
            &integers,
            &[],
        )?;
        Ok(out)
    }

    fn mean(&self, x: &Map, pixels: Range<usize>) -> Result<Map> {
        let [samples, rows, columns, pitch] = x.tensor.dims();
        let out = self.allocate([samples, 1, 1], x.channels)?;
        let integers = [pitch / GROUP, rows * columns, pixels.start, pixels.end.min(rows * columns) - pixels.start];
        self.layer("mean", samples * pitch / GROUP, &[x.address, out.address], &integers, &[])?;
        Ok(out)
    }

    fn tokens(&self, x: &Map, table: &Buffer, tokens: usize, lead: usize) -> Result<Map> {
        let [samples, rows, columns, pitch] = x.tensor.dims();
        let samples = samples * rows * columns / (tokens - lead);
        let out = self.allocate([samples, 1, tokens], x.channels)?;
        let addresses = [x.address, table.address, out.address];
        self.layer("tokens", samples * tokens * pitch / GROUP, &addresses, &[pitch / GROUP, tokens, lead], &[])?;
        Ok(out)
    }

    fn attention(&self, qkv: &Map, heads: usize, queries: usize, bias: Option<Bias<Self>>) -> Result<Map> {
        let ([samples, _, tokens, pitch], width) = (qkv.tensor.dims(), qkv.channels / 3);
        let head_width = width / heads;
        if head_width > MAX_HEAD_WIDTH {
            return Err(Fault::Unsupported(format!(
                "on a GPU, an attention head has at most {MAX_HEAD_WIDTH} channels"
            )));
        }
        let out = self.allocate([samples, 1, queries], width)?;
        if width != padded(width) {
            // SAFETY: this is the map's own extent.
            unsafe { driver::memset_d8_async(out.address, 0, self.bytes(&out), self.shared.stream.cu_stream()) }
                .or_fault()?;
        }
        let (table, tables, gates) = bias.map_or((0, 1, None), |bias| (bias.table.address, bias.tables, bias.gates));
        let (logits, constants) = gates.map_or((0, 0), |(logits, constants)| (logits.address, constants.address));
        let (blocks, integers) = (
            samples * heads * queries.div_ceil(QUERIES_PER_BLOCK),
            [heads, tokens, queries, pitch, padded(width), tables],
        );
        self.launch(
            Unit::Attention { head_width },
            "attention",
            blocks,
            &[qkv.address, out.address, table, logits, constants],
            &integers,
            &[],
        )?;
        Ok(out)
    }

    fn read(&self, x: Map) -> Result<Vec<f32>> {
        let (mut bytes, stream) = (vec![0u8; self.bytes(&x)], &self.shared.stream);
        // A copy to unpinned memory would wait inside the driver, and hold up the uploads meanwhile.
        stream.synchronize().or_fault()?;
        // SAFETY: the buffer is as long as the map, and outlives the wait below.
        unsafe { driver::memcpy_dtoh_async(&mut bytes, x.address, stream.cu_stream()) }.or_fault()?;
        stream.synchronize().or_fault()?;
        let values = elements::widen(&bytes, self.precision);
        Ok(values.chunks_exact(padded(x.channels)).flat_map(|row| &row[..x.channels]).copied().collect())
    }
}
