//! Buffers in a back end's memory, between guard bytes.

use super::{Backend, made, ok, under_sanitizer};
use crate::reference::Float;
use mixprec::*;
use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::{LockResult, Mutex, MutexGuard};

const GUARD: usize = 256;
/// NaN in every float type, so that a stray read spoils the result.
pub const POISON: u8 = 0xFF;

/// One case at a time may have GPU buffers of this size, so that the suite needs no more memory with more threads.
const HUGE_BYTES: usize = 1 << 30;

type HugeLock = LockResult<MutexGuard<'static, ()>>;

/// Waits until no other thread has a huge buffer. A thread's own share one guard.
fn lock_huge() -> Rc<HugeLock> {
    static HUGE: Mutex<()> = Mutex::new(());
    thread_local!(static HELD: RefCell<Weak<HugeLock>> = const { RefCell::new(Weak::new()) });
    let lock = HELD.with_borrow(Weak::upgrade).unwrap_or_else(|| Rc::new(HUGE.lock()));
    HELD.set(Rc::downgrade(&lock));
    lock
}

pub struct Buffer {
    stream: mxp_stream,
    base: *mut u8,
    /// The guard before, the contents, and the guard after.
    sizes: [usize; 3],
    _huge: Option<Rc<HugeLock>>,
}

impl Buffer {
    /// Unwritten and unguarded, for sizes that would be slow to fill.
    pub fn raw(backend: &Backend, bytes: usize) -> Self {
        let _huge = (backend.is_gpu() && bytes >= HUGE_BYTES).then(lock_huge);
        let base = made(|memory, _| unsafe { mxp_malloc(memory, bytes, backend.stream) }).cast();
        Self { stream: backend.stream, base, sizes: [0, bytes, 0], _huge }
    }

    /// `contents`, starting `shift` bytes past an aligned address.
    pub fn new(backend: &Backend, contents: &[u8], shift: usize) -> Self {
        let sizes = [GUARD + shift, contents.len(), if under_sanitizer() { 0 } else { GUARD }];
        let mut buffer = Self::raw(backend, sizes.iter().sum());
        buffer.write(0, &[&vec![POISON; sizes[0]], contents, &vec![POISON; sizes[2]]].concat());
        buffer.sizes = sizes;
        buffer
    }

    pub fn poisoned(backend: &Backend, bytes: usize, shift: usize) -> Self {
        Self::new(backend, &vec![POISON; bytes], shift)
    }

    pub fn floats(backend: &Backend, values: &[f32]) -> Self {
        Self::new(backend, &Float::F32.bytes(values), 0)
    }

    /// For numbers and pointers.
    pub fn of<T: Copy>(backend: &Backend, values: &[T]) -> Self {
        Self::new(backend, unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }, 0)
    }

    pub fn ptr<T>(&self) -> *mut T {
        self.base.wrapping_add(self.sizes[0]).cast()
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        ok(unsafe {
            mxp_memcpy(self.ptr::<u8>().wrapping_add(offset).cast(), bytes.as_ptr().cast(), bytes.len(), self.stream)
        });
        ok(unsafe { mxp_stream_synchronize(self.stream) });
    }

    #[track_caller]
    fn fetch(&self, from: *const u8, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        ok(unsafe { mxp_memcpy(bytes.as_mut_ptr().cast(), from.cast(), count, self.stream) });
        ok(unsafe { mxp_stream_synchronize(self.stream) });
        bytes
    }

    #[track_caller]
    pub fn read_part(&self, offset: usize, count: usize) -> Vec<u8> {
        self.fetch(self.ptr::<u8>().wrapping_add(offset), count)
    }

    /// The contents, after checking the guards.
    #[track_caller]
    pub fn read(&self) -> Vec<u8> {
        self.check_guards();
        self.read_part(0, self.sizes[1])
    }

    #[track_caller]
    pub fn check_guards(&self) {
        let guards = [self.fetch(self.base, self.sizes[0]), self.read_part(self.sizes[1], self.sizes[2])];
        assert!(guards.concat().iter().all(|&byte| byte == POISON), "a guard byte was overwritten");
    }

    pub fn is_untouched(&self) -> bool {
        self.read().iter().all(|&byte| byte == POISON)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        unsafe { mxp_free(self.base.cast(), self.stream) };
    }
}

/// Lines of floats, `stride` apart, with NaN between them.
pub struct Grid {
    pub buffer: Buffer,
    pub stride: i64,
    float: Float,
    lines: usize,
    cols: usize,
}

impl Grid {
    /// Without `values` it is all NaN. `padding` and `shift` count elements.
    pub fn new(
        backend: &Backend,
        float: Float,
        [lines, cols]: [usize; 2],
        values: Option<&[f32]>,
        padding: usize,
        shift: usize,
    ) -> Self {
        let (size, stride) = (float.size(), cols + padding);
        let mut bytes = vec![POISON; (lines * stride).saturating_sub(padding) * size];
        for (line, values) in values.unwrap_or_default().chunks(cols.max(1)).enumerate() {
            bytes[line * stride * size..][..cols * size].copy_from_slice(&float.bytes(values));
        }
        Self { buffer: Buffer::new(backend, &bytes, shift * size), stride: stride as i64, float, lines, cols }
    }

    /// The values, after checking that nothing between the lines was written.
    #[track_caller]
    pub fn read(&self) -> Vec<f32> {
        let (bytes, size) = (self.buffer.read(), self.float.size());
        let lines = bytes.chunks((self.stride as usize * size).max(1)).map(|line| line.split_at(self.cols * size));
        assert!(lines.clone().all(|(_, gap)| gap.iter().all(|&byte| byte == POISON)), "a gap between rows was written");
        let values: Vec<f32> = lines.flat_map(|(line, _)| self.float.values(line)).collect();
        assert_eq!(values.len(), self.lines * self.cols);
        values
    }
}
