//! Rewrites a weight in the layout that a stream multiplies fastest.

use super::copy::copy;
use crate::base::{DType, Result};
use crate::call::{Buffer, check_disjoint};
use crate::format::{Layout, Plane, Weight};
use crate::runtime::checking::User;
use crate::runtime::switches::CHECKING;
use crate::runtime::{Backend, Stream, Target};

/// A repacked weight may take this many hundredths of the stored one's memory.
const MAX_GROWTH_PERCENT: u128 = 115;

/// The repacked layout, if that lets the fused kernels multiply the weight and is not too large.
fn better_layout(stored: &Layout, target: &Target) -> Option<Layout> {
    let has_fused_kernels = matches!(target, Target::Gpu(device) if device.check_tensor_cores().is_ok());
    let repacked = stored.repacked().filter(|layout| has_fused_kernels && layout.fused_decoder().is_ok())?;
    let is_small = 100 * repacked.storage_bytes() as u128 <= MAX_GROWTH_PERCENT * stored.storage_bytes() as u128;
    (is_small && !stored.is_empty()).then_some(repacked)
}

/// # Safety
/// A GPU stream is special or alive.
pub unsafe fn layout(weight: &Weight, stream: Stream) -> Result<Layout> {
    let target = stream.enter(&[weight.pointer(Plane::Data)])?.target();
    Ok(better_layout(&weight.layout, &target).unwrap_or(weight.layout))
}

/// # Safety
/// The weight's planes and `memory` are in the stream's memory and cover their extents.
pub unsafe fn run(weight: &Weight, memory: *mut u8, bytes: usize, stream: Stream) -> Result<Weight> {
    let backend = stream.enter(&[memory, weight.pointer(Plane::Data)])?;
    let better = better_layout(&weight.layout, &backend.target());
    let layout = better.unwrap_or(weight.layout);
    let repacked = Weight::placed(&layout, memory, bytes)?;
    Buffer::of_weight(weight).try_for_each(|plane| plane.check_pointer(stream.is_host()))?;
    CHECKING.run_if_on(|| {
        let output = Buffer::new("memory", memory, DType::U8, layout.storage_bytes() as i64).written();
        let buffers = || Buffer::of_weight(weight).chain([output]);
        buffers().try_for_each(|buffer| buffer.check_memory(&backend, User::Kernel))?;
        check_disjoint(buffers())
    })?;
    if better.is_none() {
        return copy(weight, memory, bytes, stream);
    }
    launch(&backend, weight, &repacked).map(|()| repacked)
}

/// # Safety
/// Both are in the back end's memory, and `to` has the repacked layout of `from`.
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
unsafe fn launch(backend: &Backend, from: &Weight, to: &Weight) -> Result<()> {
    match backend {
        #[cfg(feature = "cuda")]
        Backend::Gpu(queue) => super::gpu::repack(queue, from, to),
        _ => unreachable!("the CPU multiplies stored layouts"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::ALL;
    use crate::runtime::Device;

    #[test]
    fn every_format_that_can_be_repacked_is_at_a_models_size() {
        for format in ALL.iter().filter(|format| format.repacking.is_some()) {
            let plain = Layout::matrix(format, 14336, 4096, 0);
            let stored = plain.checked().or(Layout { bits: 4, blocksize: 128, ..plain }.checked()).unwrap();
            let on = |target| better_layout(&stored, &target).is_some();
            assert!(on(Target::Gpu(Device::H100)) && on(Target::Gpu(Device::RTX_4090)), "{format}");
            assert!(!on(Target::Gpu(Device::T4)) && !on(Target::Cpu), "{format}");
        }
    }
}
