//! The element types, which kernels share. The build script writes the C++ copy.

#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    F64,
    F32,
    F16,
    BF16,
    E4M3,
    E5M2,
    E4M3Fnuz,
    U8,
    E8M0,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    Bool,
}
