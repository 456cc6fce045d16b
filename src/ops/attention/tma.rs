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
pub fn copies(problem: &Problem, kernel: Kernel, places: [*mut u8; 3]) -> [TensorCopy; 3] {
    let copy = |base: *mut u8, tokens: Tokens, heads: i64, dim: i64| {
        if base.is_null() {
            return NO_COPY;
        }
        let token = Problem::widened_bytes(dim);
        let head = token * tokens.places();
        let to = Tensor { base, pitches: [if tokens.packed { 0 } else { heads * head }, head, token], ..NO_COPY.to };
        let tiling = match kernel {
            Kernel::Fast => problem.transposed_tiling(),
            _ => Tiling::new(tokens, problem.sequences, heads, 1, WIDENED_TOKENS),
        };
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
    &Choice { kernel, dim, tiling, box_keys, .. }: &Choice,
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

    let ragged = |Tensor { base, pitches: [outer, head, token], .. }: Tensor, cols: i64| {
        let pages = i64::from(a.paging.last_page) + 1;
        let (outers, tokens) = if problem.paged { (pages, problem.page_size) } else { (problem.sequences, problem.keys.places()) };
        let token = if token == 0 { 16 } else { token };
        let axes = [axis(token, box_keys), axis(token, tokens + 1), axis(head, problem.kv_heads), axis(outer, outers)];
        queue.encode_tensor_map(&TmaTensor::new(base.wrapping_sub((box_keys * token) as usize), size, cols, axes, box_keys))
    };
    let v = match kernel {
        Kernel::Fast => {
            let row = i64::from(TRANSPOSED_KEYS);
            let axes = [axis(row, problem.value_dim), axis(row * problem.value_dim, copies[2].blocks)];
            queue.encode_tensor_map(&TmaTensor::new(a.v.base, size, row, axes, dim))
        }
        _ => ragged(a.v, problem.value_dim),
    }?;
    Ok([q, ragged(a.k, problem.head_dim)?, v])
}
