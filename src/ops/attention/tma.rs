//! What Hopper's kernels load: the copies of the inputs, and the tensor maps. `sm90_producer.cuh` explains their axes.

use super::params::*;
use super::plan::{Choice, Kernel};
use super::problem::{Problem, Tokens};
use crate::base::Result;
use crate::base::extent::Axis;
use crate::runtime::gpu::{Queue, TmaTensor};
use crate::runtime::tensor_map::params::TensorMap;
use std::ptr::null_mut;

pub const NO_COPY: TensorCopy = TensorCopy {
    to: Tensor { base: null_mut(), pitches: [0; 3], chunk_pitch: 16 },
    tiling: Tiling { rows: 1, pack: 1, head_groups: 1, varlen: false, tiles: 1 },
    blocks: 0,
};

/// The copies of q, k and v that go to those of the `places` that are not NULL.
pub fn copies(problem: &Problem, places: [*mut u8; 3]) -> [TensorCopy; 3] {
    let copy = |base: *mut u8, tokens: Tokens, heads: i64, dim: i64| {
        if base.is_null() {
            return NO_COPY;
        }
        let token = Problem::widened_bytes(dim);
        let head = token * tokens.places();
        let to = Tensor { base, pitches: [if tokens.packed { 0 } else { heads * head }, head, token], ..NO_COPY.to };
        let tiling = Tiling::new(tokens, problem.sequences, heads, 1, WIDENED_TOKENS);
        TensorCopy { to, tiling, blocks: tiling.all_tiles(problem.sequences) }
    };
    let [q, k, v] = places;
    [
        copy(q, problem.queries, problem.heads(), problem.head_dim),
        copy(k, problem.keys, problem.kv_heads, problem.head_dim),
        copy(v, problem.keys, problem.kv_heads, problem.value_dim),
    ]
}

/// The maps of q, k and v. Those that are copied become their copies in `a`.
pub fn maps(
    queue: &Queue,
    problem: &Problem,
    &Choice { kernel, tiling, box_keys, .. }: &Choice,
    a: &mut Attention,
    copies: &[TensorCopy; 3],
) -> Result<[TensorMap; 3]> {
    for (tensor, copy) in [&mut a.q, &mut a.k, &mut a.v].into_iter().zip(copies) {
        if copy.blocks > 0 {
            *tensor = copy.to;
        }
    }
    let size = if kernel == Kernel::Fast { 1 } else { 2 };
    let axis = |pitch: i64, length| Axis::unnamed(pitch / size, length);

    let [sequence, head, token] = a.q.pitches;
    let axes = [axis(head, problem.heads()), axis(token, problem.queries.places()), axis(sequence, problem.sequences)];
    let mut queries = TmaTensor::new(a.q.base, size, problem.head_dim, axes, tiling.pack.into());
    // A box spans several heads even if they are all the same one.
    if head == 0 && problem.heads() > 1 {
        (queries.extents[0], queries.pitches[0]) = (problem.heads(), 0);
    }
    let q = queue.encode_tensor_map_in_stacks_of((tiling.rows / tiling.pack).into(), &queries)?;
    if box_keys == 0 {
        return Ok([q, TensorMap::UNUSED, TensorMap::UNUSED]);
    }

    let keys = |Tensor { base, pitches: [.., token], .. }: Tensor, cols: i64| {
        let (low, high) =
            (axis(16, 1 << (HIGH_OFFSET_BITS - 4)), axis(1 << HIGH_OFFSET_BITS, 1 << (64 - HIGH_OFFSET_BITS)));
        let mut boxes = TmaTensor::new(base, size, cols, [axis(token, box_keys), low, high], box_keys);
        // A lone token has a pitch of 0.
        (boxes.extents[0], boxes.pitches[0]) = (box_keys, token);
        queue.encode_tensor_map(&boxes)
    };
    Ok([q, keys(a.k, problem.head_dim)?, keys(a.v, problem.value_dim)?])
}
