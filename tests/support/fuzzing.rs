//! What the fuzzers share: their seeds, and a report of the input that killed the process.

use super::Alone;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};
use std::{env, ptr};

/// The number in an environment variable, if it is set.
pub fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is '{text}'; it must be a number")))
}

/// The seeds that the variables ask for. Otherwise `rounds` of them, or as many beyond 100 as ten seconds allow.
pub fn seeds(rounds: u64) -> impl Iterator<Item = u64> {
    let (first, asked) = (setting("MIXPREC_FUZZ_SEED").unwrap_or(0), setting("MIXPREC_FUZZ_ROUNDS"));
    let deadline = Instant::now() + Duration::from_secs(10);
    (first..first + asked.unwrap_or(rounds))
        .take_while(move |seed| asked.is_some() || seed - first < 100 || Instant::now() < deadline)
}

static INPUT: AtomicPtr<String> = AtomicPtr::new(ptr::null_mut());

/// While it lives, a panic, a crash or two minutes without progress prints its text.
pub struct Witness;

extern "C" fn last_words(signal: i32) {
    unsafe {
        if let Some(input) = INPUT.load(Ordering::Acquire).as_ref() {
            libc::write(libc::STDERR_FILENO, input.as_ptr().cast(), input.len());
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn replace_input(new: *mut String) -> Option<String> {
    let old = INPUT.swap(new, Ordering::AcqRel);
    (!old.is_null()).then(|| unsafe { *Box::from_raw(old) })
}

impl Witness {
    pub fn new(_: &Alone, input: &str) -> Self {
        static HANDLERS: std::sync::Once = std::sync::Once::new();
        HANDLERS.call_once(|| {
            for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT, libc::SIGALRM] {
                unsafe { libc::signal(signal, last_words as *const () as usize) };
            }
        });
        unsafe { libc::alarm(120) };
        let mut witness = Self;
        witness.update(input);
        witness
    }

    pub fn update(&mut self, input: &str) {
        replace_input(Box::into_raw(Box::new(input.to_owned())));
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        unsafe { libc::alarm(0) };
        if let Some(input) = replace_input(ptr::null_mut()).filter(|_| std::thread::panicking()) {
            eprintln!("{input}");
        }
    }
}
