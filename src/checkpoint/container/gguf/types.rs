//! ggml's tensor types.

use crate::base::DType;
use crate::checkpoint::tensor::{Element, UNKNOWN_ELEMENT};
use crate::format::{self, Format};
use std::ffi::CStr;

const fn plain(name: &'static CStr, dtype: DType, format: Option<&'static Format>) -> Element {
    Element { format, ..Element::of(name, dtype) }
}

const fn blocks(name: &'static CStr, values: usize, bytes: usize, format: Option<&'static Format>) -> Element {
    Element { name, bits: 8 * bytes, values, dtype: None, format }
}

/// The numbers that are left out have been withdrawn.
static TYPES: [(u32, Element); 35] = [
    (0, plain(c"F32", DType::F32, Some(&format::DENSE))),
    (1, plain(c"F16", DType::F16, Some(&format::DENSE))),
    (2, blocks(c"Q4_0", 32, 18, Some(&format::Q4_0))),
    (3, blocks(c"Q4_1", 32, 20, Some(&format::Q4_1))),
    (6, blocks(c"Q5_0", 32, 22, Some(&format::Q5_0))),
    (7, blocks(c"Q5_1", 32, 24, Some(&format::Q5_1))),
    (8, blocks(c"Q8_0", 32, 34, Some(&format::Q8_0))),
    (9, blocks(c"Q8_1", 32, 36, None)),
    (10, blocks(c"Q2_K", 256, 84, Some(&format::Q2_K))),
    (11, blocks(c"Q3_K", 256, 110, Some(&format::Q3_K))),
    (12, blocks(c"Q4_K", 256, 144, Some(&format::Q4_K))),
    (13, blocks(c"Q5_K", 256, 176, Some(&format::Q5_K))),
    (14, blocks(c"Q6_K", 256, 210, Some(&format::Q6_K))),
    (15, blocks(c"Q8_K", 256, 292, None)),
    (16, blocks(c"IQ2_XXS", 256, 66, None)),
    (17, blocks(c"IQ2_XS", 256, 74, None)),
    (18, blocks(c"IQ3_XXS", 256, 98, None)),
    (19, blocks(c"IQ1_S", 256, 50, None)),
    (20, blocks(c"IQ4_NL", 32, 18, Some(&format::IQ4_NL))),
    (21, blocks(c"IQ3_S", 256, 110, None)),
    (22, blocks(c"IQ2_S", 256, 82, None)),
    (23, blocks(c"IQ4_XS", 256, 136, Some(&format::IQ4_XS))),
    (24, plain(c"I8", DType::I8, None)),
    (25, plain(c"I16", DType::I16, None)),
    (26, plain(c"I32", DType::I32, None)),
    (27, plain(c"I64", DType::I64, None)),
    (28, plain(c"F64", DType::F64, None)),
    (29, blocks(c"IQ1_M", 256, 56, None)),
    (30, plain(c"BF16", DType::BF16, Some(&format::DENSE))),
    (34, blocks(c"TQ1_0", 256, 54, None)),
    (35, blocks(c"TQ2_0", 256, 66, None)),
    (39, blocks(c"MXFP4", 32, 17, Some(&format::GGUF_MXFP4))),
    (40, blocks(c"NVFP4", 64, 36, None)),
    (41, blocks(c"Q1_0", 128, 18, None)),
    (42, blocks(c"Q2_0", 64, 18, None)),
];

pub fn element(number: u32) -> &'static Element {
    TYPES.iter().find(|(known, _)| *known == number).map_or(&UNKNOWN_ELEMENT, |(_, element)| element)
}
