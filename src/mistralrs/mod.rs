//! mistral.rs's six blockwise FP8 launchers, for the `mistralrs-fp8` feature.
//!
//! Each takes three buffers, then the height, the width, the row stride, the scales' row stride, and a block's height and
//! width, and then the stream. The codes and the values share the row stride. They return a status, which a caller that
//! declares them `void` misses.

use crate::ffi::*;
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::null_mut;

macro_rules! attempt {
    ($call:expr) => {
        match $call {
            MXP_OK => {}
            status => return status,
        }
    };
}

#[derive(Clone, Copy)]
struct Matrix {
    codes: *mut u8,
    scales: *mut f32,
    values: *mut c_void,
    dtype: mxp_dtype,
    height: i64,
    width: i64,
    row_stride: i64,
    scale_stride: i64,
    block_height: i64,
    block_width: i64,
}

impl Matrix {
    /// Calls `convert` with weights that together make the matrix, and with their values. A weight's scales are
    /// contiguous, so where the rows of these are not, each row of blocks is an expert and a short last one goes alone.
    ///
    /// # Safety
    /// None beyond `convert`'s own.
    unsafe fn in_parts(
        &self,
        stored_cols: i64,
        convert: impl Fn(&mxp_weight, *mut c_void) -> mxp_status,
    ) -> mxp_status {
        let Self { height, block_height, block_width, .. } = *self;
        let mut whole: mxp_weight = zeroed();
        attempt!(mxp_weight_init(&mut whole, size_of::<mxp_weight>()));
        (whole.format, whole.block_rows, whole.blocksize) = (MXP_FORMAT_FP8_BLOCK, block_height, block_width);
        (whole.rows, whole.cols, whole.stored_cols) = (height, self.width, stored_cols);
        (whole.data, whole.scales) = (self.codes.cast(), self.scales.cast());
        // The library refuses these.
        let is_invalid = block_height < 1 || block_width < 1 || height < 0;
        if is_invalid || self.scale_stride == (stored_cols + block_width - 1) / block_width {
            return convert(&whole, self.values);
        }
        let experts = height / block_height;
        if experts > 0 {
            let (data_expert_stride, scales_expert_stride) = (block_height * stored_cols, self.scale_stride);
            let stack = mxp_weight { experts, rows: block_height, data_expert_stride, scales_expert_stride, ..whole };
            attempt!(convert(&stack, self.values));
        }
        let done = experts * block_height;
        let data = self.codes.wrapping_offset((done * stored_cols) as isize).cast();
        let scales = self.scales.wrapping_offset((experts * self.scale_stride) as isize).cast();
        let value_bytes = (done * self.row_stride).wrapping_mul(mxp_dtype_size(self.dtype) as i64);
        convert(
            &mxp_weight { rows: height - done, data, scales, ..whole },
            self.values.wrapping_byte_offset(value_bytes as isize),
        )
    }

    /// # Safety
    /// The header's rules.
    unsafe fn dequantize(&self, stream: mxp_stream) -> mxp_status {
        self.in_parts(self.row_stride, |weight, out| {
            let mut args = zeroed();
            attempt!(mxp_dequantize_args_init(&mut args, size_of::<mxp_dequantize_args>()));
            (args.weight, args.out, args.out_dtype) = (weight, out, self.dtype);
            (args.out_row_stride, args.out_expert_stride) = (self.row_stride, self.block_height * self.row_stride);
            mxp_dequantize(&args, stream)
        })
    }

    /// # Safety
    /// The header's rules, for codes whose rows are adjacent.
    unsafe fn quantize_contiguous(&self, stream: mxp_stream) -> mxp_status {
        self.in_parts(self.width, |weight, input| {
            let mut args = zeroed();
            attempt!(mxp_quantize_args_init(&mut args, size_of::<mxp_quantize_args>()));
            (args.weight, args.input, args.input_dtype) = (weight, input, self.dtype);
            (args.input_row_stride, args.input_expert_stride) = (self.row_stride, self.block_height * self.row_stride);
            mxp_quantize(&args, stream)
        })
    }

    /// The encoder writes whole rows, so padded ones go through a temporary buffer.
    ///
    /// # Safety
    /// The header's rules.
    unsafe fn quantize(&self, stream: mxp_stream) -> mxp_status {
        if self.row_stride == self.width || self.height < 2 || self.width < 1 {
            return self.quantize_contiguous(stream);
        }
        let mut copy: mxp_cast_args = zeroed();
        attempt!(mxp_cast_args_init(&mut copy, size_of::<mxp_cast_args>()));
        (copy.x_dtype, copy.y_dtype, copy.rows, copy.cols) = (MXP_DTYPE_U8, MXP_DTYPE_U8, self.height, self.width);
        (copy.x_stride, copy.y, copy.y_stride) = (self.width, self.codes.cast(), self.row_stride);
        // A bad stride is refused before anything is written.
        attempt!(mxp_cast_workspace(&copy, stream, &mut 0));
        let mut staged = null_mut();
        attempt!(mxp_malloc(&mut staged, (self.height * self.width) as usize, stream));
        copy.x = staged;
        let status = match (Self { codes: staged.cast(), ..*self }).quantize_contiguous(stream) {
            MXP_OK => mxp_cast(&copy, stream),
            status => status,
        };
        attempt!(mxp_free(staged, stream));
        status
    }
}

macro_rules! launcher {
    ($name:ident, $method:ident, $dtype:ident, $($buffer:ident: $pointer:ty),*) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($buffer: $pointer,)*
            height: c_int,
            width: c_int,
            row_stride: c_int,
            scale_stride: c_int,
            block_height: c_int,
            block_width: c_int,
            stream: mxp_stream,
        ) -> mxp_status {
            let [height, width, row_stride, scale_stride, block_height, block_width] =
                [height, width, row_stride, scale_stride, block_height, block_width].map(i64::from);
            let dtype = $dtype;
            Matrix { $($buffer,)* dtype, height, width, row_stride, scale_stride, block_height, block_width }.$method(stream)
        }
    };
}

macro_rules! launchers {
    ($dtype:ident: $dequantize:ident, $quantize:ident) => {
        launcher!($dequantize, dequantize, $dtype, codes: *mut u8, scales: *mut f32, values: *mut c_void);
        launcher!($quantize, quantize, $dtype, values: *mut c_void, codes: *mut u8, scales: *mut f32);
    };
}
launchers!(MXP_DTYPE_F32: launch_dequant_fp8_blockwise_kernel_f32, launch_quant_fp8_blockwise_kernel_f32);
launchers!(MXP_DTYPE_F16: launch_dequant_fp8_blockwise_kernel_f16, launch_quant_fp8_blockwise_kernel_f16);
launchers!(MXP_DTYPE_BF16: launch_dequant_fp8_blockwise_kernel_bf16, launch_quant_fp8_blockwise_kernel_bf16);
