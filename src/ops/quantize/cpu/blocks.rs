//! Formats whose blocks run over the flattened matrix. `cuda/quantize/blocks.cu` is the GPU's form.

use super::source::TASK_VALUES;
use crate::base::Float;
use crate::base::extent::ceil_div;
use crate::format::{BlockEncoder, EncodedBlocks, Format, MAX_BATCH, Upcoming};
use crate::ops::quantize::params::{BlocksParams, PerExpert};
use crate::runtime::cpu::{Isa, Shared, for_each_task};

/// # Safety
/// The buffers are in host memory and cover their extents, the source is of `T`, and this CPU supports `isa`.
pub unsafe fn encode<T: Float>(format: &Format, encoder: &BlockEncoder, params: &BlocksParams, isa: Isa) {
    let count = params.source.count();
    let blocksize = 1 << params.block_shift;
    let tasks_per_expert = ceil_div(count, TASK_VALUES);
    // Nested scales leave this step as f32, whatever their stored type.
    let scale_size = format.scale_dtypes.first().map_or(0, |dtype| dtype.size());
    let shared = Shared::new(params);
    for_each_task(params.source.experts * tasks_per_expert, |task| {
        let p = *shared.get();
        let expert = task / tasks_per_expert;
        let first = task % tasks_per_expert * TASK_VALUES;
        let scalar = |parts: PerExpert| (!parts.base.is_null()).then(|| parts.at::<f32>(expert, 0).read_unaligned());
        let tensor_scale = scalar(p.tensor_scale).unwrap_or(1.0);
        let offset = scalar(p.offset);
        let encode_batch = |values: &mut [f32], index: i64| {
            if let Some(offset) = offset {
                values.iter_mut().for_each(|value| *value -= offset);
            }
            let to = EncodedBlocks {
                data: p.data.at(expert, format.packing.elements(index, blocksize)),
                scales: p.scales.at(expert, index / blocksize * scale_size),
                blocksize: blocksize as usize,
                tensor_scale,
                params: &p.encoder,
                upcoming: Upcoming {
                    start: p.source.address::<T>(expert, index + values.len() as i64).cast(),
                    value_bytes: size_of::<T>(),
                },
            };
            (encoder.encode)(values, &to, isa);
        };
        let positions = first..count.min(first + TASK_VALUES);
        with_isa!(isa, p.source.for_each_batch::<T>(expert, positions, &mut [0.0; MAX_BATCH], encode_batch));
    });
}
