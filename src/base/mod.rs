//! Errors, dtypes and checked sizes: what every other layer shares.

#[macro_use]
pub mod error;
#[macro_use]
pub mod dtype;

mod convert;
pub mod extent;
pub mod heap;
pub mod minifloat;
#[macro_use]
pub mod number;
pub mod params;
mod philox;
pub mod text;

pub use dtype::Float;
pub use error::{Error, Result, Status, Verdict};
pub use number::{Number, Real};
pub use params::DType;
pub use philox::philox;
