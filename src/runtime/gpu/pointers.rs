//! What the driver knows of an address.

use super::device::{self, Gpu};
use crate::base::Result;
use crate::runtime::checking::{Span, User, host_can_read};
use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::CUpointer_attribute::{self, *};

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

/// Refuses memory that `user` cannot reach on GPU number `gpu`.
pub(super) fn check_span(gpu: usize, user: User, span: Span, is_capturing: impl Fn() -> Result<bool>) -> Result<()> {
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
    let refuse = |place: &str| {
        Err(error!(InvalidArgument, "{name} is {base:p}, {place}; it must be memory of the stream's GPU, {gpu}"))
    };
    match (kind, user) {
        (UNKNOWN, User::Copy) if host_can_read(base.addr()) => return span.check_on_host(),
        (UNKNOWN, _) if host_can_read(base.addr()) => return refuse("in pageable host memory"),
        // What a graph allocates has no memory behind it until the graph runs.
        (UNKNOWN, _) if is_capturing()? => return Ok(()),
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
