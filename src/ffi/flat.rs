//! What the typed exports share: they build a whole, contiguous weight from flat arguments.

use super::boundary;
use super::types::mxp_stream;
use crate::base::{DType, Result, extent};
use crate::call::epilogue::params::{Epilogue, Output};
use crate::call::{Call, Values};
use crate::format::{Format, Layout, Names, Plane, PlanePointer, Weight};
use crate::ops::dequantize::Dequantize;
use crate::ops::matmul::{Matmul, Part};
use crate::ops::quantize::Quantize;
use std::ptr::null;

/// What checkpoints have.
const NESTED_BLOCKSIZE: i64 = 256;

/// A typed export's weight. Messages use that export's own names for its arguments.
pub(super) struct Flat {
    layout: Layout,
    shape_names: [&'static str; 2],
    names: Names,
    pointers: [PlanePointer; Plane::ALL.len()],
}

impl Flat {
    /// `planes` has the name and the pointer of each plane that the layout has, in order.
    pub fn new(layout: Layout, planes: &[(&'static str, *const u8)]) -> Self {
        let flat = Self { layout, shape_names: ["n", "k"], names: [""; _], pointers: [PlanePointer::ABSENT; _] };
        layout.planes().zip(planes).fold(flat, |flat, (plane, &(name, pointer))| flat.with(plane, name, pointer))
    }

    pub fn with<T>(mut self, plane: Plane, name: &'static str, pointer: *const T) -> Self {
        self.names[plane as usize] = name;
        self.pointers[plane as usize] = PlanePointer::at(pointer);
        self
    }

    /// `[n, k]` with nested absmax, whose three further planes are still to be given.
    pub fn nested(
        format: &'static Format,
        packed: *const u8,
        absmax: *const u8,
        [n, k]: [i64; 2],
        blocksize: i64,
    ) -> Self {
        let layout = Layout { nested_blocksize: NESTED_BLOCKSIZE, ..Layout::matrix(format, n, k, blocksize) };
        Self::new(layout, &[("packed", packed), ("absmax", absmax)])
    }

    /// One run of `n` values with plain absmax.
    pub fn blockwise(
        format: &'static Format,
        code: *const f32,
        packed: *const u8,
        absmax: *const f32,
        blocksize: i64,
        n: i64,
    ) -> Self {
        let planes = [("packed", packed), ("absmax", absmax.cast()), ("code", code.cast())];
        Self { shape_names: ["rows", "n"], ..Self::new(Layout::matrix(format, 1, n, blocksize), &planes) }
    }

    fn weight(&self) -> Result<Weight> {
        extent::count(self.shape_names[0], self.layout.rows)?;
        extent::count(self.shape_names[1], self.layout.cols)?;
        let mut weight = Weight::new(self.layout, |plane| self.pointers[plane as usize])?;
        weight.names = self.names;
        Ok(weight)
    }

    /// # Safety
    /// The header's rules.
    pub unsafe fn dequantize<T>(&self, out: *mut T, dtype: DType, stream: mxp_stream) -> Result<()> {
        let out = Values::contiguous(out, dtype, self.layout.cols);
        Call::on(boundary::stream(stream)).run(&Dequantize { weight: self.weight()?, out })
    }

    /// # Safety
    /// The header's rules.
    pub unsafe fn matmul<T>(&self, x: *const T, y: *mut T, dtype: DType, m: i64, stream: mxp_stream) -> Result<()> {
        let (n, k) = (self.layout.rows, self.layout.cols);
        let parts = [Part { weight: self.weight()?, output: Output::plain(y.cast(), n, n) }];
        let matmul = Matmul {
            x: x.cast(),
            dtype,
            m,
            x_row_stride: k,
            row_ends: null(),
            epilogue: Epilogue::plain(dtype),
            parts: parts[..].into(),
            invariant: false,
        };
        Call::on(boundary::stream(stream)).run(&matmul)
    }

    /// # Safety
    /// The header's rules.
    pub unsafe fn quantize<T>(&self, input: *const T, dtype: DType, stream: mxp_stream) -> Result<()> {
        let input = Values::contiguous(input, dtype, self.layout.cols);
        let quantize = Quantize { input, weight: self.weight()?, round_scales_up: false, keep_tensor_scale: false };
        Call::on(boundary::stream(stream)).run(&quantize)
    }
}
