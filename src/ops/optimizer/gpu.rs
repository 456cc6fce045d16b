//! Launches the optimizer kernels.

use super::entry::{Entry, MAX_PIECE};
use super::params::*;
use crate::base::extent::ceil_div;
use crate::base::{Result, heap};
use crate::call::epilogue::params::Scalar;
use crate::runtime::Grid;
use crate::runtime::gpu::{Kernel, Queue};
use kernels::lists::*;

include_kernels!("optimizer");

fn grid(blocks: i32) -> Grid {
    Grid::new([blocks.into(), 1, 1], OPTIMIZER_THREADS)
}

fn tensor(Entry { count, grad, param, m, v, copy }: Entry) -> Tensor {
    Tensor {
        grad: grad.pointer,
        param: param.pointer,
        m: m.pointer,
        v: v.pointer,
        copy: copy.pointer,
        count: count as i32,
        grad_dtype: grad.dtype as u8,
        param_dtype: param.dtype as u8,
        moment_dtype: m.dtype as u8,
        copy_dtype: copy.dtype as u8,
    }
}

/// A list's arrays, whose unused places repeat its last tensor.
fn arrays<const N: usize>(tensors: &[Tensor]) -> ([i32; N], [Tensor; N]) {
    let mut end = 0;
    let ends = std::array::from_fn(|i| {
        end += tensors.get(i).map_or(0, |tensor| ceil_div(tensor.count.into(), OPTIMIZER_TILE.into()) as i32);
        end
    });
    (ends, std::array::from_fn(|i| tensors[i.min(tensors.len() - 1)]))
}

/// Launches the short or the long kernel on each part of the list, with at most `most_blocks`. Returns their number.
///
/// # Safety
/// As for [`step`].
unsafe fn launch_all(
    queue: &Queue,
    (short, long): (&Kernel<ShortList>, &Kernel<LongList>),
    entries: &[Entry],
    settings: Settings,
    most_blocks: i32,
) -> Result<i64> {
    let mut pieces = entries.iter().flat_map(|entry| entry.pieces(MAX_PIECE)).peekable();
    let mut launched = 0;
    let mut part = heap::with_capacity::<Tensor>(pieces.clone().take(LONG_LIST).count(), "pieces of tensors")?;
    while pieces.peek().is_some() {
        part.clear();
        part.extend(pieces.by_ref().take(LONG_LIST).map(tensor));
        let count = part.len() as i32;
        let settings = Settings { partials: settings.partials.wrapping_add(launched as usize), ..settings };
        let blocks = if part.len() <= SHORT_LIST {
            let (end_tiles, tensors) = arrays(&part);
            let blocks = end_tiles[SHORT_LIST - 1].min(most_blocks);
            queue.launch(short, grid(blocks), &ShortList { settings, count, end_tiles, tensors }).map(|()| blocks)
        } else {
            let (end_tiles, tensors) = arrays(&part);
            let blocks = end_tiles[LONG_LIST - 1].min(most_blocks);
            queue.launch(long, grid(blocks), &LongList { settings, count, end_tiles, tensors }).map(|()| blocks)
        };
        launched += i64::from(blocks?);
    }
    Ok(launched)
}

/// # Safety
/// The list and the settings are checked, and in the queue's memory.
pub unsafe fn step(queue: &Queue, entries: &[Entry], settings: Settings) -> Result<()> {
    launch_all(queue, (&STEP_SHORT, &STEP_LONG), entries, settings, i32::MAX)?;
    if settings.steps_taken.is_null() { Ok(()) } else { queue.launch(&COUNT_STEP, Grid::new([1; 3], 1), &settings) }
}

/// # Safety
/// Likewise, and `partials` has room for every launch's.
pub unsafe fn norm(queue: &Queue, entries: &[Entry], params: NormParams, partials: *mut f64) -> Result<()> {
    let settings = Settings { partials, ..Settings::new(Scalar::ONE, [0.0; 2], 0.0) };
    let count = launch_all(queue, (&SQUARES_SHORT, &SQUARES_LONG), entries, settings, NORM_BLOCKS)?;
    queue.launch(&FINISH_NORM, grid(1), &NormParams { partials, count, ..params })
}
