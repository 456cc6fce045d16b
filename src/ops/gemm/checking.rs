//! A GEMM's buffers, for the checking mode.

use super::Request;
use super::params::{Gemm, Grouping, List, Operand, SCALE_BLOCK};
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::ops::buffer::{Buffer, check_memory};
use crate::ops::epilogue::params::Groups;
use crate::runtime::Backend;
use crate::runtime::memory::Workspace;
use std::ptr::null;

impl List {
    /// Each array's name, its start, and its words for each group.
    fn arrays(&self) -> [(&'static str, *const i64, i64); 10] {
        [
            ("sizes", self.sizes, 3),
            ("a", self.a.cast(), 1),
            ("b", self.b.cast(), 1),
            ("d", self.d.cast(), 1),
            ("c", self.c.cast(), 1),
            ("bias", self.bias.cast(), 1),
            ("a_scales", self.a_scales.cast(), 1),
            ("b_scales", self.b_scales.cast(), 1),
            ("strides", self.strides, 4),
            ("scale_strides", self.scale_strides, 4),
        ]
    }

    fn from_arrays([sizes, a, b, d, c, bias, a_scales, b_scales, strides, scale_strides]: [*const i64; 10]) -> Self {
        let (a, b, d, c, bias) = (a.cast(), b.cast(), d.cast(), c.cast(), bias.cast());
        Self { sizes, a, b, d, c, bias, a_scales: a_scales.cast(), b_scales: b_scales.cast(), strides, scale_strides }
    }
}

impl Gemm {
    /// Those of anything but a list.
    fn buffers(&self, dtype: DType) -> impl Iterator<Item = Buffer> {
        let (count, n) = (self.groups.count, self.output.cols);
        let blocks = |length| ceil_div(length, SCALE_BLOCK.into());
        let operand = |[name, scales_name]: [&'static str; 2], operand: &Operand, lines, scale_lines| {
            let ((run, axes), scales) = (operand.axes(["", ""], lines, self.k, count), operand.scales);
            let steps = [
                (scales.line_stride, scale_lines),
                (scales.depth_stride, blocks(self.k)),
                (scales.group_stride, count),
            ];
            [
                Buffer::new(name, operand.base, dtype, run).over(axes.map(|axis| (axis.stride, axis.length))),
                Buffer::new(scales_name, scales.at, DType::F32, 1).over(steps),
            ]
        };
        let operands =
            [operand(["a", "a_scales"], &self.a, self.m, self.m), operand(["b", "b_scales"], &self.b, n, blocks(n))];
        let outputs =
            self.epilogue.buffers("d", &self.output, self.m, count, [self.y_group_stride, self.c_group_stride]);
        operands.into_iter().flatten().chain(outputs).chain([Buffer::new("ends", self.groups.ends, DType::I32, count)])
    }

    /// One group of a list in host memory, as a product of its own. The scalars stay the first group's.
    unsafe fn listed_alone(&self, group: i64) -> Self {
        let mut gemm = self.with_entry(group);
        let step =
            |at: *const f32, stride: i64| if at.is_null() { at } else { at.wrapping_add((group * stride) as usize) };
        for scales in [&mut gemm.a.scales, &mut gemm.b.scales] {
            scales.at = step(scales.at, scales.group_stride);
        }
        if !gemm.output.bias.is_null() {
            let bytes = group * gemm.output.bias_group_stride * gemm.epilogue.bias_type.size();
            gemm.output.bias = gemm.output.bias.wrapping_add(bytes as usize);
        }
        Self { groups: Groups { count: 1, ..gemm.groups }, ..gemm }
    }
}

impl Request<'_> {
    /// A list's own pointers are read back and checked too, except in a capture, where they may not be there yet.
    ///
    /// # Safety
    /// The checking mode is on.
    pub(super) unsafe fn check_memory(&self, backend: &Backend) -> Result<()> {
        let Gemm { list, groups: Groups { count, .. }, grouping, .. } = self.gemm;
        if grouping != Grouping::List {
            return check_memory(backend, self.workspace, || self.gemm.buffers(self.dtype));
        }
        let arrays = || list.arrays().map(|(name, at, words)| Buffer::new(name, at, DType::I64, words * count));
        check_memory(backend, self.workspace, || arrays().into_iter().chain(self.gemm.epilogue.scalars(count)))?;
        if backend.is_capturing()? {
            return Ok(());
        }
        // A few groups at a time bound the host's memory.
        const AT_ONCE: i64 = 256;
        for first in (0..count).step_by(AT_ONCE as usize) {
            let groups = first..count.min(first + AT_ONCE);
            let (mut copies, mut starts) = ([const { Vec::new() }; 10], [null(); 10]);
            for (i, (_, at, words)) in list.arrays().into_iter().enumerate().filter(|(_, (_, at, _))| !at.is_null()) {
                let skipped = (words * first) as usize;
                copies[i] = backend.fetch(at.add(skipped), (words * groups.end) as usize - skipped)?;
                starts[i] = copies[i].as_ptr().wrapping_sub(skipped);
            }
            let on_host = Gemm { list: List::from_arrays(starts), ..self.gemm };
            for group in groups {
                let gemm = on_host.listed_alone(group);
                if gemm.m > 0 && gemm.output.cols > 0 {
                    let outcome = check_memory(backend, Workspace::NONE, || gemm.buffers(self.dtype));
                    outcome.map_err(|error| error.within(format_args!("group {group}")))?;
                }
            }
        }
        Ok(())
    }
}
