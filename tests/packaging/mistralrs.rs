//! Stands for mistral.rs: it has its own `dequantize_blockwise_*`, and takes the FP8 launchers from mixprec.

use mixprec::safe::{Cast, DType, Tensor, TensorMut};
use mixprec::{MXP_STREAM_HOST, mxp_stream};

/// Its own kernel of the name, which clashes with ours unless that is left out.
#[unsafe(no_mangle)]
extern "C" fn dequantize_blockwise_f32_nf4() -> i32 {
    42
}

type Launcher = unsafe extern "C" fn(*mut u8, *mut u8, *mut u8, i32, i32, i32, i32, i32, i32, mxp_stream);

macro_rules! launchers {
    ($($name:ident),*) => {{
        unsafe extern "C" {$(
            fn $name(_: *mut u8, _: *mut u8, _: *mut u8, _: i32, _: i32, _: i32, _: i32, _: i32, _: i32, _: mxp_stream);
        )*}
        [$($name as Launcher),*]
    }};
}

/// Two whole rows of 2 x 4 blocks and a short one, by two whole columns and a short one.
fn check<T: mixprec::safe::Element + Default>(
    [quantize, dequantize]: [Launcher; 2],
    stride: usize,
    scale_stride: usize,
) {
    let (height, width) = (5, 10);
    let block = |at: usize| at / stride / 2 * scale_stride + at % stride / 4;
    let is_inside = |at: usize| at % stride < width;
    // Each block's largest magnitude is 448 times a power of two, so every value is exact in FP8.
    let scale = |at: usize| 0.5f32.powi(block(at) as i32 % 7);
    let value = |at: usize| if is_inside(at) { scale(at) * [448.0, -3.0, 0.5, 20.0][at % stride % 4] } else { 0.0 };
    let (wide, shape): (Vec<f32>, _) = ((0..height * stride).map(value).collect(), [height * stride]);
    let (mut input, mut output, mut result) =
        (vec![T::default(); shape[0]], vec![T::default(); shape[0]], vec![1f32; shape[0]]);
    Cast::new(Tensor::new(&wide, &shape).unwrap(), TensorMut::new(&mut input, &shape).unwrap()).run().unwrap();

    let (mut codes, mut scales) = (vec![0u8; shape[0]], vec![-1f32; 3 * scale_stride]);
    let (to_codes, to_scales) = (codes.as_mut_ptr(), scales.as_mut_ptr().cast());
    let [h, w, rows, scale_rows] = [height, width, stride, scale_stride].map(|size| size as i32);
    // SAFETY: the buffers have these sizes.
    unsafe {
        quantize(input.as_mut_ptr().cast(), to_codes, to_scales, h, w, rows, scale_rows, 2, 4, MXP_STREAM_HOST);
        dequantize(to_codes, to_scales, output.as_mut_ptr().cast(), h, w, rows, scale_rows, 2, 4, MXP_STREAM_HOST);
    }
    Cast::new(Tensor::new(&output, &shape).unwrap(), TensorMut::new(&mut result, &shape).unwrap()).run().unwrap();
    assert_eq!(result, wide);
    let fp8 = Tensor::new(&codes, &shape).unwrap().reinterpret(DType::E4m3).unwrap();
    Cast::new(fp8, TensorMut::new(&mut result, &shape).unwrap()).run().unwrap();
    assert!(
        (0..shape[0])
            .all(|at| result[at] * scale(at) == wide[at] && (!is_inside(at) || scales[block(at)] == scale(at)))
    );
    assert_eq!(scales.iter().filter(|scale| **scale > 0.0).count(), 9);
}

fn main() {
    assert_eq!(dequantize_blockwise_f32_nf4(), 42);
    for (stride, scale_stride) in [(10, 3), (10, 5), (11, 3), (16, 3), (16, 4)] {
        let f32s = launchers!(launch_quant_fp8_blockwise_kernel_f32, launch_dequant_fp8_blockwise_kernel_f32);
        let f16s = launchers!(launch_quant_fp8_blockwise_kernel_f16, launch_dequant_fp8_blockwise_kernel_f16);
        let bf16s = launchers!(launch_quant_fp8_blockwise_kernel_bf16, launch_dequant_fp8_blockwise_kernel_bf16);
        check::<f32>(f32s, stride, scale_stride);
        check::<mixprec::safe::f16>(f16s, stride, scale_stride);
        check::<mixprec::safe::bf16>(bf16s, stride, scale_stride);
    }
    println!("linked");
}
