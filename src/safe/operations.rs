//! A builder for each form of `build/bindings/forms`, from `build/bindings/rust.rs`.

// The generator casts every pointer and tag alike, and gives a form as many arguments as it has operands.
#![allow(clippy::unnecessary_cast, clippy::too_many_arguments)]

use super::binder::AxisKind::{Merged, Optional, Plain};
use super::binder::{Axis, Binder, Rule};
use super::error::{Result, defaults};
use super::tags::*;
use super::tensor::{Tensor, TensorMut};
use super::weight::Weight;
use crate::ffi::*;
use std::ffi::CStr;
use std::ptr::{from_ref, null};

include!(concat!(env!("OUT_DIR"), "/safe_operations.rs"));
