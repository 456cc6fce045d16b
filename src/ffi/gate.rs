//! Gates.
//!
//! The gated activations of feed-forward layers, and their gradients. docs/decoder.md lists the types that they take.

use super::activation::{ACTIVATIONS, mxp_activation};
use super::arguments::{Arguments, call};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::{Growing, read};
use super::tags::Tags;
use super::typed::Of;
use crate::base::Result;
use crate::call::Call;
use crate::call::activation::params::{Activation, Gating};
use crate::call::rows::params::{Rows, Walk};
use crate::ops::gate::params::{GateBackwardParams, GateParams, Up};
use crate::ops::gate::{Gate, GateBackward};
use std::ffi::{c_char, c_void};

/// Which gate: one of the `MXP_GATE_` constants.
pub type mxp_gate_kind = i32;
/// SwiGLU: `silu(gate) * up`.
pub const MXP_GATE_SILU: mxp_gate_kind = 1;
/// gpt-oss's: `g * sigmoid(1.702 * g) * (clamp(up, -7, 7) + 1)` with `g = min(gate, 7)`. A row of `gate` has each gate
/// value and then its up value, and `up` is not used.
pub const MXP_GATE_GPT_OSS: mxp_gate_kind = 2;
/// `gate * up` until the other fields say more, and with `up` NULL the gate's factor alone.
pub const MXP_GATE_GENERAL: mxp_gate_kind = 3;
/// `gate * up` until the other fields say more, on the layout of `MXP_GATE_GPT_OSS`.
pub const MXP_GATE_INTERLEAVED: mxp_gate_kind = 4;

static GATES: Tags<(Up, Gating)> = Tags {
    prefix: "MXP_GATE_",
    values: &[
        (MXP_GATE_SILU, (Up::Apart, Gating::plain(Activation::Silu))),
        (MXP_GATE_GPT_OSS, (Up::Interleaved, Gating::GPT_OSS)),
        (MXP_GATE_GENERAL, (Up::Apart, Gating::plain(Activation::Identity))),
        (MXP_GATE_INTERLEAVED, (Up::Interleaved, Gating::plain(Activation::Identity))),
    ],
};

/// A kind's layout and formula, as changed by those of the other fields that are not 0. `names` are the five fields'.
pub(super) fn gate_kind(
    names: [&str; 5],
    kind: mxp_gate_kind,
    activation: mxp_activation,
    [alpha, limit, offset]: [f32; 3],
) -> Result<(Up, Gating)> {
    let [kind_name, activation_name, alpha_name, limit_name, offset_name] = names;
    let (layout, usual) = GATES.parse(kind_name, kind)?;
    let activation = ACTIVATIONS.parse(activation_name, activation)?;
    let activation = if activation == Activation::Identity { usual.activation } else { activation };
    let usual_alpha = if activation == Activation::Silu { usual.alpha } else { 1.0 };
    ensure!(
        alpha == 0.0 || (alpha.is_finite() && activation == Activation::Silu),
        InvalidArgument,
        "{alpha_name} is {alpha}; it must be finite, and 0 unless the activation is SiLU"
    );
    ensure!(limit >= 0.0, InvalidArgument, "{limit_name} is {limit}; it must be 0 or more");
    ensure!(offset.is_finite(), InvalidArgument, "{offset_name} is {offset}; it must be finite");
    let gating = Gating {
        alpha: if alpha == 0.0 { usual_alpha } else { alpha.into() },
        limit: if limit == 0.0 { usual.limit } else { limit },
        offset: if offset == 0.0 { usual.offset } else { offset },
        activation,
    };
    Ok((layout, gating))
}

/// For `mxp_gate`: each value of `out[rows, cols]` is `activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`.
/// `kind` gives the layout, and the value of each of those fields that is 0.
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
    /// Replaces the kind's activation.
    pub activation: mxp_activation,
    /// Makes SiLU `x * sigmoid(alpha * x)`.
    pub alpha: f32,
    /// What the gate is capped at, and `up` clamped to on both sides.
    pub limit: f32,
    /// What is added to `up`.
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
        let names = ["kind", "activation", "alpha", "limit", "offset"];
        let (layout, gating) = gate_kind(names, self.kind, self.activation, [self.alpha, self.limit, self.offset])?;
        let params = GateParams {
            walk: Walk::of(self.rows, self.cols),
            gate: Rows::new(self.gate, self.gate_stride),
            up: Rows::new(self.up, self.up_stride),
            out: Rows::new(self.out, self.out_stride),
            gating,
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

/// For `mxp_gate_backward`. Each gradient has its buffer's type and layout.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_gate_backward_args {
    pub struct_size: usize,
    /// As `mxp_gate` ran with it. Its `out` is not used.
    pub forward: *const mxp_gate_args,
    pub grad_out: *const c_void,
    pub grad_out_stride: i64,
    pub grad_gate: *mut c_void,
    pub grad_gate_stride: i64,
    /// Used only where `up` is.
    pub grad_up: *mut c_void,
    pub grad_up_stride: i64,
}
growing!(mxp_gate_backward_args, oldest_size = 64);

/// A gate's gradients, from its inputs and the gradient of its output. Each is 0 where its input is beyond the limit.
/// `grad_gate` and `grad_up` may each be any input of their shape; they may overlap nothing else.
impl Arguments for mxp_gate_backward_args {
    type Operation = GateBackward;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let forward = read("args.forward", self.forward)?;
        let Gate(dtype, params) = forward.parse(stream)?.0;
        let params = GateBackwardParams {
            forward: GateParams { out: Rows::new(self.grad_out, self.grad_out_stride), ..params },
            grad_gate: Rows::new(self.grad_gate, self.grad_gate_stride),
            grad_up: Rows::new(self.grad_up, self.grad_up_stride),
        };
        Ok((GateBackward(dtype, params), call(stream, forward.solver)))
    }
}
