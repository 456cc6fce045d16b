//! Copies separate weights into one stack of experts.

use super::copy::copy_planes;
use crate::base::{Result, extent};
use crate::call::Buffer;
use crate::format::{Layout, Plane, Weight};
use crate::runtime::checking::User;
use crate::runtime::{Backend, Stream};

/// There is at least one weight.
pub fn layout(weights: &[Weight]) -> Result<Layout> {
    // `dtype` is only a record, except in a dense weight.
    let of_one = |weight: &Weight| {
        let layout = weight.layout.trimmed();
        Layout { experts: 0, even_groups: false, dtype: layout.dtype.filter(|_| layout.format.is_dense()), ..layout }
    };
    let first = weights[0].layout.trimmed();
    let mut experts = 0;
    for (index, weight) in weights.iter().enumerate() {
        let Layout { format, rows, cols, .. } = weight.layout;
        ensure!(
            of_one(weight) == of_one(&weights[0]),
            InvalidArgument,
            "weights[{index}] is {format} [{rows}, {cols}]; it must have the format, shape, blocks and buffers of weights[0]"
        );
        experts = extent::count("the experts in all", experts + weight.layout.matrices())?;
    }
    Layout { experts, even_groups: weights.iter().all(|weight| weight.layout.even_groups), ..first }.checked()
}

/// # Safety
/// The weights have this table, in memory that the back end can copy from.
unsafe fn check_same_table(backend: &Backend, weights: &[Weight], table: Plane) -> Result<()> {
    let first = weights[0].pointer::<u32>(table);
    let mut apart = weights.iter().enumerate().filter(|(_, weight)| weight.pointer(table) != first).peekable();
    if apart.peek().is_none() {
        return Ok(());
    }
    let name = weights[0].name(table);
    ensure!(!backend.is_capturing()?, Unsupported, "the stream is capturing, so each {name} cannot be compared");
    let entries = weights[0].layout.elements(table) as usize;
    let expected = backend.fetch(first, entries)?;
    apart.try_for_each(|(index, weight)| {
        let same = backend.fetch(weight.pointer::<u32>(table), entries)? == expected;
        ensure!(same, Unsupported, "weights[{index}]: {name} differs from the first weight's; a stack has one table");
        Ok(())
    })
}

/// # Safety
/// The planes and `memory` cover their extents, and a GPU stream is special or alive.
pub unsafe fn run(weights: &[Weight], memory: *mut u8, bytes: usize, stream: Stream) -> Result<Weight> {
    let stack = Weight::placed(&layout(weights)?, memory, bytes)?;
    if stack.layout.is_empty() {
        return Ok(stack);
    }
    let mut planes = weights.iter().flat_map(Buffer::of_weight);
    weights.iter().flat_map(Buffer::of_weight).try_for_each(|plane| plane.check_pointer(true))?;
    let backend = stream.enter(&[memory])?;
    planes.try_for_each(|plane| plane.check_memory(&backend, User::Copy))?;
    backend.check_span(User::Copy, "memory", memory, bytes)?;
    let mut tables = stack.layout.planes().filter(|plane| plane.is_table());
    tables.try_for_each(|table| check_same_table(&backend, weights, table))?;
    let mut first = 0;
    for weight in weights {
        let count = weight.layout.matrices();
        copy_planes(&backend, weight, &stack.experts(first, count)?)?;
        first += count;
    }
    Ok(stack)
}
