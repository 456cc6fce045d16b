//! The steps that a matmul may take around its product: it normalizes x, gathers its rows, multiplies, and gates.

use crate::base::DType;
use crate::call::activation::params::Gating;

/// `x * rsqrt(mean(x^2) + eps) * (weight + offset)`. A NULL weight is ones.
#[derive(Clone, Copy)]
pub struct Norm {
    pub weight: *const u8,
    pub dtype: DType,
    pub offset: f32,
    pub eps: f32,
}

/// Token i is row `indices[i]` of x's `rows`, or zeros.
#[derive(Clone, Copy)]
pub struct Gather {
    pub indices: *const i32,
    pub rows: i64,
}

/// The matmul's parts are the gate's weight and the up weight, or one whose rows alternate. All have the gate's `y`.
#[derive(Clone, Copy)]
pub struct Gate {
    pub gating: Gating,
    pub is_interleaved: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Steps {
    pub norm: Option<Norm>,
    pub gather: Option<Gather>,
    pub gate: Option<Gate>,
    pub next: [Option<(*const u8, *const u8, i64)>; 2],
}

/// Which steps a kernel does itself. The others are passes through the workspace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fused {
    pub norm: bool,
    pub gather: bool,
    pub gate: bool,
}

impl Steps {
    pub fn asked(&self) -> Fused {
        Fused { norm: self.norm.is_some(), gather: self.gather.is_some(), gate: self.gate.is_some() }
    }

    pub fn only(self, fused: Fused) -> Self {
        Self {
            norm: self.norm.filter(|_| fused.norm),
            gather: self.gather.filter(|_| fused.gather),
            gate: self.gate.filter(|_| fused.gate),
            next: self.next,
        }
    }
}
