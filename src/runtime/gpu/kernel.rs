//! Kernels with the type of their parameters, which the build script reads from the compiled code.

use super::image::EntryPoint;
use crate::base::Result;
use std::fmt::Debug;
use std::marker::PhantomData;

/// A kernel that takes a `Params`.
pub struct Kernel<Params> {
    pub(super) entry: &'static EntryPoint,
    params: PhantomData<fn(&Params)>,
}

impl<Params> Kernel<Params> {
    pub const fn new(entry: &'static EntryPoint) -> Self {
        Self { entry, params: PhantomData }
    }
}

/// The instances of one kernel, by the suffixes of their names: `cast_8_16` is `CAST.of((8, 16))`.
pub struct Variants<Key: 'static, Params: 'static>(pub &'static [(Key, Kernel<Params>)]);

impl<Key: PartialEq + Debug, Params> Variants<Key, Params> {
    pub fn of(&self, key: Key) -> Result<&'static Kernel<Params>> {
        let variant = self.0.iter().find(|(candidate, _)| *candidate == key);
        variant.map(|(_, kernel)| kernel).ok_or_else(|| error!(Internal, "the planned kernel has no variant {key:?}"))
    }
}

/// Declares `mod kernels`, with a module for each file in `cuda/<family>/`.
macro_rules! include_kernels {
    ($family:literal) => {
        mod kernels {
            include!(concat!(env!("OUT_DIR"), "/kernels_", $family, ".rs"));
        }
    };
}
