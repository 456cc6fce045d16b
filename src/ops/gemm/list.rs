//! Groups that each have their own sizes and pointers, in arrays in the stream's memory.

use super::params::{Gemm, Grouping, List};
use crate::base::{DType, Result};
use crate::call::epilogue::params::Groups;
use crate::call::{Buffer, check_disjoint};
use crate::runtime::Backend;
use crate::runtime::checking::User;
use std::ptr::null;

impl List {
    // SAFETY: every field is a pointer.
    pub const NONE: Self = unsafe { std::mem::zeroed() };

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
        Self {
            sizes,
            a: a.cast(),
            b: b.cast(),
            d: d.cast(),
            c: c.cast(),
            bias: bias.cast(),
            a_scales: a_scales.cast(),
            b_scales: b_scales.cast(),
            strides,
            scale_strides,
        }
    }
}

impl Gemm {
    /// With a group's sizes, pointers and strides from the list, which is in host memory.
    ///
    /// # Safety
    /// The list has this group.
    pub(super) unsafe fn with_entry(mut self, group: i64) -> Self {
        /// # Safety
        /// The array is NULL, or has this group.
        unsafe fn take<T>(array: *const T, group: i64, field: &mut T) {
            if !array.is_null() {
                *field = array.wrapping_add(group as usize).read();
            }
        }
        let Self { a, b, list, output, outer_scales, .. } = &mut self;
        let mut sizes = [0i64; 3];
        let mut strides = [a.stride, b.stride, output.c_row_stride, output.y_row_stride];
        let mut scale_strides = [a.scales.mn_stride, a.scales.k_stride, b.scales.mn_stride, b.scales.k_stride];
        take(list.sizes.cast(), group, &mut sizes);
        take(list.a, group, &mut a.base);
        take(list.b, group, &mut b.base);
        take(list.d, group, &mut output.y);
        take(list.c, group, &mut output.c);
        take(list.bias, group, &mut output.bias);
        take(list.a_scales, group, &mut a.scales.at);
        take(list.b_scales, group, &mut b.scales.at);
        take(list.strides.cast(), group, &mut strides);
        take(list.scale_strides.cast(), group, &mut scale_strides);
        [a.stride, b.stride, output.c_row_stride, output.y_row_stride] = strides;
        [a.scales.mn_stride, a.scales.k_stride, b.scales.mn_stride, b.scales.k_stride] = scale_strides;
        if *outer_scales {
            [a.scales.k_stride, b.scales.k_stride] = [0; 2];
        }
        output.cols = sizes[1].clamp(0, output.cols);
        Self { m: sizes[0].clamp(0, self.m), k: sizes[2].clamp(0, self.k), ..self }
    }

    /// One group of a list in host memory, as a product of its own. The scalars stay the first group's.
    ///
    /// # Safety
    /// The list has this group.
    unsafe fn listed_alone(&self, group: i64) -> Self {
        let mut gemm = self.with_entry(group);
        let step =
            |at: *const f32, stride: i64| if at.is_null() { at } else { at.wrapping_add((group * stride) as usize) };
        for scales in [&mut gemm.a.scales, &mut gemm.b.scales] {
            scales.at = step(scales.at, scales.group_stride);
        }
        if !gemm.output.bias.is_null() {
            let bytes = group * gemm.output.bias_group_stride * gemm.epilogue.bias_dtype.size();
            gemm.output.bias = gemm.output.bias.wrapping_add(bytes as usize);
        }
        Self { grouping: Grouping::Batch, list: List::NONE, groups: Groups { count: 1, ..gemm.groups }, ..gemm }
    }

    /// The list's arrays. That of the outputs stands for them.
    pub(super) fn list_buffers(&self) -> [Buffer; 10] {
        let groups = if self.is_empty() { 0 } else { self.groups.count };
        self.list.arrays().map(|(name, at, words)| {
            let required = matches!(name, "sizes" | "a" | "b" | "d");
            Buffer::new(name, at, DType::I64, words * groups)
                .optional_if(!required)
                .written_if(name == "d")
                .may_be(&["c"])
        })
    }

    /// Reads the list back, and checks each group's memory. In a capture the list may not be there yet.
    ///
    /// # Safety
    /// The list's arrays are in the back end's memory, and cover their extents.
    pub(super) unsafe fn check_listed_memory(&self, backend: &Backend) -> Result<()> {
        let list = self.list;
        let count = self.groups.count;
        if backend.is_capturing()? {
            return Ok(());
        }
        // A few groups at a time bound the host's memory.
        const AT_ONCE: i64 = 256;
        for first in (0..count).step_by(AT_ONCE as usize) {
            let groups = first..count.min(first + AT_ONCE);
            let mut copies = [const { Vec::new() }; 10];
            let mut starts = [null(); 10];
            for (i, (_, at, words)) in list.arrays().into_iter().enumerate().filter(|(_, (_, at, _))| !at.is_null()) {
                let skipped = (words * first) as usize;
                copies[i] = backend.fetch(at.add(skipped), (words * groups.end) as usize - skipped)?;
                starts[i] = copies[i].as_ptr().wrapping_sub(skipped);
            }
            let on_host = Gemm { list: List::from_arrays(starts), ..*self };
            for group in groups {
                let gemm = on_host.listed_alone(group);
                if gemm.m > 0 && gemm.output.cols > 0 {
                    let outcome = gemm.buffers().try_for_each(|buffer| buffer.check_memory(backend, User::Kernel));
                    let outcome = outcome.and_then(|()| check_disjoint(gemm.buffers()));
                    outcome.map_err(|error| error.within(format_args!("group {group}")))?;
                }
            }
        }
        Ok(())
    }
}
