//! Softmax attention, forward: 16-bit, f32 and FP8, on plain, packed or paged keys.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;
mod problem;
mod request;
mod scoring;

pub use plan::SOLVERS;
pub use problem::Mode;
pub use request::{Cache, Dropout, Request, Sequences, Strided};

use super::buffer::{self, Buffer, check_memory};
use super::rows::params::Encoding;
use crate::base::{DType, Result, extent};
use crate::runtime::{Backend, Stream};
use params::*;
use problem::Problem;
use request::{MAX_COUNT, Operand};
use std::ffi::CStr;
use std::ptr::null;

impl Minifloat {
    /// Types that are not FP8 never use theirs.
    fn of(dtype: DType) -> Self {
        let (largest, smallest_normal, lost_bits) = match dtype {
            DType::E5M2 => (57344.0, 1.0 / 16384.0, 21),
            DType::E4M3Fnuz => (240.0, 1.0 / 128.0, 20),
            _ => (448.0, 1.0 / 64.0, 20),
        };
        Self { largest, smallest_normal, lost_bits, lost_range: (1 << lost_bits) as f32 }
    }
}

impl Tensor {
    fn of(Operand { base, dtype, axes, .. }: Operand) -> Self {
        let [outer, head, inner, chunk] = axes.map(|axis| if axis.length > 1 { axis.stride * dtype.size() } else { 0 });
        Self { base: base.cast_mut(), pitches: [outer, head, inner], chunk_pitch: if chunk == 0 { 16 } else { chunk } }
    }
}

impl Request<'_> {
    /// The problem, and the buffers that it uses.
    fn checked(&self) -> Result<(Problem, Vec<Buffer>)> {
        let problem = self.problem()?;
        Ok((problem, buffer::used(self.buffers(&problem))?))
    }

    fn attention(&self, problem: &Problem) -> Attention {
        let [q, k, v, out] = self.operands().map(Tensor::of);
        let [behind, ahead] = self.reach(problem.queries, problem.keys).map(|reach| reach as i32);
        let lengths = |starts, lengths, total: i64, longest: i64| Lengths {
            starts,
            lengths,
            total: total as i32,
            longest: longest as i32,
        };
        let paging = |cache: Cache| Paging {
            table: cache.table,
            stride: cache.table_stride,
            last_page: (cache.pages - 1).min(i32::MAX.into()) as i32,
            page_size: cache.page_size.min(MAX_COUNT) as i32,
        };
        let (bias_dtype, bias) = self.bias.unwrap_or((DType::Bool, Strided { base: null(), strides: [0; _] }));
        let [descale_q, descale_k, descale_v, descale_s, scale_s, scale_o] = self.scales;
        let [k_scale, v_scale] = self.cache.map_or([null(); 2], |cache| cache.scales);
        let Dropout { probability, key, stored_key } = self.dropout;
        let threshold = (f64::from(probability) * 4_294_967_296.0) as u32;
        Attention {
            q,
            k,
            v,
            out,
            queries: lengths(self.queries.starts, null(), self.queries.length, problem.queries.longest),
            keys: lengths(self.keys.starts, self.kv_lengths, self.key_places(), problem.keys.longest),
            paging: self.cache.map_or(Paging { table: null(), stride: 0, last_page: 0, page_size: 1 }, paging),
            sequences: self.batch,
            heads: self.q_heads as i32,
            group: problem.group as i32,
            head_dim: self.head_dim as i32,
            q_encoding: Encoding::of(self.dtype),
            kv_encoding: Encoding::of(problem.kv_dtype),
            out_encoding: Encoding::of(self.out_dtype),
            behind,
            ahead,
            scale: self.scale.unwrap_or((self.head_dim as f64).sqrt().recip() as f32),
            softcap: self.softcap,
            bias: Bias { base: bias.base, strides: bias.strides, encoding: Encoding::of(bias_dtype) },
            slopes: self.slopes,
            sinks: self.sinks,
            dropping: Dropping { key, stored_key, threshold, gain: (1.0 - f64::from(probability)).recip() as f32 },
            score_scales: [descale_q, descale_k, k_scale],
            value_scales: [descale_v, descale_s, v_scale],
            scale_s,
            scale_o,
            amax_s: self.amax[0],
            amax_o: self.amax[1],
            log_sum_exp: self.statistics[0],
            row_max: self.statistics[1],
            row_inverse_sum: self.statistics[2],
            fp8: Minifloat::of(self.dtype),
            strict: problem.is_strict(),
        }
    }

    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn solver(&self, stream: Stream) -> Result<&'static CStr> {
        SOLVERS.ask(&self.checked()?.0, self.solver, stream, self.out.base)
    }

    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn workspace_bytes(&self, stream: Stream) -> Result<usize> {
        Ok(plan::workspace_bytes(&self.checked()?.0, &stream.enter(&[self.out.base])?.target(), self.solver) as usize)
    }

    /// All that a call with no queries does.
    unsafe fn reset_peaks(&self, problem: &Problem, stream: Stream) -> Result<()> {
        let [amax_s, amax_o] = self.amax.map(<*mut f32>::cast_const);
        if amax_s.is_null() && amax_o.is_null() {
            return Ok(());
        }
        extent::check_optional_pointers(&[("amax_s", amax_s), ("amax_o", amax_o)], 4)?;
        let attention = self.attention(problem);
        let backend = stream.enter(&[amax_s.cast(), amax_o.cast()])?;
        let peaks = || [("amax_s", amax_s), ("amax_o", amax_o)].map(|(name, at)| Buffer::new(name, at, DType::F32, 1));
        check_memory(&backend, self.workspace, peaks)?;
        match backend {
            Backend::Cpu => cpu::write_peaks(&attention, [0; 2]),
            #[cfg(feature = "cuda")]
            Backend::Gpu(queue) => gpu::reset_peaks(&queue, &attention)?,
            #[cfg(not(feature = "cuda"))]
            Backend::Gpu(queue) => match queue {},
        }
        Ok(())
    }

    /// # Safety
    /// The buffers are in the stream's memory and cover their extents, and a GPU stream is special or alive.
    pub unsafe fn run(&self, stream: Stream) -> Result<()> {
        let (problem, buffers) = self.checked()?;
        if self.batch == 0 || self.q_heads == 0 || self.queries.length == 0 || self.head_dim == 0 {
            return self.reset_peaks(&problem, stream);
        }
        buffers.iter().try_for_each(Buffer::check_pointer)?;
        let backend = stream.enter(&[self.out.base])?;
        check_memory(&backend, self.workspace, || buffers)?;
        let (_, plan) = SOLVERS.choose(&problem, &backend.target(), self.solver)?;
        let attention = self.attention(&problem);
        match backend {
            Backend::Cpu => cpu::run(&attention, problem.needs_f64(), plan == plan::Plan::Cpu { avx2: true }),
            #[cfg(feature = "cuda")]
            Backend::Gpu(queue) => gpu::run(&queue, &problem, &plan, attention, self.workspace.aligned())?,
            #[cfg(not(feature = "cuda"))]
            Backend::Gpu(queue) => match queue {},
        }
        Ok(())
    }
}
