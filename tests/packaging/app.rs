//! A user's program. It prints the version and -6, and then the GPUs or why there are none.

use mixprec::*;
use std::ffi::CStr;
use std::ptr::{null, null_mut};

fn main() {
    let (mut w, mut x, mut packed) = ([0f32; 64], [0f32; 64], [0u8; 32]);
    (w[0], w[1], x[1]) = (0.5, -2.0, 3.0);
    let (packed, host) = (packed.as_mut_ptr(), MXP_STREAM_HOST);
    let (mut absmax, mut y, mut gpus) = (0.0, 0.0, 0);
    // SAFETY: each buffer has the size that its call states, and the library's strings end in NUL.
    unsafe {
        assert_eq!(mxp_quantize_blockwise_f32_nf4(null(), w.as_ptr(), packed, &mut absmax, 64, 64, host), MXP_OK);
        assert_eq!(mxp_matmul_f32_nf4(x.as_ptr(), packed, &absmax, &mut y, 1, 1, 64, 64, null_mut(), 0, host), MXP_OK);
        // No choice of the default features leaves out the symbols with no prefix.
        assert_eq!(dequantize_blockwise_f32_nf4(null(), packed, &absmax, w.as_mut_ptr(), 64, 64, host), MXP_OK);
        mxp_device_count(&mut gpus);
        let [version, error] = [mxp_version_string(), mxp_last_error()].map(|at| CStr::from_ptr(at).to_string_lossy());
        println!("{version} {y}\n{gpus} GPUs: {error}");
    }
}
