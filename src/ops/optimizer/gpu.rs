//! Launches the optimizer kernels.

use super::Rule;
use super::entry::{Entry, MAX_PIECE, count_pieces, pieces, spans};
use super::params::*;
use crate::base::extent::ceil_div;
use crate::base::{Result, heap};
use crate::runtime::Grid;
use crate::runtime::gpu::{Kernel, Queue};
use kernels::{adam_8bit, grad_norm::*, step::*};

include_kernels!("optimizer");

fn grid(blocks: i32) -> Grid {
    Grid::new([blocks.into(), 1, 1], OPTIMIZER_THREADS)
}

fn tensor(&Entry { count, grad, param, m, v, copy, .. }: &Entry) -> Tensor {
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

/// An array whose unused places repeat the last item.
fn padded<T, U, const N: usize>(items: &[T], convert: impl Fn(&T) -> U) -> [U; N] {
    std::array::from_fn(|i| convert(&items[i.min(items.len() - 1)]))
}

/// Where each piece's tiles of `tile` values end.
fn end_tiles<const N: usize>(part: &[Entry], tile: i32) -> [i32; N] {
    let mut end = 0;
    std::array::from_fn(|i| {
        end += part.get(i).map_or(0, |piece| ceil_div(piece.count, tile.into()) as i32);
        end
    })
}

/// Calls `launch` with each `most` items in turn, and the number of their first. `part` has room for them.
fn for_each_part<T>(
    items: impl Iterator<Item = T>,
    (part, most): (&mut Vec<T>, usize),
    mut launch: impl FnMut(&[T], u32) -> Result<()>,
) -> Result<()> {
    let (mut items, mut first) = (items.peekable(), 0);
    while items.peek().is_some() {
        part.clear();
        part.extend(items.by_ref().take(most));
        launch(part, first)?;
        first += part.len() as u32;
    }
    Ok(())
}

struct Launcher<'a> {
    queue: &'a Queue,
    entries: &'a [Entry],
    settings: Settings,
    /// Allocated before anything is launched.
    part: Vec<Entry>,
}

impl<'a> Launcher<'a> {
    fn new(queue: &'a Queue, entries: &'a [Entry], settings: Settings) -> Result<Self> {
        let room = (count_pieces(entries, MAX_PIECE) as usize).min(LONG_LIST);
        Ok(Self { queue, entries, settings, part: heap::with_capacity(room, "pieces of tensors")? })
    }

    /// Launches the short or the long kernel on each part of the list, with a block for each `tile` values but at most
    /// `most_blocks`. Returns their number.
    ///
    /// # Safety
    /// As for [`step`].
    unsafe fn launch(
        &mut self,
        (short, long): (&Kernel<ShortList>, &Kernel<LongList>),
        tile: i32,
        most_blocks: i32,
    ) -> Result<i64> {
        let mut first_block = 0;
        for_each_part(pieces(self.entries, false), (&mut self.part, LONG_LIST), |part, first_piece| {
            let (settings, count) = (Settings { first_piece, ..self.settings }, part.len() as i32);
            let blocks =
                part.iter().map(|piece| ceil_div(piece.count, tile.into()) as i32).sum::<i32>().min(most_blocks);
            if part.len() <= SHORT_LIST {
                let (end_tiles, tensors) = (end_tiles(part, tile), padded(part, tensor));
                self.queue.launch(
                    short,
                    grid(blocks),
                    &ShortList { settings, first_block, count, end_tiles, tensors },
                )?;
            } else {
                let (end_tiles, tensors) = (end_tiles(part, tile), padded(part, tensor));
                self.queue.launch(
                    long,
                    grid(blocks),
                    &LongList { settings, first_block, count, end_tiles, tensors },
                )?;
            }
            first_block += i64::from(blocks);
            Ok(())
        })?;
        Ok(first_block)
    }

    /// # Safety
    /// Likewise.
    unsafe fn launch_8bit(&mut self) -> Result<()> {
        let others = pieces(self.entries, false).count() as u32;
        for_each_part(pieces(self.entries, true), (&mut self.part, BYTE_LIST), |part, first| {
            let list = ByteList {
                settings: Settings { first_piece: others + first, ..self.settings },
                count: part.len() as i32,
                end_tiles: end_tiles(part, LONG_TILE),
                tensors: padded(part, tensor),
                absmax: padded(part, |piece| piece.absmax),
            };
            self.queue.launch(&adam_8bit::STEP, grid(list.end_tiles[BYTE_LIST - 1]), &list)
        })
    }

    /// # Safety
    /// Likewise.
    unsafe fn find_ratios(&mut self) -> Result<()> {
        let mut part = heap::with_capacity(self.part.capacity(), "pieces of tensors")?;
        self.launch((&MEASURE_SHORT, &MEASURE_LONG), LONG_TILE, i32::MAX)?;
        for_each_part(spans(self.entries), (&mut part, LONG_LIST), |part, first| {
            let (partials, ratios) = (self.settings.partials, self.settings.ratios.add(first as usize));
            let list = RatioList { partials, ratios, spans: padded(part, |&span| span) };
            self.queue.launch(&TRUST_RATIOS, grid(part.len() as i32), &list)
        })
    }
}

/// # Safety
/// The list and the settings are checked, and in the queue's memory.
pub unsafe fn step(queue: &Queue, rule: Rule, entries: &[Entry], settings: Settings) -> Result<()> {
    let mut launcher = Launcher::new(queue, entries, settings)?;
    if !settings.ratios.is_null() {
        launcher.find_ratios()?;
    }
    match rule {
        Rule::Sgd => launcher.launch((&SGD_SHORT, &SGD_LONG), LONG_TILE, i32::MAX)?,
        _ => launcher.launch((&ADAM_SHORT, &ADAM_LONG), OPTIMIZER_TILE, i32::MAX)?,
    };
    launcher.launch_8bit()?;
    if settings.steps_taken.is_null() { Ok(()) } else { queue.launch(&COUNT_STEP, Grid::new([1; 3], 1), &settings) }
}

/// # Safety
/// Likewise, and `partials` has room for every launch's.
pub unsafe fn norm(queue: &Queue, entries: &[Entry], params: NormParams, partials: *mut f64) -> Result<()> {
    let mut launcher = Launcher::new(queue, entries, Settings { partials, ..Settings::new([0.0; 2], 0.0) })?;
    let count = launcher.launch((&SQUARES_SHORT, &SQUARES_LONG), OPTIMIZER_TILE, NORM_BLOCKS)?;
    queue.launch(&FINISH_NORM, grid(1), &NormParams { partials, count, ..params })
}
