//! A pointer for each thread, in place of `thread_local!`.
//!
//! In a library loaded by `dlopen`, glibc allocates a thread's TLS at its first use, and ends the process if it cannot.
//! A pthread key reports that failure, and also works while the thread or the process is exiting.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

const NO_KEY: u32 = u32::MAX;

pub struct PerThread {
    key: AtomicU32,
    destructor: Option<unsafe extern "C" fn(*mut c_void)>,
}

impl PerThread {
    /// A thread that exits with a pointer other than NULL gives it to `destructor`.
    pub const fn new(destructor: Option<unsafe extern "C" fn(*mut c_void)>) -> Self {
        Self { key: AtomicU32::new(NO_KEY), destructor }
    }

    /// NULL until this thread sets it.
    #[inline]
    pub fn get(&self) -> *mut c_void {
        match self.key.load(Ordering::Acquire) {
            NO_KEY => ptr::null_mut(),
            // SAFETY: a published key is never deleted.
            key => unsafe { libc::pthread_getspecific(key) },
        }
    }

    /// Returns false if the process has no key or no memory left. Once it has succeeded on a thread, it always does.
    ///
    /// # Safety
    /// The destructor, if there is one, can take `value`.
    #[inline]
    pub unsafe fn set(&self, value: *mut c_void) -> bool {
        let key = match self.key.load(Ordering::Acquire) {
            NO_KEY => self.create_key(),
            key => key,
        };
        key != NO_KEY && libc::pthread_setspecific(key, value) == 0
    }

    /// Takes no lock, which a forked child might find held.
    #[cold]
    fn create_key(&self) -> u32 {
        let mut key = NO_KEY;
        // SAFETY: the key goes to a local.
        if unsafe { libc::pthread_key_create(&mut key, self.destructor) } != 0 {
            return NO_KEY;
        }
        let Err(earlier) = self.key.compare_exchange(NO_KEY, key, Ordering::AcqRel, Ordering::Acquire) else {
            return key;
        };
        // SAFETY: no other thread has seen this key.
        unsafe { libc::pthread_key_delete(key) };
        earlier
    }
}
