//! The buffers that a stored weight can have.

/// One of the buffers that make up a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    Data,
    Scales,
    NestedScales,
    NestedOffset,
    TensorScale,
    Code,
    NestedCode,
    Zeros,
    GroupIndex,
}

/// What messages call each plane.
pub type Names = [&'static str; Plane::ALL.len()];

impl Plane {
    pub const ALL: [Self; 9] = [
        Self::Data,
        Self::Scales,
        Self::NestedScales,
        Self::NestedOffset,
        Self::TensorScale,
        Self::Code,
        Self::NestedCode,
        Self::Zeros,
        Self::GroupIndex,
    ];

    /// `mxp_weight`'s.
    pub const NAMES: Names = [
        "weight.data",
        "weight.scales",
        "weight.nested_scales",
        "weight.nested_offset",
        "weight.tensor_scale",
        "weight.code",
        "weight.nested_code",
        "weight.zeros",
        "weight.group_index",
    ];

    /// Tables are shared by all experts.
    pub fn is_table(self) -> bool {
        matches!(self, Self::Code | Self::NestedCode)
    }

    pub fn stride_name(self) -> &'static str {
        match self {
            Self::Data => "weight.data_expert_stride",
            Self::Scales => "weight.scales_expert_stride",
            Self::NestedScales => "weight.nested_scales_expert_stride",
            Self::NestedOffset => "weight.nested_offset_expert_stride",
            Self::TensorScale => "weight.tensor_scale_expert_stride",
            Self::Zeros => "weight.zeros_expert_stride",
            Self::GroupIndex => "weight.group_index_expert_stride",
            Self::Code | Self::NestedCode => "",
        }
    }
}
