//! Many threads, each with its own stream, for as long as `MIXPREC_STRESS_SECONDS` says.

use crate::random::{Call, ENTRIES, Entry, Manner, Slots};
use crate::support::fuzzing::setting;
use crate::support::{Backend, WholeGpu, ok};
use mixprec::*;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

cases! {
    eight_streams_give_one_threads_bits_in_flat_memory: heavy,
}

const THREADS: u64 = 8;

type Results = Vec<(&'static str, Vec<u8>)>;

/// The call runs several times in a row, so that the streams' kernels overlap. Returns its arguments too.
fn play(entry: &'static Entry, seed: u64, slots: &mut Slots) -> (Results, String) {
    let repeats = if slots.backend.is_gpu() { 8 } else { 1 };
    let mut call = entry.call(slots, seed, Manner::default());
    ok(call.add_workspace());
    (0..repeats).for_each(|_| ok(call.run()));
    (call.draw.results(), call.draw.notes)
}

fn check((entry, seed, expected): &(&'static Entry, u64, Results), slots: &mut Slots) {
    let (results, notes) = play(entry, *seed, slots);
    assert_eq!(results.len(), expected.len(), "{notes}");
    for ((name, actual), (_, expected)) in results.iter().zip(expected).filter(|(a, b)| a != b) {
        let wrong: Vec<_> = actual.iter().zip(expected).enumerate().filter(|(_, (a, b))| a != b).collect();
        assert!(
            wrong.is_empty(),
            "{} of {name}'s {} bytes differ; (index, (actual, expected)): {:x?}\n{notes}",
            wrong.len(),
            actual.len(),
            &wrong[..wrong.len().min(6)]
        );
    }
}

/// The bytes in use on the heap, in resident pages, and on the whole GPU.
fn memory_in_use(backend: &WholeGpu) -> [i64; 3] {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse::<i64>().unwrap();
    let heap = unsafe { libc::mallinfo() };
    let device = if backend.is_gpu() { backend.device_bytes_in_use() } else { 0 };
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    [i64::from(heap.uordblks) + i64::from(heap.hblkhd), pages * page_bytes, device as i64]
}

fn eight_streams_give_one_threads_bits_in_flat_memory(backend: &WholeGpu) {
    let gpu = backend.is_gpu();
    let seconds = setting("MIXPREC_STRESS_SECONDS").unwrap_or(if gpu { 60 } else { 3 });
    ok(mxp_set_num_threads(2));
    let (mut slots, mut cases) = (Slots::new(backend), Vec::new());
    for entry in ENTRIES {
        for seed in Call::valid_seeds(entry, &mut slots, if gpu { 12 } else { 3 }) {
            cases.push((entry, seed, play(entry, seed, &mut slots).0));
        }
    }
    // At each order a thread plays every case, and goes on until the time given. It answers with its count.
    let work = |index, orders: mpsc::Receiver<Instant>, answers: mpsc::Sender<usize>| {
        let backend = if gpu { Backend::gpu() } else { Backend::CPU };
        let (mut slots, mut rng) = (Slots::new(&backend), SmallRng::seed_from_u64(index));
        let mut order: Vec<_> = cases.iter().collect();
        for deadline in orders {
            let mut played = 0;
            while played < order.len() || Instant::now() < deadline {
                if played % order.len() == 0 {
                    order.shuffle(&mut rng);
                }
                check(order[played % order.len()], &mut slots);
                played += 1;
            }
            answers.send(played).unwrap();
        }
    };
    thread::scope(|scope| {
        let start = |index| {
            let ((order, orders), (answers, answer)) = (mpsc::channel(), mpsc::channel());
            scope.spawn(move || work(index, orders, answers));
            (order, answer)
        };
        let threads: Vec<_> = (0..THREADS).map(start).collect();
        let phase = |length| {
            let deadline = Instant::now() + length;
            threads.iter().for_each(|(order, _)| order.send(deadline).unwrap());
            let played: usize = threads.iter().map(|(_, answer)| answer.recv().expect("a thread failed")).sum();
            (played, memory_in_use(backend))
        };
        // A tenth of the time fills what is kept: each thread's scratch memory, and the driver's kernels and queues.
        let phases = [10, 4, 4, 4, 4].map(|part| phase(Duration::from_secs(seconds) / part));
        let (played, used) = (phases[1..].iter().map(|phase| phase.0).sum::<usize>(), phases.map(|phase| phase.1));
        let report = format!("{played} cases; heap, resident and device bytes at the start and each quarter: {used:?}");
        println!("\nmeasured: {report}");
        // A leak shows in every quarter. The pool's thread may meet its largest task, and grow once, in any.
        let steady_leak = used.windows(2).all(|pair| pair[1][0] - pair[0][0] > 32 << 10);
        let [heap, resident, device] = [0, 1, 2].map(|i| used[4][i] - used[0][i]);
        assert!(!steady_leak && heap < 10 << 20 && resident < 32 << 20 && device <= 0, "{report}");
    });
}
