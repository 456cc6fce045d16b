//! The dequantize kernels.

use super::plan::Kernel;
use crate::runtime::gpu::ByDType;
use crate::runtime::gpu::kernels::{dequantize_scalar, dequantize_vector};

pub fn variants(kernel: Kernel) -> &'static ByDType {
    match kernel {
        Kernel::Nibbles => &dequantize_vector::DEQUANTIZE_NIBBLES,
        Kernel::Bytes => &dequantize_vector::DEQUANTIZE_BYTES,
        Kernel::Scalar => &dequantize_scalar::DEQUANTIZE_SCALAR,
    }
}
