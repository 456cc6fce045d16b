//! Versions.
//!
//! The constants give this header's version, and the functions that of the library that is loaded. They may differ: a
//! program built with one release's header runs on any later release's library.

use std::ffi::c_char;

/// This header's major version.
pub const MXP_VERSION_MAJOR: i32 = 0;
/// This header's minor version.
pub const MXP_VERSION_MINOR: i32 = 2;
/// This header's patch version.
pub const MXP_VERSION_PATCH: i32 = 0;

/// The loaded library's version, as major * 10000 + minor * 100 + patch.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_version() -> i32 {
    MXP_VERSION_MAJOR * 10000 + MXP_VERSION_MINOR * 100 + MXP_VERSION_PATCH
}

/// The loaded library's version, as in "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn mxp_version_string() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
