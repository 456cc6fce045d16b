//! An enum for each of the header's enumerations, from `build/bindings/rust.rs`.

#![allow(non_camel_case_types)]

use std::ffi::CStr;

include!(concat!(env!("OUT_DIR"), "/safe_enums.rs"));

impl DType {
    /// The bytes of an element.
    pub fn size(self) -> usize {
        crate::mxp_dtype_size(self as i32)
    }

    /// As in "bf16".
    pub fn name(self) -> &'static str {
        // SAFETY: the library's names are static, and end in NUL.
        unsafe { CStr::from_ptr(crate::mxp_dtype_name(self as i32)) }.to_str().unwrap_or_default()
    }
}
