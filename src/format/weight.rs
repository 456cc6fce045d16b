//! A stored weight: its layout, and where each plane is.

use super::layout::Layout;
use super::params::{Scaling, WeightParams};
use super::plane::{Names, Plane};
use super::strip::{BLOCK_COLS, Coding};
use super::traits::{Packing, Zero};
use crate::base::Result;
use crate::base::extent::{self, Axis};
use crate::runtime::cpu::simd::MAX_LANES;

#[derive(Clone, Copy)]
pub struct PlanePointer {
    pub pointer: *mut u8,
    /// In the plane's elements.
    pub expert_stride: i64,
}

impl PlanePointer {
    pub const ABSENT: Self = Self::at(std::ptr::null::<u8>());

    pub const fn at<T>(pointer: *const T) -> Self {
        Self { pointer: pointer.cast_mut().cast(), expert_stride: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Weight {
    pub layout: Layout,
    pub names: Names,
    buffers: [PlanePointer; Plane::ALL.len()],
}

impl Weight {
    /// Checks the layout and the strides. `buffer` is asked only for the planes that the layout has.
    pub fn new(layout: Layout, mut buffer: impl FnMut(Plane) -> PlanePointer) -> Result<Self> {
        let layout = layout.checked()?;
        let mut weight = Self { layout, names: Plane::NAMES, buffers: [PlanePointer::ABSENT; Plane::ALL.len()] };
        for plane in layout.planes() {
            weight.buffers[plane as usize] = buffer(plane);
            extent::check_input(&[weight.expert_axis(plane)])?;
        }
        Ok(weight)
    }

    pub fn buffer(&self, plane: Plane) -> PlanePointer {
        self.buffers[plane as usize]
    }

    /// What messages call a plane.
    pub fn name(&self, plane: Plane) -> &'static str {
        self.names[plane as usize]
    }

    pub fn pointer<T>(&self, plane: Plane) -> *mut T {
        self.buffer(plane).pointer.cast()
    }

    pub fn expert_axis(&self, plane: Plane) -> Axis {
        let length = if plane.is_table() { 1 } else { self.layout.matrices() };
        Axis { stride_name: plane.stride_name(), stride: self.buffer(plane).expert_stride, length }
    }

    /// Bytes from one expert's part of a plane to the next.
    pub fn pitch(&self, plane: Plane) -> i64 {
        let axis = self.expert_axis(plane);
        if axis.length > 1 { axis.stride * self.layout.element_size(plane) } else { 0 }
    }

    /// The alignment, up to 16, of every expert's part of a plane.
    pub fn alignment(&self, plane: Plane) -> i64 {
        extent::alignment(
            self.buffer(plane).pointer.addr(),
            self.layout.element_size(plane),
            &[self.expert_axis(plane)],
        )
    }

    /// `count` experts from `first` on, over the same buffers.
    pub fn experts(&self, first: i64, count: i64) -> Result<Self> {
        let all = self.layout.matrices();
        let inside = (0..all).contains(&first) && (1..=all - first).contains(&count);
        ensure!(inside, InvalidArgument, "first is {first} and count is {count}; they must pick some of {all} experts");
        Self::new(Layout { experts: count, ..self.layout }, |plane| self.advanced(plane, first * self.pitch(plane)))
    }

    /// Some rows and columns, over the same buffers.
    pub fn view(&self, row: i64, rows: i64, col: i64, cols: i64) -> Result<Self> {
        let layout = self.layout;
        for (axis, first, count, all) in [("row", row, rows, layout.rows), ("col", col, cols, layout.cols)] {
            let inside = (0..=all).contains(&first) && (0..=all - first).contains(&count);
            ensure!(inside, InvalidArgument, "{axis} is {first} and {axis}s is {count}; the weight has {all}");
        }
        let (row_offset, col_offset) = (layout.row_offset + row, layout.col_offset + col);
        Ok(Self { layout: Layout { rows, cols, row_offset, col_offset, ..layout }, ..*self })
    }

    pub(super) fn advanced(&self, plane: Plane, bytes: i64) -> PlanePointer {
        let buffer = self.buffer(plane);
        if buffer.pointer.is_null() {
            buffer
        } else {
            PlanePointer { pointer: buffer.pointer.wrapping_add(bytes as usize), ..buffer }
        }
    }

    /// What its codes are once they are unpacked on the CPU, if they can be. `params` are its own.
    pub fn coding(&self, params: &WeightParams, may_round: bool) -> Option<Coding> {
        let layout = &self.layout;
        let unit = match layout.format.packing {
            Packing::Interleaved { .. } => layout.blocksize,
            _ => BLOCK_COLS as i64,
        };
        let in_blocks = [layout.cols, layout.col_offset, layout.stored_cols].iter().all(|cols| cols % unit == 0);
        let groups_fit = !layout.is_tiled() || layout.rows_start_on(unit);
        let unpacker = layout.format.unpacker.as_ref()?;
        (unpacker.coding)(params, layout.rows, may_round)
            .filter(|_| in_blocks && groups_fit && layout.rows >= MAX_LANES as i64)
    }

    /// The form that kernels take.
    pub fn params(&self) -> WeightParams {
        let layout = &self.layout;
        let scalar = if layout.is_nested() { Plane::NestedOffset } else { Plane::TensorScale };
        let repacking = layout.repacking();
        let table = layout.source.unwrap_or(layout.format).table;
        let from_bottom = repacking.is_some_and(|repacking| repacking.zero == Zero::Bottom);
        WeightParams {
            data: self.pointer(Plane::Data),
            scales: self.pointer(Plane::Scales),
            nested_scales: self.pointer(Plane::NestedScales),
            scalar: self.pointer(scalar),
            code: self.pointer(Plane::Code),
            nested_code: self.pointer(Plane::NestedCode),
            zeros: self.pointer(Plane::Zeros),
            group_index: self.pointer(Plane::GroupIndex),
            data_pitch: self.pitch(Plane::Data),
            scales_pitch: self.pitch(Plane::Scales),
            nested_scales_pitch: self.pitch(Plane::NestedScales),
            scalar_pitch: self.pitch(scalar),
            zeros_pitch: self.pitch(Plane::Zeros),
            group_index_pitch: self.pitch(Plane::GroupIndex),
            row_offset: layout.row_offset,
            col_offset: layout.col_offset,
            stored_cols: layout.stored_cols,
            stored_rows: layout.stored_rows,
            row_words: if layout.bits > 0 { layout.row_pitch(Plane::Data) } else { 0 },
            block_rows: layout.block_rows,
            blocksize: layout.blocksize,
            scale_cols: layout.scale_cols(),
            row_shift: layout.row_shift().unwrap_or(-1),
            block_shift: layout.block_shift().unwrap_or(-1),
            nested_shift: layout.scales_per_nested_scale().trailing_zeros() as i32,
            format: layout.format.tag,
            data_dtype: layout.element_type(Plane::Data),
            scale_dtype: layout.element_type(Plane::Scales),
            zero_dtype: layout.element_type(Plane::Zeros),
            bits: layout.bits as i32,
            zero: if from_bottom { 0 } else { (1 << layout.bits) / 2 },
            factor: layout.format.factor,
            scaling: repacking.map_or(Scaling::Plain, |repacking| repacking.scaling),
            has_table: table.len() == 16,
            tiled: layout.is_tiled(),
            tensor_scale_divides: layout.format.tensor_scale_divides,
            high_nibble_first: layout.format.packing == Packing::Nibbles { high_first: true },
            nibbles: table.try_into().unwrap_or_default(),
        }
    }
}
