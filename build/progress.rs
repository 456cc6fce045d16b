//! Says which kernel file is being compiled. Cargo holds back all that a build script prints, so the lines go to the
//! inherited file descriptor that `MIXPREC_PROGRESS_FD` names, or else to the terminal.

use std::env;
use std::fs::File;
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

pub struct Progress {
    output: Option<File>,
    started: AtomicUsize,
    total: usize,
}

impl Progress {
    pub fn start(total: usize) -> Self {
        // Not a `setting`: where the lines go is no reason to build again.
        let output = match env::var("MIXPREC_PROGRESS_FD").ok().and_then(|number| number.parse::<u16>().ok()) {
            // SAFETY: whoever set the variable left that descriptor open, and it is only duplicated.
            Some(number) => unsafe { BorrowedFd::borrow_raw(number.into()) }.try_clone_to_owned().map(File::from),
            None => File::options().write(true).open("/dev/tty"),
        };
        Self { output: output.ok(), started: AtomicUsize::new(0), total }
    }

    pub fn report(&self, source: &Path) {
        let number = self.started.fetch_add(1, Ordering::Relaxed) + 1;
        if let Some(mut output) = self.output.as_ref() {
            // It covers Cargo's own progress bar, if there is one.
            let line = format!("\r{:>12} {:<66}\n", "nvcc", format!("[{number}/{}] {}", self.total, source.display()));
            let _ = output.write_all(line.as_bytes());
        }
    }
}
