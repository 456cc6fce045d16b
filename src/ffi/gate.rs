//! Gates.
//!
//! The gated activations of feed-forward layers, and their gradients. docs/decoder.md lists the types that they take.

use super::activation::{gating, mxp_activation};
use super::arguments::{Arguments, call};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::Growing;
use super::tags::Tags;
use super::typed::Of;
use crate::base::Result;
use crate::call::Call;
use crate::call::activation::params::{Activation, Gating};
use crate::call::rows::params::{Rows, Walk};
use crate::ops::gate::Gate;
use crate::ops::gate::params::{GateParams, Up};
use std::ffi::{c_char, c_void};

/// Which gate: one of the `MXP_GATE_` constants.
pub type mxp_gate_kind = i32;
/// SwiGLU: `silu(gate) * up`.
pub const MXP_GATE_SILU: mxp_gate_kind = 1;
/// gpt-oss's: `g * sigmoid(1.702 * g) * (clamp(up, -7, 7) + 1)` with `g = min(gate, 7)`. A row of `gate` has each gate
/// value and then its up value, and `up` is not used.
pub const MXP_GATE_GPT_OSS: mxp_gate_kind = 2;
/// `activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`, by the fields of those names. With `up` NULL it
/// is the first factor alone.
pub const MXP_GATE_GENERAL: mxp_gate_kind = 3;
/// The same, on the layout of `MXP_GATE_GPT_OSS`.
pub const MXP_GATE_INTERLEAVED: mxp_gate_kind = 4;

/// Where a kind has its up values, and its formula if that is fixed.
static GATES: Tags<(Up, Option<Gating>)> = Tags {
    prefix: "MXP_GATE_",
    values: &[
        (MXP_GATE_SILU, (Up::Apart, Some(Gating::plain(Activation::Silu)))),
        (MXP_GATE_GPT_OSS, (Up::Interleaved, Some(Gating::GPT_OSS))),
        (MXP_GATE_GENERAL, (Up::Apart, None)),
        (MXP_GATE_INTERLEAVED, (Up::Interleaved, None)),
    ],
};

/// For `mxp_gate`: each value of `out[rows, cols]` comes from one of `gate` and one of `up`, by the formula of `kind`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_gate_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    pub kind: mxp_gate_kind,
    pub rows: i64,
    /// The output's.
    pub cols: i64,
    pub gate: *const c_void,
    pub gate_stride: i64,
    pub up: *const c_void,
    pub up_stride: i64,
    pub out: *mut c_void,
    pub out_stride: i64,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
    /// This and the next three must be 0, unless `kind` is `MXP_GATE_GENERAL` or `MXP_GATE_INTERLEAVED`.
    pub activation: mxp_activation,
    /// Makes SiLU `x * sigmoid(alpha * x)`. 0 means 1.
    pub alpha: f32,
    /// 0 for none.
    pub limit: f32,
    pub offset: f32,
}
growing!(mxp_gate_args, oldest_size = 88);

/// The gated activation of a feed-forward layer: SwiGLU's `silu(gate) * up`, gpt-oss's clamped form, or one with any
/// activation and limit. Unless they are interleaved, `out` may be `gate` or `up`; it may overlap nothing else.
///
/// # Defaults
/// `kind` is `MXP_GATE_SILU`.
impl Arguments for mxp_gate_args {
    type Operation = Gate;

    fn defaults() -> Self {
        Self { kind: MXP_GATE_SILU, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let (layout, fixed) = GATES.parse("kind", self.kind)?;
        let numbers = [self.alpha, self.limit, self.offset];
        ensure!(
            fixed.is_none() || (self.activation == 0 && numbers == [0.0; 3]),
            InvalidArgument,
            "kind is {}; activation, alpha, limit and offset need MXP_GATE_GENERAL or MXP_GATE_INTERLEAVED",
            self.kind
        );
        let given = gating(["activation", "alpha", "limit", "offset"], self.activation, numbers)?;
        let params = GateParams {
            walk: Walk::of(self.rows, self.cols),
            gate: Rows::new(self.gate, self.gate_stride),
            up: Rows::new(self.up, self.up_stride),
            out: Rows::new(self.out, self.out_stride),
            gating: fixed.unwrap_or(given),
            layout: if self.kind == MXP_GATE_GENERAL && self.up.is_null() { Up::Absent } else { layout },
        };
        Ok((Gate(DTYPES.parse("dtype", self.dtype)?, params), call(stream, self.solver)))
    }
}

/// `out = silu(gate) * up`, on contiguous {T} rows.
///
/// # Exports
/// `mxp_silu_gate_{T}` for T in gate
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn silu_gate<const T: mxp_dtype>(
    gate: *const Of<T>,
    up: *const Of<T>,
    out: *mut Of<T>,
    rows: i64,
    cols: i64,
    stream: mxp_stream,
) -> Result<()> {
    let args = mxp_gate_args {
        dtype: T,
        rows,
        cols,
        gate,
        gate_stride: cols,
        up,
        up_stride: cols,
        out,
        out_stride: cols,
        ..Arguments::defaults()
    };
    args.run(stream)
}
