//! A stream with its context current: the only way to put work on a GPU.

use super::context;
use super::device::{self, Gpu};
use super::image::EntryPoint;
use super::images::ALL;
use super::kernel::Kernel;
use super::launch_config::LaunchConfig;
use super::pointers::{self, owner};
use crate::base::Result;
use crate::runtime::checking::{Span, User};
use crate::runtime::memory::Copy2d;
use crate::runtime::switches::{CHECKING, PDL, PORTABLE};
use crate::runtime::{Device, Grid};
use cudarc::driver::sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED;
use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUcontext, CUstream};
use std::ffi::c_void;
use std::ptr::{self, null_mut};

/// Handles up to this one are the default, legacy and per-thread streams, which exist in every context.
const LAST_SPECIAL_STREAM: usize = 2;
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
/// `cuMemcpy2DAsync` refuses longer pitches.
const MAX_PITCH: usize = i32::MAX as usize;

/// `mxp::Tile`, every kernel's second argument.
#[repr(C)]
struct FirstTile {
    index: [i64; 3],
    pdl: bool,
}

/// Makes a context current, and puts the caller's back when dropped.
struct Current {
    pushed: bool,
}

impl Current {
    /// # Safety
    /// `context` is live.
    unsafe fn switch(from: CUcontext, context: CUcontext) -> Result<Self> {
        if from != context {
            cu!(cuCtxPushCurrent_v2(context))?;
        }
        Ok(Self { pushed: from != context })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this undoes the push in `switch`. It fails only once the driver is shutting down.
            let _ = unsafe { cu!(cuCtxPopCurrent_v2(&mut null_mut())) };
        }
    }
}

pub struct Queue {
    stream: CUstream,
    gpu: &'static Gpu,
    device: Device,
    /// The GPU's own, which may be more than `device` plans for.
    shared_bytes: i64,
    _current: Current,
}

/// A non-blocking stream in the GPU's primary context.
pub fn create_stream(ordinal: i32) -> Result<*mut c_void> {
    let context = device::by_ordinal(ordinal)?.primary_context()?;
    let mut stream = null_mut();
    // SAFETY: the primary context is retained, and the result goes to a local.
    unsafe {
        let _current = Current::switch(null_mut(), context)?;
        cu!(cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING as u32))?;
    }
    Ok(stream.cast())
}

/// The context for a special stream: the current one if its GPU owns the data, otherwise the owner's primary one.
fn implied_context(gpus: &'static [Gpu], current: CUcontext, buffers: &[*const u8]) -> Result<CUcontext> {
    let owner = if gpus.len() > 1 { buffers.iter().find_map(|&pointer| owner(pointer)) } else { None };
    match owner {
        None if !current.is_null() => Ok(current),
        Some(owner) if !current.is_null() && ptr::eq(owner, device::current()?) => Ok(current),
        _ => owner.unwrap_or(&gpus[0]).primary_context(),
    }
}

/// By default a thread that waits for any stream breaks the captures that are under way on others.
fn beside_captures(wait: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the mode is a local, and the second exchange restores the thread's own.
    let mut exchange = || unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
    exchange()?;
    wait().and(exchange())
}

impl Queue {
    /// # Safety
    /// `stream` is special or alive.
    pub unsafe fn enter(stream: *mut c_void, buffers: &[*const u8]) -> Result<Self> {
        let gpus = device::all()?;
        let stream: CUstream = stream.cast();
        let (mut current, mut context) = (null_mut(), null_mut());
        cu!(cuCtxGetCurrent(&mut current))?;
        if stream.addr() <= LAST_SPECIAL_STREAM {
            context = implied_context(gpus, current, buffers)?;
        } else {
            cu!(cuStreamGetCtx(stream, &mut context))?;
        }
        let _current = Current::switch(current, context)?;
        // Not `cuStreamGetDevice`, which fails during graph capture.
        let gpu = device::current()?;
        let whole = context::describe(gpu, context)?;
        let device = if PORTABLE.is_on() { whole.as_portable() } else { whole };
        Ok(Self { stream, gpu, device, shared_bytes: whole.shared_bytes, _current })
    }

    pub fn ordinal(&self) -> i32 {
        self.gpu.ordinal as i32
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Enqueues a kernel that takes `params` and its grid's first tile, as `MXP_KERNEL` declares it.
    ///
    /// # Safety
    /// The pointers in `params` cover what the kernel touches in these tiles.
    pub unsafe fn launch<Params>(&self, kernel: &Kernel<Params>, grid: Grid, params: &Params) -> Result<()> {
        let enqueue = || self.enqueue(kernel.entry, grid, ptr::from_ref(params).cast());
        if CHECKING.is_on() { self.watch(kernel.entry, &enqueue) } else { enqueue() }
    }

    /// # Safety
    /// As for [`Self::launch`], and `params` points to the kernel's own type.
    unsafe fn enqueue(&self, kernel: &EntryPoint, grid: Grid, params: *const c_void) -> Result<()> {
        if grid.block.shared_bytes > DEFAULT_SHARED_BYTES {
            let bytes = i64::from(grid.block.shared_bytes);
            ensure!(
                bytes <= self.device.shared_bytes,
                Internal,
                "{} was planned {bytes} bytes of shared memory",
                kernel.name
            );
            kernel.allow_shared_bytes(self.gpu.ordinal, self.gpu.handle, self.shared_bytes)?;
        }
        let function = kernel.handle()?.cast();
        let pdl = PDL.is_on() && self.device.pdl;
        grid.launches().try_for_each(|(index, blocks)| {
            let mut first = FirstTile { index, pdl };
            let mut config = LaunchConfig::new(blocks, grid.block);
            if grid.block.cluster > 1 {
                config = config.with_cluster();
            }
            if pdl {
                config = config.with_pdl();
            }
            let mut arguments = [params.cast_mut(), (&raw mut first).cast()];
            config.apply(self.stream, |config| {
                cu!(cuLaunchKernelEx(config, function, arguments.as_mut_ptr(), null_mut()))
            })
        })
    }

    pub fn is_capturing(&self) -> Result<bool> {
        let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream was alive on entry, and the result goes to a local.
        unsafe { cu!(cuStreamIsCapturing(self.stream, &mut status))? };
        Ok(status != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// # Safety
    /// Both sides cover the runs, and the stream is not capturing.
    pub unsafe fn copy_and_wait(&self, rows: Copy2d) -> Result<()> {
        beside_captures(|| self.copy(rows).and(self.synchronize()))
    }

    /// Waits on both sides of a launch, so that a fault is reported by the call that made it.
    #[cold]
    fn watch(&self, kernel: &EntryPoint, launch: &dyn Fn() -> Result<()>) -> Result<()> {
        if self.is_capturing()? {
            return launch();
        }
        let wait = || beside_captures(|| self.synchronize());
        wait().map_err(|error| error.within("work from before this call failed"))?;
        launch()?;
        wait().map_err(|error| error.within(format_args!("its kernel {:?} failed", kernel.name)))
    }

    pub fn check_span(&self, user: User, span: Span) -> Result<()> {
        pointers::check_span(self.gpu.ordinal, user, span, || self.is_capturing())
    }

    /// Loads every kernel that this GPU can run.
    pub fn preload(&self) -> Result<()> {
        let mut usable = ALL.iter().copied().flatten().filter(|kernel| kernel.runs_on(&self.device));
        usable.try_for_each(|kernel| kernel.function().map(drop))
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream was alive on entry.
        unsafe { cu!(cuStreamSynchronize(self.stream)) }
    }

    /// # Safety
    /// The stream is not used again.
    pub unsafe fn destroy(self) -> Result<()> {
        let handle = self.stream.addr();
        ensure!(
            handle > LAST_SPECIAL_STREAM,
            InvalidArgument,
            "stream is {handle}; a default stream cannot be destroyed"
        );
        cu!(cuStreamDestroy_v2(self.stream))
    }

    pub fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        let mut address = 0;
        // SAFETY: the result goes to a local.
        unsafe {
            cu!(cuMemAlloc_v2(&mut address, bytes)).map_err(|error| error.within(format_args!("{bytes} bytes")))?
        };
        Ok(address as *mut u8)
    }

    /// # Safety
    /// `memory` came from [`Self::allocate`], and no other stream still uses it.
    pub unsafe fn free(&self, memory: *mut u8) -> Result<()> {
        let drained = self.synchronize();
        cu!(cuMemFree_v2(memory as u64)).and(drained)
    }

    /// # Safety
    /// Both sides cover the runs.
    pub unsafe fn copy(&self, rows: Copy2d) -> Result<()> {
        let pitches_fit = [rows.to_pitch, rows.from_pitch].iter().all(|pitch| (rows.bytes..=MAX_PITCH).contains(pitch));
        if rows.count <= 1 || !pitches_fit {
            let mut runs = rows.runs();
            return runs.try_for_each(|(to, from)| cu!(cuMemcpyAsync(to as u64, from as u64, rows.bytes, self.stream)));
        }
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CU_MEMORYTYPE_UNIFIED,
            srcHost: ptr::null(),
            srcDevice: rows.from as u64,
            srcArray: null_mut(),
            srcPitch: rows.from_pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CU_MEMORYTYPE_UNIFIED,
            dstHost: null_mut(),
            dstDevice: rows.to as u64,
            dstArray: null_mut(),
            dstPitch: rows.to_pitch,
            WidthInBytes: rows.bytes,
            Height: rows.count,
        };
        cu!(cuMemcpy2DAsync_v2(&copy, self.stream))
    }
}
