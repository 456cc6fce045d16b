//! Errors, dtypes and number formats: what every other layer shares.

#[macro_use]
pub mod error;
pub mod codebook;
#[macro_use]
pub mod dtype;
pub mod extent;
pub mod format;
pub mod minifloat;
#[macro_use]
pub mod number;

pub use dtype::{DType, Float};
pub use error::{Error, Result, Status};
pub use format::Format;
pub use number::{Number, Real};
