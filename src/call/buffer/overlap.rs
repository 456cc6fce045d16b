//! The checking mode's search for an output that overlaps another buffer.
//!
//! Views may interleave, as the q, k and v of one projection do, so spans that overlap prove nothing. Two buffers are
//! refused only if the first or the last byte of one is a byte of the other.

use super::Buffer;
use crate::base::Result;
use std::cmp::Reverse;

pub fn check_disjoint(buffers: impl IntoIterator<Item = Buffer>) -> Result<()> {
    let mut sorted = Vec::new();
    for buffer in buffers.into_iter().filter(|buffer| buffer.span_bytes() > 0) {
        sorted.try_reserve(1).map_err(|_| error!(OutOfMemory, "the checking mode could not list the buffers"))?;
        sorted.push(buffer);
    }
    sorted.sort_unstable_by_key(|buffer| buffer.base);
    for (i, earlier) in sorted.iter().enumerate() {
        for later in sorted[i + 1..].iter().take_while(|later| later.base.addr() <= earlier.last_byte()) {
            let (output, other) = if earlier.is_output() { (earlier, later) } else { (later, earlier) };
            if output.is_output() && output.meets(other) && !output.is_alias_of(other) {
                let Buffer { name, base, .. } = *output;
                let clash = error!(InvalidArgument, "{name} is {base:p}, and overlaps {}; it must not", other.name);
                return Err(output.blame(clash));
            }
        }
    }
    Ok(())
}

impl Buffer {
    fn is_output(&self) -> bool {
        self.written || self.side_output
    }

    fn last_byte(&self) -> usize {
        self.base.addr().saturating_add(self.span_bytes() - 1)
    }

    fn meets(&self, other: &Self) -> bool {
        let holds_an_end = |a: &Self, b: &Self| a.holds(b.base.addr()) || a.holds(b.last_byte());
        holds_an_end(self, other) || holds_an_end(other, self)
    }

    fn holds(&self, address: usize) -> bool {
        let Some(bytes) = address.checked_sub(self.base.addr()) else { return false };
        let mut offset = i64::try_from(bytes).unwrap_or(i64::MAX) / self.element_size;
        let mut axes = self.axes;
        axes.sort_unstable_by_key(|axis| Reverse(axis.stride));
        for axis in axes.iter().filter(|axis| axis.stride > 0) {
            offset -= (offset / axis.stride).min(axis.length - 1) * axis.stride;
        }
        offset < self.run
    }

    fn is_alias_of(&self, input: &Self) -> bool {
        let layout = |buffer: &Self| (buffer.base, buffer.element_size, buffer.run, buffer.span_bytes());
        self.aliases.contains(&input.name) && layout(self) == layout(input)
    }
}
