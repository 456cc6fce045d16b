//! The gate kernels' arguments. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::call::activation::params::Gating;
use crate::call::rows::params::{Rows, Walk};

/// Where the up values are.
#[repr(i32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Up {
    Apart,
    /// In `gate`, each after its gate value.
    Interleaved,
    Absent,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct GateParams {
    pub walk: Walk,
    pub gate: Rows,
    pub up: Rows,
    pub out: Rows,
    pub gating: Gating,
    pub layout: Up,
}

/// `forward.out` is the output's gradient.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GateBackwardParams {
    pub forward: GateParams,
    pub grad_gate: Rows,
    pub grad_up: Rows,
}

/// For the kernels that learn their type at run time. The forward one has no gradients.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GeneralGateParams {
    pub rows: GateBackwardParams,
    pub dtype: DType,
}
