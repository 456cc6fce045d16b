//! Compiles every `cuda/<family>/*.cu`, each for the architectures that can run it.

use crate::architectures::Architectures;
use crate::nvcc::{Job, Nvcc};
use crate::progress::Progress;
use crate::{Result, entries, listing};
use std::fmt::Write;
use std::path::Path;
use std::sync::Mutex;
use std::{env, fs, thread};

pub fn compile(out: &Path) -> Result<()> {
    println!("cargo:rerun-if-changed=cuda");
    let nvcc = Nvcc::find(out)?;
    let architectures = Architectures::chosen(&nvcc)?;
    let mut sources = Vec::new();
    for folder in entries("cuda")? {
        sources.extend(entries(folder)?.into_iter().filter(|path| path.extension().is_some_and(|e| e == "cu")));
    }
    let mut toolkit = format!("/// As in 13000.\npub const TOOLKIT: i32 = {};\n", nvcc.release);
    writeln!(toolkit, "pub const ARCHITECTURES: &[u32] = &{:?};", architectures.0)?;
    writeln!(toolkit, "pub const PTX_ARCHITECTURE: u32 = {};", architectures.as_ptx())?;
    fs::write(out.join("toolkit.rs"), toolkit)?;
    let jobs =
        sources.iter().map(|source| nvcc.job(source, architectures.flags(source))).collect::<Result<Vec<_>>>()?;
    let _lock = nvcc.lock_cache()?;
    compile_in_parallel(&nvcc, jobs.iter().filter(|job| !job.is_cached()).collect())?;
    listing::write(&jobs, out)
}

fn compile_in_parallel(nvcc: &Nvcc, jobs: Vec<&Job>) -> Result<()> {
    let workers: usize = env::var("NUM_JOBS")?.parse()?;
    let progress = Progress::start(jobs.len());
    let queue = Mutex::new(jobs);
    let next = || queue.lock().ok()?.pop();
    let compile = |job: &Job| {
        progress.report(&job.source);
        nvcc.compile(job)
    };
    thread::scope(|scope| {
        let workers: Vec<_> =
            (0..workers).map(|_| scope.spawn(|| std::iter::from_fn(next).try_for_each(compile))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| "a compile job panicked")?)
    })
}
