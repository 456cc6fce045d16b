//! Every operation on the CPU, with a full heap and little or no address space left.

use crate::random::{Call, ENTRIES, Entry, Manner, Slots};
use crate::support::{Alone, Backend, ok};
use mixprec::*;
use std::hint::black_box;
use std::panic::{self, AssertUnwindSafe};
use std::{fs, thread};

cases! {
    a_call_is_right_or_out_of_memory_and_unwritten: cpu heavy,
    a_refusal_needs_no_memory: cpu heavy,
    a_small_stack_is_enough: cpu heavy,
}

/// From nothing, through the sizes of scratch memory, to the stacks of some workers but not all.
const SPARE_KILOBYTES: [u64; 8] = [0, 68, 160, 320, 640, 1024, 2500, 5000];

fn set_cap(bytes: u64) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) }, 0);
    limit.rlim_cur = bytes.min(limit.rlim_max);
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

/// Uses up this thread's heap for good, and runs `work` with `spare` bytes of address space.
fn under_cap<T>(spare: u64, work: impl FnOnce() -> T) -> T {
    let pages: u64 = fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
    set_cap(0);
    // glibc keeps a list of free blocks for each small size.
    for bytes in (11..=22).rev().map(|power| 1 << power).chain((1..=128).rev().map(|words| 8 * words)) {
        while !black_box(unsafe { libc::malloc(bytes) }).is_null() {}
    }
    set_cap(pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64 + spare);
    let outcome = work();
    set_cap(u64::MAX);
    outcome
}

/// The status that `work` gives in a forked child, which must not panic or die.
fn in_child(_: &Alone, what: &str, work: impl FnOnce() -> mxp_status) -> mxp_status {
    const PANICKED: i32 = 101;
    let child = unsafe { libc::fork() };
    if child == 0 {
        unsafe { libc::_exit(panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(PANICKED)) };
    }
    let mut end = 0;
    assert_eq!(unsafe { libc::waitpid(child, &mut end, 0) }, child);
    assert!(libc::WIFEXITED(end) && libc::WEXITSTATUS(end) != PANICKED, "the child ended with {end:#x}: {what}");
    libc::WEXITSTATUS(end)
}

/// So that this thread gains no scratch memory for its children to inherit.
fn on_another_thread<T: Send>(work: impl FnOnce(&mut Slots) -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(|| work(&mut Slots::new(&Backend::CPU))).join().unwrap())
}

fn valid_call<'a, 'b>(entry: &'static Entry, slots: &'a mut Slots<'b>, seed: u64) -> Call<'a, 'b> {
    let mut call = entry.call(slots, seed, Manner::default());
    ok(call.add_workspace());
    call
}

fn a_call_is_right_or_out_of_memory_and_unwritten(backend: &Alone) {
    ok(mxp_set_num_threads(4));
    let (mut slots, mut failures) = (Slots::new(backend), 0);
    for entry in ENTRIES {
        for seed in on_another_thread(|slots| Call::valid_seeds(entry, slots, 8)) {
            let after = on_another_thread(|slots| {
                let call = valid_call(entry, slots, seed);
                ok(call.run());
                call.draw.results()
            });
            let call = valid_call(entry, &mut slots, seed);
            let before = call.draw.results();
            ok(mxp_set_checking(seed as i32 % 2));
            let statuses = SPARE_KILOBYTES.map(|spare| {
                in_child(backend, &format!("{spare} KB for {}", call.draw.notes), || {
                    let status = under_cap(spare << 10, || call.run());
                    assert!(status == MXP_OK || status == MXP_OUT_OF_MEMORY, "the status is {status}");
                    assert!(&call.draw.results() == if status == MXP_OK { &after } else { &before });
                    status
                })
            });
            assert_eq!(statuses.last(), Some(&MXP_OK), "{}", call.draw.notes);
            failures += statuses.iter().filter(|&&status| status != MXP_OK).count();
        }
    }
    println!("\nmeasured: {failures} calls were out of memory");
    assert!(failures > 50);
}

fn a_refusal_needs_no_memory(backend: &Alone) {
    let mut slots = Slots::new(backend);
    for entry in ENTRIES {
        for seed in 0..60 {
            let mut call = entry.call(&mut slots, seed, Manner { wildness: 0.05, ..Manner::default() });
            call.add_workspace();
            let expected = call.run();
            if expected != MXP_OK {
                let status =
                    in_child(backend, &call.draw.notes, || under_cap(0, || [call.ask_solver(), call.run()][1]));
                assert!(status == expected || status == MXP_OUT_OF_MEMORY, "{status}: {}", call.draw.notes);
            }
        }
    }
}

/// A main thread's stack cannot grow under a cap, and starts with twice this much.
fn a_small_stack_is_enough(backend: &Alone) {
    struct Lent<'a, 'b, 'c>(&'a Call<'b, 'c>);
    unsafe impl Send for Lent<'_, '_, '_> {}

    ok(mxp_set_num_threads(1));
    let mut slots = Slots::new(backend);
    for entry in ENTRIES {
        for seed in Call::valid_seeds(entry, &mut slots, 20) {
            let call = valid_call(entry, &mut slots, seed);
            let (lent, builder) = (Lent(&call), thread::Builder::new().stack_size(64 << 10));
            thread::scope(|scope| drop(builder.spawn_scoped(scope, move || ok({ lent }.0.run())).unwrap()));
        }
    }
}
