//! Merging attention states over disjoint keys.

mod cpu;
pub mod params;

use crate::base::extent::{self, Axis};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::Rowwise;
use crate::call::{Buffer, CpuRun, Operation};
#[cfg(feature = "cuda")]
use crate::runtime::Grid;
use crate::runtime::memory::Workspace;
use params::*;

#[cfg(feature = "cuda")]
include_kernels!("merge");

impl Tensor {
    pub fn stacked<T>(base: *const T, [part_stride, strides @ ..]: [i64; 4]) -> Self {
        Self { part_stride, ..Self::single(base, strides) }
    }

    pub fn single<T>(base: *const T, strides: [i64; 3]) -> Self {
        Self { base: base.cast_mut().cast(), part_stride: 0, strides }
    }
}

pub struct Merge(pub DType, pub MergeParams);

impl Merge {
    /// With the rows in the order in which the output has them in memory.
    fn params(&self) -> MergeParams {
        let mut p = self.1;
        if p.out.values.strides[1] < p.out.values.strides[2] {
            p.lengths.swap(1, 2);
            for states in [&mut p.x, &mut p.other, &mut p.out] {
                states.values.strides.swap(1, 2);
                states.log_sum_exp.strides.swap(1, 2);
            }
        }
        p
    }
}

impl Operation for Merge {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let Self(dtype, MergeParams { parts, lengths: [batch, heads, length], value_dim, .. }) = *self;
        dtype.among(DType::FLOATS, "attention_merge", "dtype")?;
        let counts =
            [("parts", parts), ("batch", batch), ("heads", heads), ("length", length), ("value_dim", value_dim)];
        extent::check_counts(&counts)?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        let buffer = |[name, strides]: [&'static str; 2], tensor: Tensor, (dtype, run), parts| {
            let rows = [0, 1, 2].map(|i| Axis::new(strides, tensor.strides[i], p.lengths[i]));
            Buffer::new(name, tensor.base, dtype, run).along(strides, tensor.part_stride, parts).over(rows)
        };
        let (values, scalar) = ((dtype, p.value_dim), (DType::F32, 1));
        let others = i64::from(!p.other.values.base.is_null());
        [
            buffer(["x", "x_strides"], p.x.values, values, p.parts),
            buffer(["x_log_sum_exp", "x_log_sum_exp_strides"], p.x.log_sum_exp, scalar, p.parts),
            buffer(["other", "other_strides"], p.other.values, values, others),
            buffer(["other_log_sum_exp", "other_log_sum_exp_strides"], p.other.log_sum_exp, scalar, others),
            buffer(["out", "out_strides"], p.out.values, values, 1).written().may_be(&["other"]),
            buffer(["log_sum_exp", "log_sum_exp_strides"], p.out.log_sum_exp, scalar, 1)
                .optional()
                .written()
                .may_be(&["other_log_sum_exp"]),
        ]
    }

    fn check_pointer_rules(&self, _: &Rowwise) -> Result<()> {
        let States { values, log_sum_exp } = self.1.other;
        ensure!(
            log_sum_exp.base.is_null() || !values.base.is_null(),
            InvalidArgument,
            "other is NULL; other_log_sum_exp must then be NULL too"
        );
        Ok(())
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_float!(self.0, T => cpu::run::<T>(&self.params()));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let mut p = self.params();
        let lanes = extent::ceil_div(p.value_dim, i64::from(MERGE_VECS) * 16 / self.0.size()).clamp(1, 32);
        p.lane_shift = (lanes as u32).next_power_of_two().ilog2() as i32;
        let blocks = extent::ceil_div(p.lengths.iter().product(), (MERGE_THREADS >> p.lane_shift).into());
        queue.launch(kernels::states::MERGE.of(self.0)?, Grid::new([blocks, 1, 1], MERGE_THREADS), &p)
    }
}
