//! From a checked request to the kernels' arguments.

use super::params::*;
use super::problem::Problem;
use super::request::{AttentionOp, Cache, Dropout, Fp8Scalars, MAX_COUNT, Operand, Strided};
use crate::base::DType;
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

impl AttentionOp {
    pub fn params(&self, problem: &Problem) -> Attention {
        let [q, k, v, out] = self.operands().map(Tensor::of);
        let window = self.effective_window(problem.queries, problem.keys);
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
        let (bias_dtype, bias) = self.bias.unwrap_or((DType::Bool, Strided { base: null(), strides: [0; 4] }));
        let Fp8Scalars { descale_q, descale_k, descale_v, descale_s, scale_s, scale_o, amax_s, amax_o } = self.fp8;
        let [k_scale, v_scale] = self.cache.map_or([null(); 2], |cache| cache.scales);
        let descale = |at, i: usize| Scale { at, strides: self.descale_strides[i] };
        let scalar = |at| Scale { at, strides: [0; 2] };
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
            value_dim: self.value_dim as i32,
            q_dtype: self.dtype,
            kv_dtype: problem.kv_dtype,
            out_dtype: self.out_dtype,
            window_left: window.left as i32,
            window_right: window.right as i32,
            chunk: self.chunk.min(MAX_COUNT) as i32,
            tree: Tree { bits: self.tree.bits, words: self.tree.words as i32 },
            scale: self.scale.unwrap_or((self.head_dim as f64).sqrt().recip() as f32),
            softcap: self.softcap,
            bias: Bias {
                base: bias.base,
                strides: bias.strides,
                dtype: if bias_dtype == DType::Bool { DType::U8 } else { bias_dtype },
            },
            slopes: self.alibi.slopes,
            slopes_stride: self.alibi.batch_stride,
            symmetric_slopes: self.alibi.symmetric,
            sinks: self.sinks,
            dropout: DropoutParams { key, stored_key, threshold, gain: (1.0 - f64::from(probability)).recip() as f32 },
            score_scales: [descale(descale_q, 0), descale(descale_k, 1), scalar(k_scale)],
            value_scales: [descale(descale_v, 2), scalar(descale_s), scalar(v_scale)],
            scale_s,
            scale_o,
            amax_s,
            amax_o,
            log_sum_exp: self.statistics.log_sum_exp,
            row_max: self.statistics.row_max,
            row_inverse_sum: self.statistics.row_inverse_sum,
            fp8: Minifloat::of(self.dtype),
            strict: problem.is_strict(),
            batch_invariant: self.batch_invariant,
        }
    }
}
