//! The checking mode on a GPU: what the driver knows of an address, and waits that leave graph captures alone.

use super::device::{self, Gpu};
use super::{Kernel, Queue};
use crate::base::Result;
use crate::runtime::checking::{Span, User, host_can_read};
use crate::runtime::memory::Rows;
use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::CUpointer_attribute::{self, *};
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;

const UNKNOWN: usize = 0;
const PINNED: usize = CU_MEMORYTYPE_HOST as usize;
const DEVICE: usize = CU_MEMORYTYPE_DEVICE as usize;

/// No answer is wider than a word, and narrower ones fill its low bytes. An unknown address has the type [`UNKNOWN`].
fn look_up<const N: usize>(address: usize, mut attributes: [CUpointer_attribute; N]) -> Result<[usize; N]> {
    let mut answers = [0usize; N];
    let mut places = answers.each_mut().map(|answer| std::ptr::from_mut(answer).cast());
    // SAFETY: there is a place for each attribute. The address is looked up, not read.
    unsafe { cu!(cuPointerGetAttributes(N as u32, attributes.as_mut_ptr(), places.as_mut_ptr(), address as u64))? };
    Ok(answers)
}

/// The GPU whose memory `pointer` lies in, if any.
pub(super) fn owner(pointer: *const u8) -> Option<&'static Gpu> {
    let [kind, ordinal] =
        look_up(pointer.addr(), [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]).ok()?;
    (kind == DEVICE).then(|| device::by_ordinal(ordinal as i32).ok())?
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
    pub fn is_capturing(&self) -> Result<bool> {
        let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream was alive on entry, and the result goes to a local.
        unsafe { cu!(cuStreamIsCapturing(self.stream, &mut status))? };
        Ok(status != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// # Safety
    /// Both sides cover the runs, and the stream is not capturing.
    pub unsafe fn copy_and_wait(&self, rows: Rows) -> Result<()> {
        beside_captures(|| self.copy(rows).and(self.synchronize()))
    }

    /// Waits on both sides of a launch, so that a fault is reported by the call that made it.
    #[cold]
    pub(super) fn watch(&self, kernel: &Kernel, launch: &dyn Fn() -> Result<()>) -> Result<()> {
        if self.is_capturing()? {
            return launch();
        }
        let wait = || beside_captures(|| self.synchronize());
        wait().map_err(|error| error.within("work from before this call failed"))?;
        launch()?;
        wait().map_err(|error| error.within(format_args!("its kernel {:?} failed", kernel.name)))
    }

    pub fn check_span(&self, user: User, span: Span) -> Result<()> {
        let Span { name, base, bytes } = span;
        let attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let [kind, managed, ordinal, on_device, start, size] = look_up(base.addr(), attributes)?;
        let gpu = self.gpu.ordinal;
        let refuse = |place: &str| {
            Err(error!(InvalidArgument, "{name} is {base:p}, {place}; it must be memory of the stream's GPU, {gpu}"))
        };
        match (kind, user) {
            (UNKNOWN, User::Copy) if host_can_read(base.addr()) => return span.check_on_host(),
            (UNKNOWN, _) if host_can_read(base.addr()) => return refuse("in pageable host memory"),
            // What a graph allocates has no memory behind it until the graph runs.
            (UNKNOWN, _) if self.is_capturing()? => return Ok(()),
            (UNKNOWN, _) => return refuse("in no allocation"),
            (_, User::Kernel) if managed != 0 => {}
            (DEVICE, User::Kernel) if ordinal != gpu => return refuse(&format!("in the memory of GPU {ordinal}")),
            (PINNED, User::Kernel) if on_device != base.addr() => {
                return refuse("in pinned host memory that the GPU does not have at that address");
            }
            _ => {}
        }
        let room = (start + size).saturating_sub(base.addr());
        ensure!(
            bytes <= room || look_up(span.last(), [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR])? == [start],
            InvalidArgument,
            "{name} is {base:p} and spans {bytes} bytes; its allocation is too short, with {room} from there on"
        );
        Ok(())
    }
}
