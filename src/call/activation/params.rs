//! Activations and gates, as kernels see them. The build script writes the C++ copy.

#[repr(i32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    Identity,
    Relu,
    Gelu,
    GeluTanh,
    Silu,
    Sigmoid,
    ReluSquared,
}

/// `activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`, where SiLU is `x * sigmoid(alpha * x)`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Gating {
    pub alpha: f64,
    /// Infinite if there is none.
    pub limit: f32,
    /// -0 if there is none, which keeps a zero's sign.
    pub offset: f32,
    pub activation: Activation,
}
