//! A stored weight: its layout, its buffers, and how the CPU decodes it.

pub mod decode;
#[cfg(target_arch = "x86_64")]
pub mod decode_avx2;
mod layout;
pub mod params;
mod storage;

pub use layout::{Layout, Names, Plane};

use super::buffer;
use crate::base::codebook::Codebook;
use crate::base::extent::{self, Axis};
use crate::base::{DType, Format, Result};
use params::{Codes, ScaleKind, WeightParams};

#[derive(Clone, Copy)]
pub struct Buffer {
    pub pointer: *mut u8,
    /// In the plane's elements.
    pub expert_stride: i64,
}

impl Buffer {
    pub const ABSENT: Self = Self::at(std::ptr::null::<u8>());

    pub const fn at<T>(pointer: *const T) -> Self {
        Self { pointer: pointer.cast_mut().cast(), expert_stride: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Weight {
    pub layout: Layout,
    pub names: &'static Names,
    buffers: [Buffer; Plane::ALL.len()],
}

impl Weight {
    /// Checks the layout and the strides. `buffer` is asked only for the planes that the layout has.
    pub fn new(layout: Layout, mut buffer: impl FnMut(Plane) -> Buffer) -> Result<Self> {
        let mut weight = Self { layout: layout.checked()?, names: &Plane::NAMES, buffers: [Buffer::ABSENT; _] };
        for plane in weight.layout.planes() {
            weight.buffers[plane as usize] = buffer(plane);
            extent::check_input(&[weight.expert_axis(plane)])?;
        }
        Ok(weight)
    }

    pub fn buffer(&self, plane: Plane) -> Buffer {
        self.buffers[plane as usize]
    }

    pub fn pointer<T>(&self, plane: Plane) -> *mut T {
        self.buffer(plane).pointer.cast()
    }

    pub fn expert_axis(&self, plane: Plane) -> Axis<'static> {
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

    /// Checks that every plane is there. The CPU takes any address, since a mapped checkpoint promises no alignment.
    pub fn check_pointers(&self, on_host: bool) -> Result<()> {
        self.layout.planes().try_for_each(|plane| {
            let size = if on_host { 1 } else { self.layout.element_size(plane) };
            extent::check_pointer(self.names[plane as usize], self.pointer::<u8>(plane), size)
        })
    }

    /// Its planes, from their starts to the view's last row.
    pub fn planes(&self) -> impl Iterator<Item = buffer::Buffer> {
        self.layout.planes().filter(|_| !self.layout.is_empty()).map(|plane| {
            let bytes = self.layout.elements(plane) * self.layout.element_size(plane);
            buffer::Buffer::new(self.names[plane as usize], self.pointer::<u8>(plane), DType::U8, bytes)
                .over([(self.pitch(plane), self.layout.matrices())])
        })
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

    fn advanced(&self, plane: Plane, bytes: i64) -> Buffer {
        let buffer = self.buffer(plane);
        if buffer.pointer.is_null() {
            buffer
        } else {
            Buffer { pointer: buffer.pointer.wrapping_add(bytes as usize), ..buffer }
        }
    }

    /// The form that kernels take.
    pub fn params(&self) -> WeightParams {
        let layout = &self.layout;
        let codebook = Codebook::of(layout.format);
        let scalar = if layout.is_nested() { Plane::NestedOffset } else { Plane::TensorScale };
        WeightParams {
            data: self.pointer(Plane::Data),
            scales: self.pointer(Plane::Scales),
            nested_scales: self.pointer(Plane::NestedScales),
            scalar: self.pointer(scalar),
            code: self.pointer(Plane::Code),
            nested_code: self.pointer(Plane::NestedCode),
            data_pitch: self.pitch(Plane::Data),
            scales_pitch: self.pitch(Plane::Scales),
            nested_scales_pitch: self.pitch(Plane::NestedScales),
            scalar_pitch: self.pitch(scalar),
            row_offset: layout.row_offset,
            col_offset: layout.col_offset,
            stored_cols: layout.stored_cols,
            block_rows: layout.block_rows,
            blocksize: layout.blocksize,
            scale_cols: extent::ceil_div(layout.stored_cols, layout.blocksize),
            row_shift: layout.row_shift().unwrap_or(-1),
            block_shift: layout.block_shift().unwrap_or(-1),
            nested_shift: layout.nested_blocksize.max(1).trailing_zeros() as i32,
            codes: match (codebook, layout.format, layout.dtype) {
                (Some(codebook), ..) if codebook.high_first => Codes::HighNibbleFirst,
                (Some(_), ..) => Codes::LowNibbleFirst,
                (_, Format::Int8, _) => Codes::Indices,
                (_, Format::Fp8Block, _) => Codes::E4M3,
                (.., Some(DType::F16)) => Codes::F16,
                (.., Some(DType::BF16)) => Codes::BF16,
                _ => Codes::F32,
            },
            scale_kind: match layout.scale_dtype {
                None => ScaleKind::One,
                Some(DType::U8) => ScaleKind::Nested,
                Some(DType::E8M0) => ScaleKind::E8M0,
                Some(DType::E4M3) => ScaleKind::E4M3TimesScalar,
                Some(DType::F16) => ScaleKind::F16,
                Some(DType::BF16) => ScaleKind::BF16,
                Some(_) => ScaleKind::F32,
            },
            nibbles: codebook.map_or([0.0; 16], |codebook| codebook.values),
        }
    }
}
