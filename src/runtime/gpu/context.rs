//! What the planners know of a context. A green context has only some of its GPU's multiprocessors, so this is kept for each
//! context and not for each GPU.

use super::api::{self, SmResource};
use super::device::Gpu;
use super::images::{PROBE_EMPTY, PROBE_SM90_EMPTY};
use super::launch_config::LaunchConfig;
use super::toolkit::ARCHITECTURES;
use crate::base::{Result, Status};
use crate::runtime::target::MAX_CLUSTER;
use crate::runtime::{Block, Device};
use cudarc::driver::sys::CUcontext;
use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION;
use std::ptr;
use std::sync::{PoisonError, RwLock};

/// With more contexts than this in use, the oldest is measured again when it next comes.
const REMEMBERED: usize = 64;

/// A handle may be reused once its context is destroyed, and an ID never is.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    handle: usize,
    id: u64,
}

/// Newest first.
static KNOWN: RwLock<[Option<(Key, Device)>; REMEMBERED]> = RwLock::new([None; REMEMBERED]);

/// # Safety
/// `context` is current, and belongs to `gpu`.
pub unsafe fn describe(gpu: &Gpu, context: CUcontext) -> Result<Device> {
    let mut key = Key { handle: context.addr(), id: 0 };
    if let Some(get_id) = api::cuCtxGetId.get() {
        get_id(context, &mut key.id);
    }
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(_, device)) = known.iter().map_while(Option::as_ref).find(|(other, _)| *other == key) {
        return Ok(device);
    }
    drop(known);
    let device = measure(gpu, context)?;
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    known.rotate_right(1);
    known[0] = Some((key, device));
    Ok(device)
}

/// # Safety
/// As for [`describe`].
#[cold]
unsafe fn measure(gpu: &Gpu, context: CUcontext) -> Result<Device> {
    let mut resource = SmResource::EMPTY;
    let multiprocessors = match cu!(cuCtxGetDevResource(context, &mut resource, SmResource::TYPE)) {
        Ok(()) if resource.sm_count > 0 => resource.sm_count.into(),
        _ => gpu.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.into(),
    };
    let architecture = gpu.architecture()?;
    let device = Device {
        architecture,
        multiprocessors,
        shared_bytes: gpu.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.into(),
        pdl: architecture >= 90 && loaded_architecture().is_ok_and(|loaded| loaded >= 90),
        hopper: false,
        clusters: [0; MAX_CLUSTER],
    };
    if device.architecture != 90 || !ARCHITECTURES.contains(&90) {
        return Ok(device);
    }
    match count_clusters(gpu, &device) {
        Ok(clusters) => Ok(Device { hopper: true, clusters, ..device }),
        // The Hopper images have no PTX, so they do not load under CUDA_FORCE_PTX_JIT.
        Err(error) if error.status == Status::Unsupported => Ok(device),
        Err(error) => Err(error),
    }
}

/// What the code that the driver picks was compiled for, which for PTX is older than the GPU.
fn loaded_architecture() -> Result<i32> {
    let [probe] = &PROBE_EMPTY;
    let mut architecture = 0;
    // SAFETY: the function is loaded in the current context, and the result goes to a local.
    unsafe { cu!(cuFuncGetAttribute(&mut architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, probe.function()?))? };
    Ok(architecture)
}

/// A cluster lies within one GPC, and their sizes differ from card to card, so only the driver knows these.
fn count_clusters(gpu: &Gpu, device: &Device) -> Result<[i64; MAX_CLUSTER]> {
    let [probe] = &PROBE_SM90_EMPTY;
    let function = probe.function()?;
    probe.allow_shared_bytes(gpu.ordinal, gpu.handle, device.shared_bytes)?;
    let mut clusters = [0; MAX_CLUSTER];
    for (cluster, slot) in (1..).zip(&mut clusters) {
        let block = Block { threads: 32, shared_bytes: device.shared_bytes as u32, cluster };
        let mut count = 0;
        let asked = LaunchConfig::new([cluster, 1, 1], block).with_cluster().apply(ptr::null_mut(), |config| {
            // SAFETY: the function is loaded in the current context, and the result goes to a local.
            unsafe { cu!(cuOccupancyMaxActiveClusters(&mut count, function, config)) }
        });
        // A small green context may refuse a size outright, which is to have room for none.
        if cluster == 1 {
            asked?;
        }
        *slot = i64::from(count).min(device.multiprocessors / i64::from(cluster));
    }
    Ok(clusters)
}
