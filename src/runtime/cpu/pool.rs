//! The thread pool.
//!
//! A caller posts its job in a slot and works on it. Workers join and leave it between tasks. When no task is left, the
//! caller closes the slot and waits for the workers that are still in it, each of which is running one of its tasks. So
//! a call never waits for another's work, and finishes even if no worker ever comes.
//!
//! All state is static and no thread ever waits for a lock, so nothing here allocates, and a forked child can start
//! afresh from whatever state it inherits.

use super::job::{Job, Stop};
use super::scratch::Mapping;
use super::{cores, futex};
use crate::runtime::current_call;
use std::ffi::c_void;
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{process, ptr};

pub const MAX_THREADS: usize = 1024;
/// Kernels need under 64 KB. glibc takes the program's static TLS out of this too.
const STACK_BYTES: usize = 2 << 20;

/// The caller's included. 0 until the count is set or first needed. Workers beyond it sleep on this word.
static THREADS: AtomicU32 = AtomicU32::new(0);

/// Sets how many threads a call uses, the caller's included. 0 restores the default.
pub fn set_threads(count: usize) {
    if THREADS.swap(count as u32, SeqCst) != count as u32 {
        futex::wake(&THREADS, MAX_THREADS as u32);
        POOL.wake(MAX_THREADS as u32);
    }
}

pub fn threads() -> usize {
    let count = THREADS.load(SeqCst);
    if count != 0 {
        return count as usize;
    }
    let default = cores::available().min(MAX_THREADS) as u32;
    THREADS.compare_exchange(0, default, SeqCst, SeqCst).err().unwrap_or(default) as usize
}

/// Runs every task. `scratch` is as large as the job needs.
pub(super) fn run(job: Job, scratch: &mut Mapping) {
    let workers = if job.count > 1 { threads() as u32 - 1 } else { 0 };
    let slot = if workers > 0 && POOL.enter_process() { POOL.post(&job, workers) } else { None };
    let stop = job.work(scratch, || false);
    if let Some(index) = slot {
        POOL.withdraw(index);
    }
    assert!(stop == Stop::Drained);
    job.finish();
}

/// Keeps a word that threads poll apart from those that they write. Some CPUs fetch cache lines in pairs.
#[repr(align(128))]
struct Padded<T>(T);

struct Slot {
    /// The number of workers in the job, and two flags.
    state: AtomicU32,
    /// Valid while the slot is open or has a worker in it.
    job: AtomicPtr<()>,
}

impl Slot {
    /// Workers may join.
    const OPEN: u32 = 1 << 31;
    /// The caller sleeps until the last one leaves.
    const AWAITED: u32 = 1 << 30;

    fn join(&self) -> bool {
        self.state.fetch_update(SeqCst, SeqCst, |state| (state & Self::OPEN != 0).then(|| state + 1)).is_ok()
    }

    fn leave(&self) {
        if self.state.fetch_sub(1, SeqCst) == Self::AWAITED | 1 {
            futex::wake(&self.state, 1);
        }
    }

    /// Returns once no worker is in the job.
    fn close(&self) {
        self.state.fetch_and(!Self::OPEN, SeqCst);
        if futex::spin_until(|| self.state.load(SeqCst) == 0) {
            return;
        }
        loop {
            let state = self.state.fetch_or(Self::AWAITED, SeqCst) | Self::AWAITED;
            if state == Self::AWAITED {
                return;
            }
            futex::wait(&self.state, state);
        }
    }
}

struct Pool {
    /// The process that the other fields describe, perhaps with [`Self::RESETTING`].
    process: AtomicU32,
    started: AtomicU32,
    /// Whether some caller is starting workers.
    starting: AtomicBool,
    /// The workers that sleep on `wakeups`, or are about to.
    sleepers: AtomicU32,
    wakeups: AtomicU32,
    /// A bit for each slot that a caller holds. A caller that finds none free works alone.
    held: AtomicU64,
    /// A bit for each slot whose job wants workers.
    posted: Padded<AtomicU64>,
    slots: [Padded<Slot>; u64::BITS as usize],
}

static POOL: Pool = Pool {
    process: AtomicU32::new(0),
    started: AtomicU32::new(0),
    starting: AtomicBool::new(false),
    sleepers: AtomicU32::new(0),
    wakeups: AtomicU32::new(0),
    held: AtomicU64::new(0),
    posted: Padded(AtomicU64::new(0)),
    slots: [const { Padded(Slot { state: AtomicU32::new(0), job: AtomicPtr::new(ptr::null_mut()) }) };
        u64::BITS as usize],
};

impl Pool {
    /// Above every process ID.
    const RESETTING: u32 = 1 << 31;

    /// In a forked child, forgets the parent's workers and jobs. Returns false while another thread is doing that.
    fn enter_process(&self) -> bool {
        let process = process::id();
        let seen = self.process.load(SeqCst);
        if seen & !Self::RESETTING == process {
            return seen == process;
        }
        if self.process.compare_exchange(seen, process | Self::RESETTING, SeqCst, SeqCst).is_err() {
            return false;
        }
        self.started.store(0, SeqCst);
        self.starting.store(false, SeqCst);
        self.sleepers.store(0, SeqCst);
        self.held.store(0, SeqCst);
        self.posted.0.store(0, SeqCst);
        self.slots.iter().for_each(|slot| slot.0.state.store(0, SeqCst));
        self.process.store(process, SeqCst);
        true
    }

    /// Offers a job to the workers, and returns its slot. The job must be withdrawn before it moves or ends.
    fn post(&self, job: &Job, workers: u32) -> Option<usize> {
        let with_lowest_free_bit = |held: u64| held.checked_add(1).map(|next| held | next);
        let index = self.held.fetch_update(SeqCst, SeqCst, with_lowest_free_bit).ok()?.trailing_ones() as usize;
        let slot = &self.slots[index].0;
        slot.job.store(ptr::from_ref(job).cast_mut().cast(), SeqCst);
        slot.state.store(Slot::OPEN, SeqCst);
        self.posted.0.fetch_or(1 << index, SeqCst);
        self.wake((job.count - 1).min(workers.into()) as u32);
        if self.started.load(SeqCst) < workers {
            self.start_workers(workers);
        }
        Some(index)
    }

    fn withdraw(&self, index: usize) {
        self.posted.0.fetch_and(!(1 << index), SeqCst);
        self.slots[index].0.close();
        self.held.fetch_and(!(1 << index), SeqCst);
    }

    fn wake(&self, count: u32) {
        if self.sleepers.load(SeqCst) > 0 {
            self.wakeups.fetch_add(1, SeqCst);
            futex::wake(&self.wakeups, count);
        }
    }

    /// Starts as many as the system allows. A later call tries again for the rest.
    #[cold]
    fn start_workers(&self, workers: u32) {
        if self.starting.swap(true, SeqCst) {
            return;
        }
        let mut started = self.started.load(SeqCst);
        while started < workers && start_worker(started) {
            started += 1;
        }
        self.started.store(started, SeqCst);
        self.starting.store(false, SeqCst);
    }

    /// A worker's life.
    fn serve(&self, worker: u32) -> ! {
        let mut scratch = Mapping::default();
        loop {
            let threads = threads() as u32;
            let posted = self.posted.0.load(SeqCst);
            if worker + 1 >= threads {
                scratch = Mapping::default();
                futex::wait(&THREADS, threads);
            } else if posted != 0 {
                self.help(worker, posted, &mut scratch);
            } else if !futex::spin_until(|| self.posted.0.load(SeqCst) != 0) {
                self.sleep(threads);
            }
        }
    }

    /// The workers divide themselves evenly among the posted jobs, and do so again whenever those change.
    fn help(&self, worker: u32, posted: u64, scratch: &mut Mapping) {
        let without_lowest_bit = |bits: u64, _| bits & (bits - 1);
        let index = (0..worker % posted.count_ones()).fold(posted, without_lowest_bit).trailing_zeros() as usize;
        let slot = &self.slots[index].0;
        if !slot.join() {
            return;
        }
        // SAFETY: the caller keeps its job in place until this worker has left the slot.
        let job = unsafe { &*slot.job.load(SeqCst).cast::<Job>() };
        // Where one worker finds no memory, more need not try.
        if job.work(scratch, || self.posted.0.load(SeqCst) != posted) != Stop::Preempted {
            self.posted.0.fetch_and(!(1 << index), SeqCst);
        }
        slot.leave();
    }

    /// Until a job is posted or the thread count changes. Either this sees the change, or its maker sees a sleeper.
    fn sleep(&self, threads: u32) {
        let wakeups = self.wakeups.load(SeqCst);
        self.sleepers.fetch_add(1, SeqCst);
        if self.posted.0.load(SeqCst) == 0 && THREADS.load(SeqCst) == threads {
            futex::wait(&self.wakeups, wakeups);
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }
}

/// Not by `std::thread`, which aborts if it cannot allocate.
fn start_worker(worker: u32) -> bool {
    extern "C" fn main(worker: *mut c_void) -> *mut c_void {
        let mut name = [0u8; 16];
        let _ = write!(&mut name[..15], "mixprec-{}", worker.addr());
        // SAFETY: the name ends in a NUL.
        unsafe { libc::pthread_setname_np(libc::pthread_self(), name.as_ptr().cast()) };
        current_call::run_as("worker", || POOL.serve(worker.addr() as u32))
    }
    let mut thread = MaybeUninit::uninit();
    let mut attributes = MaybeUninit::uninit();
    let attributes = attributes.as_mut_ptr();
    let argument = ptr::without_provenance_mut(worker as usize);
    // SAFETY: the attributes are initialized before they are used, and the argument is only a number.
    unsafe {
        if libc::pthread_attr_init(attributes) != 0 {
            return false;
        }
        libc::pthread_attr_setstacksize(attributes, STACK_BYTES);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        let code = libc::pthread_create(thread.as_mut_ptr(), attributes, main, argument);
        libc::pthread_attr_destroy(attributes);
        code == 0
    }
}
