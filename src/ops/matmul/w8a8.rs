//! `quantize_x` on int8 and FP8 weights: x is quantized into the workspace, as vLLM does it, and GEMM multiplies the bytes.
//!
//! With `absmax` that of a token, or of 128 of its values:
//!
//! | Type | Scale | Code |
//! |---|---|---|
//! | int8 | absmax / 127 | x * (127 / absmax), rounded to even |
//! | E4M3 | absmax / 448, and at least [`W8A8_MIN_E4M3_SCALE`] | x / scale, rounded and saturated |

use super::params::{W8A8_BLOCK, W8A8_MIN_E4M3_SCALE, W8a8Params};
use super::problem::Rounding;
use super::request::{Matmul, Part};
use crate::base::extent::{MAX_ELEMENTS, ceil_div};
use crate::base::minifloat::{E4M3_MAX, to_e4m3};
use crate::base::{DType, Float, Result};
use crate::call::Call;
use crate::format::Matrix;
use crate::ops::gemm::GemmOp;
use crate::ops::gemm::params::{Operand, Scales};
use crate::runtime::cpu::{Isa, Shared, for_each_task};
use crate::runtime::memory::Workspace;
use std::slice;

const BLOCK: i64 = W8A8_BLOCK as i64;

impl Matmul<'_> {
    /// A part's operands, laid out from `workspace` on, and the bytes that they take.
    pub(super) fn w8a8_operands(
        &self,
        part: &Part,
        Rounding { dtype, by_blocks }: Rounding,
        workspace: *mut u8,
    ) -> (W8a8Params, i64) {
        let (m, k, n) = (self.m, self.k(), part.output.cols);
        let experts = self.groups().count;
        let code_row_stride = 16 * ceil_div(k, 16);
        let (row_blocks, k_blocks) = if by_blocks { (ceil_div(n, BLOCK), ceil_div(k, BLOCK)) } else { (n, 1) };
        let mut bytes = 0;
        let mut take = |count: i64, each: i64| {
            let start = workspace.wrapping_add(bytes as usize);
            bytes += Workspace::padded(count.saturating_mul(each).min(MAX_ELEMENTS));
            start
        };
        let params = W8a8Params {
            x: self.x,
            x_row_stride: self.x_row_stride,
            m: if self.x_is_quantized { 0 } else { m },
            k,
            dtype,
            by_blocks,
            codes: take(m, code_row_stride),
            code_row_stride,
            x_scales: take(m, 4 * k_blocks).cast(),
            weight_scales: take(experts.saturating_mul(row_blocks), 4 * k_blocks).cast(),
            experts,
            row_blocks,
            k_blocks,
            weight: part.weight.params(),
        };
        (params, bytes)
    }

    /// The workspace for the largest part's operands.
    pub(super) fn w8a8_bytes(&self) -> i64 {
        let bytes = |part| Some(self.w8a8_operands(part, self.rounding(part)?, std::ptr::null_mut()).1);
        self.parts.iter().filter_map(bytes).max().unwrap_or(0)
    }

    /// The GEMM for the first launch.
    pub(super) fn w8a8_gemm(&self, operands: &W8a8Params) -> GemmOp {
        let W8a8Params { dtype, by_blocks, row_blocks, k_blocks, .. } = *operands;
        let scales =
            |at: *mut f32, group_stride| Scales { at, mn_stride: k_blocks, k_stride: by_blocks.into(), group_stride };
        let mut op = self.as_gemm();
        op.block_scaled = by_blocks;
        let gemm = &mut op.gemm;
        gemm.dtype = dtype;
        gemm.outer_scales = !by_blocks;
        gemm.a = Operand {
            base: operands.codes,
            stride: operands.code_row_stride,
            scales: scales(operands.x_scales, 0),
            ..gemm.a
        };
        gemm.b.scales = scales(operands.weight_scales, row_blocks * k_blocks);
        if self.experts().is_some() {
            gemm.b.group_stride = operands.weight.data_pitch;
        }
        op
    }

    /// Runs the first launch. `prepare` fills the operands.
    ///
    /// # Safety
    /// As for [`Call::run`], and the workspace has room for the operands.
    pub(super) unsafe fn run_w8a8(
        &self,
        call: &Call,
        rounding: Rounding,
        prepare: impl FnOnce(&W8a8Params) -> Result<()>,
    ) -> Result<()> {
        let mut call = Call { solver: None, ..*call };
        let (operands, bytes) = self.w8a8_operands(&self.first_launch()[0], rounding, call.workspace.aligned());
        prepare(&operands)?;
        call.workspace.take(bytes);
        call.run_part(&self.w8a8_gemm(&operands))
    }
}

/// Gives the scale.
#[inline(always)]
fn encode<T: Float>(values: &[T], codes: &mut [u8], dtype: DType) -> f32 {
    // Bits order magnitudes, with NaN above all.
    let absmax = f32::from_bits(values.iter().map(|value| value.widen().abs().to_bits()).max().unwrap_or(0));
    let pairs = codes.iter_mut().zip(values);
    if dtype == DType::I8 {
        let factor = 127.0 / absmax;
        pairs.for_each(|(code, value)| {
            *code = (value.widen() * factor).round_ties_even().clamp(-127.0, 127.0) as i8 as u8
        });
        return absmax / 127.0;
    }
    let scale = if absmax / E4M3_MAX < W8A8_MIN_E4M3_SCALE { W8A8_MIN_E4M3_SCALE } else { absmax / E4M3_MAX };
    pairs.for_each(|(code, value)| *code = to_e4m3(value.widen() / scale));
    scale
}

/// # Safety
/// The operands are a checked problem's in host memory, x is of `T`, and this CPU supports `isa`.
pub unsafe fn prepare_on_cpu<T: Float>(p: &W8a8Params, isa: Isa) {
    let shared = Shared::new(p);
    for_each_task(p.m, |token| {
        let p = *shared.get();
        let k = p.k as usize;
        let values = slice::from_raw_parts(p.x.cast::<T>().add((token * p.x_row_stride) as usize), k);
        let codes = slice::from_raw_parts_mut(p.codes.add((token * p.code_row_stride) as usize), k);
        let per_scale = if p.by_blocks { BLOCK as usize } else { k };
        with_isa!(
            isa,
            for (i, (values, codes)) in values.chunks(per_scale).zip(codes.chunks_mut(per_scale)).enumerate() {
                p.x_scales.add((token * p.k_blocks) as usize + i).write(encode(values, codes, p.dtype));
            }
        );
    });
    let weight = &p.weight;
    for index in 0..p.experts * p.row_blocks * p.k_blocks {
        let row = weight.row_offset + index / p.k_blocks % p.row_blocks * if p.by_blocks { BLOCK } else { 1 };
        let col = weight.col_offset + index % p.k_blocks * BLOCK;
        let tile = row / weight.block_rows * weight.scale_cols + col / weight.blocksize;
        let matrix = Matrix::new(weight, index / p.k_blocks / p.row_blocks);
        p.weight_scales.add(index as usize).write(weight.factor * matrix.scale(tile as usize));
    }
}
