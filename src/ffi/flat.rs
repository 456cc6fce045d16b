//! What the typed exports share: they build a whole, contiguous weight from flat arguments.

use super::boundary;
use super::types::mxp_stream;
use crate::base::{DType, Format, Result, extent};
use crate::ops::epilogue::params::{Element, Epilogue, Output};
use crate::ops::values::Values;
use crate::ops::weight::{Buffer, Layout, Names, Plane, Weight};
use crate::ops::{dequantize, matmul, quantize};
use crate::runtime::memory::Workspace;
use std::ptr::null;

const ABSMAX: Names = ["packed", "absmax", "nested_absmax", "nested_offset", "", "code", "nested_code"];
const FP8: Names = ["data", "scales", "", "", "", "", ""];
const E2M1: Names = ["packed", "scales", "", "", "tensor_scale", "", ""];

/// A typed export's weight. Messages use that export's own names for its arguments.
pub(super) struct Flat {
    layout: Layout,
    shape_names: [&'static str; 2],
    names: &'static Names,
    buffers: [Buffer; Plane::ALL.len()],
}

impl Flat {
    fn new(layout: Layout, names: &'static Names) -> Self {
        Self { layout, shape_names: ["n", "k"], names, buffers: [Buffer::ABSENT; _] }
    }

    fn with<T>(mut self, plane: Plane, pointer: *const T) -> Self {
        self.buffers[plane as usize] = Buffer::at(pointer);
        self
    }

    /// `[n, k]` with plain absmax.
    pub fn absmax(format: Format, packed: *const u8, absmax: *const f32, n: i64, k: i64, blocksize: i64) -> Self {
        let flat = Self::new(Layout::matrix(format, n, k, blocksize), &ABSMAX);
        flat.with(Plane::Data, packed).with(Plane::Scales, absmax)
    }

    /// Makes the absmax nested, as checkpoints have it.
    pub fn nested(mut self, scales: *const f32, code: *const f32, offset: *const f32) -> Self {
        self.layout.nested_blocksize = 256;
        let flat = self.with(Plane::NestedScales, scales).with(Plane::NestedCode, code);
        flat.with(Plane::NestedOffset, offset)
    }

    /// One run of `n` values with plain absmax.
    pub fn blockwise(
        format: Format,
        code: *const f32,
        packed: *const u8,
        absmax: *const f32,
        blocksize: i64,
        n: i64,
    ) -> Self {
        Self {
            shape_names: ["rows", "n"],
            ..Self::absmax(format, packed, absmax, 1, n, blocksize).with(Plane::Code, code)
        }
    }

    pub fn fp8_block(
        data: *const std::ffi::c_void,
        scales: *const f32,
        n: i64,
        k: i64,
        block_rows: i64,
        blocksize: i64,
    ) -> Self {
        let flat = Self::new(Layout { block_rows, ..Layout::matrix(Format::Fp8Block, n, k, blocksize) }, &FP8);
        flat.with(Plane::Data, data).with(Plane::Scales, scales)
    }

    pub fn mxfp4(packed: *const u8, scales: *const u8, n: i64, k: i64) -> Self {
        let flat = Self::new(Layout::matrix(Format::Mxfp4, n, k, 0), &E2M1);
        flat.with(Plane::Data, packed).with(Plane::Scales, scales)
    }

    pub fn nvfp4(packed: *const u8, scales: *const std::ffi::c_void, tensor_scale: *const f32, n: i64, k: i64) -> Self {
        let flat = Self::new(Layout::matrix(Format::Nvfp4, n, k, 0), &E2M1).with(Plane::Data, packed);
        flat.with(Plane::Scales, scales).with(Plane::TensorScale, tensor_scale)
    }

    /// The weight. Its pointers are checked only if they will be `used`.
    pub fn weight(&self, used: bool, stream: mxp_stream) -> Result<Weight> {
        extent::count(self.shape_names[0], self.layout.rows)?;
        extent::count(self.shape_names[1], self.layout.cols)?;
        let mut weight = Weight::new(self.layout, |plane| self.buffers[plane as usize])?;
        weight.names = self.names;
        if used && !weight.layout.is_empty() {
            weight.check_pointers(boundary::stream(stream).is_host())?;
        }
        Ok(weight)
    }

    pub unsafe fn dequantize<T>(&self, out: *mut T, dtype: DType, stream: mxp_stream) -> Result<()> {
        let (weight, out) = (self.weight(true, stream)?, Values::contiguous(out, dtype, self.layout.cols));
        dequantize::Request { weight, out, solver: None }.run(boundary::stream(stream))
    }

    pub unsafe fn matmul<T>(&self, x: *const T, y: *mut T, dtype: DType, m: i64, stream: mxp_stream) -> Result<()> {
        let (weight, n, k) = (self.weight(m > 0, stream)?, self.layout.rows, self.layout.cols);
        let output = Output::plain(y.cast(), n, n);
        let (parts, epilogue) =
            (&[matmul::Part { weight, output }], Epilogue::plain(Element::new(dtype, "matmul", "y")?));
        let request = matmul::Request {
            x: x.cast(),
            dtype,
            m,
            x_row_stride: k,
            row_ends: null(),
            epilogue,
            parts,
            invariant: false,
            solver: None,
        };
        request.run(Workspace::NONE, boundary::stream(stream))
    }

    pub unsafe fn quantize<T>(&self, input: *const T, dtype: DType, stream: mxp_stream) -> Result<()> {
        let (weight, input) = (self.weight(true, stream)?, Values::contiguous(input, dtype, self.layout.cols));
        let options = quantize::Options::default();
        quantize::Request { input, weight, options, workspace: Workspace::NONE, solver: None }
            .run(boundary::stream(stream))
    }
}
