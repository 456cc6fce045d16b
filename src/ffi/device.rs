//! Devices, streams, memory and threads.
//!
//! A program with the CUDA toolkit passes its own streams and memory. One without it gets them here.

use super::boundary::guard;
use super::marshal::{Growing, answer, required, write};
use super::status::mxp_status;
use crate::base::Result;
use crate::base::text::CText;
use crate::runtime::checking::User;
use crate::runtime::memory::Copy2d;
use crate::runtime::{Backend, Stream, cpu, gpu};
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

/// What CUDA's stream handles point to. It is opaque, and is declared here so that no CUDA header is needed.
pub struct CUstream_st {
    _opaque: (),
}

/// Where a call runs: a `cudaStream_t` or `CUstream`, or `MXP_STREAM_HOST`.
pub type mxp_stream = *mut CUstream_st;

/// Runs a call on the CPU, on host pointers.
pub const MXP_STREAM_HOST: mxp_stream = usize::MAX as mxp_stream;

pub(super) fn parse_stream(stream: mxp_stream) -> Stream {
    if stream == MXP_STREAM_HOST { Stream::Host } else { Stream::Gpu(stream.cast()) }
}

/// Gives the number of GPUs. With none that is usable it gives 0 and returns `MXP_NO_DEVICE`, and the message says why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_device_count(count: *mut i32) -> mxp_status {
    guard("mxp_device_count", || {
        answer("count", count, || Ok(0))?;
        answer("count", count, gpu::device_count)
    })
}

/// A GPU, from `mxp_device_describe`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_device_info {
    pub struct_size: usize,
    pub memory_bytes: u64,
    pub compute_capability_major: i32,
    pub compute_capability_minor: i32,
    pub multiprocessors: i32,
    /// The CUDA version that the driver supports, as in 13000.
    pub driver_version: i32,
    pub name: [c_char; 256],
}
growing!(mxp_device_info, oldest_size = 288);

/// Describes GPU number `device`. `size` is `sizeof *info`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_device_describe(device: i32, info: *mut mxp_device_info, size: usize) -> mxp_status {
    let describe = || {
        let description = gpu::describe(device)?;
        let mut info = mxp_device_info {
            memory_bytes: description.memory_bytes as u64,
            compute_capability_major: description.architecture as i32 / 10,
            compute_capability_minor: description.architecture as i32 % 10,
            multiprocessors: description.multiprocessors,
            driver_version: description.driver_version,
            ..Growing::zeroed()
        };
        CText::new(&mut info.name).append(&description.name);
        Ok(info)
    };
    guard("mxp_device_describe", || write("info", info, size, describe))
}

/// Creates a non-blocking stream in the primary context of GPU number `device`, which the CUDA runtime uses too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_stream_create(device: i32, stream: *mut mxp_stream) -> mxp_status {
    guard("mxp_stream_create", || answer("stream", stream, || Ok(gpu::create_stream(device)?.cast())))
}

/// Runs the export `name`, which does nothing on the CPU.
///
/// # Safety
/// A GPU stream is special or alive.
unsafe fn on_gpu(name: &'static str, stream: mxp_stream, work: impl FnOnce(gpu::Queue) -> Result<()>) -> mxp_status {
    guard(name, || match parse_stream(stream).enter(&[])? {
        Backend::Cpu => Ok(()),
        Backend::Gpu(queue) => work(queue),
    })
}

/// Waits for a stream's work. A fault in a kernel shows up here. Does nothing for `MXP_STREAM_HOST`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_stream_synchronize(stream: mxp_stream) -> mxp_status {
    on_gpu("mxp_stream_synchronize", stream, |queue| queue.synchronize())
}

/// Destroys a stream; work on it still completes. Does nothing for `MXP_STREAM_HOST`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_stream_destroy(stream: mxp_stream) -> mxp_status {
    on_gpu("mxp_stream_destroy", stream, |queue| queue.destroy())
}

/// Loads every kernel into the stream's context now. Optional: otherwise the driver loads each at its first use, which
/// takes a moment and may wait for the GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_preload(stream: mxp_stream) -> mxp_status {
    on_gpu("mxp_preload", stream, |queue| queue.preload())
}

/// Allocates in the stream's memory, aligned to 256 bytes. 0 bytes, and a failure, give NULL. Not for use in a capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_malloc(memory: *mut *mut c_void, bytes: usize, stream: mxp_stream) -> mxp_status {
    guard("mxp_malloc", || {
        answer("memory", memory, || Ok(null_mut()))?;
        if bytes == 0 {
            return Ok(());
        }
        answer("memory", memory, || Ok(parse_stream(stream).enter(&[])?.allocate(bytes)?.cast()))
    })
}

/// Waits for the stream's work, and frees what `mxp_malloc` gave for the same device. NULL does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_free(memory: *mut c_void, stream: mxp_stream) -> mxp_status {
    let memory = memory.cast::<u8>();
    guard("mxp_free", || {
        if memory.is_null() {
            return Ok(());
        }
        let backend = parse_stream(stream).enter(&[memory])?;
        backend.check_span(User::Kernel, "memory", memory, 1)?;
        backend.free(memory)
    })
}

/// Copies in stream order. On a GPU stream each side may be host or device memory; synchronize before reading a host
/// destination, or changing a pinned host source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_memcpy(
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    stream: mxp_stream,
) -> mxp_status {
    guard("mxp_memcpy", || {
        if bytes == 0 {
            return Ok(());
        }
        required("to", to)?;
        required("from", from)?;
        let rows = Copy2d::single(to.cast(), from.cast(), bytes);
        let backend = parse_stream(stream).enter(&[rows.to, rows.from])?;
        backend.check_span(User::Copy, "to", rows.to, bytes)?;
        backend.check_span(User::Copy, "from", rows.from, bytes)?;
        backend.copy(rows)
    })
}

/// Sets how many threads a CPU call uses, the caller's included, from 1 to 1024. 0 restores the default, which is the
/// number of cores that the process may use. Results do not depend on it.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_set_num_threads(count: i32) -> mxp_status {
    guard("mxp_set_num_threads", || {
        let most = cpu::MAX_THREADS;
        ensure!((0..=most as i32).contains(&count), InvalidArgument, "count is {count}; it must be from 0 to {most}");
        cpu::set_threads(count as usize);
        Ok(())
    })
}

/// How many threads a CPU call uses.
#[unsafe(no_mangle)]
pub extern "C" fn mxp_get_num_threads() -> i32 {
    cpu::threads() as i32
}
