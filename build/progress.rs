//! Says which kernel file is being compiled. Cargo holds back all that a build script prints, so the lines go to the
//! file that `MIXPREC_PROGRESS` names, or else to the terminal.

use std::env;
use std::fs::File;
use std::io::Write;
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
        let path = env::var_os("MIXPREC_PROGRESS").unwrap_or("/dev/tty".into());
        Self { output: File::options().append(true).open(path).ok(), started: AtomicUsize::new(0), total }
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
