//! Compiles every `cuda/<family>/*.cu`, each for the architectures that can run it.

use crate::nvcc::{Job, Nvcc, oldest_architecture};
use crate::progress::Progress;
use crate::{Result, entries, listing, setting};
use std::fmt::Write;
use std::path::Path;
use std::sync::Mutex;
use std::{env, fs, thread};

const DEFAULT_ARCHITECTURES: &str = "75 80 90";

pub fn compile(out: &Path) -> Result<()> {
    println!("cargo:rerun-if-changed=cuda");
    let nvcc = Nvcc::find(out)?;
    let architectures = architectures()?;
    let mut sources = Vec::new();
    for folder in entries("cuda")? {
        sources.extend(entries(folder)?.into_iter().filter(|path| path.extension().is_some_and(|e| e == "cu")));
    }
    let mut toolkit = format!("/// As in 13000.\npub const TOOLKIT: i32 = {};\n", nvcc.release);
    writeln!(toolkit, "pub const ARCHITECTURES: &[u32] = &{architectures:?};")?;
    fs::write(out.join("toolkit.rs"), toolkit)?;
    let jobs =
        sources.iter().map(|source| nvcc.job(source, targets(source, &architectures))).collect::<Result<Vec<_>>>()?;
    compile_in_parallel(&nvcc, jobs.iter().filter(|job| !job.is_cached()).collect())?;
    listing::write(&jobs, out)
}

fn architectures() -> Result<Vec<u32>> {
    let list = setting("MIXPREC_CUDA_ARCHS").unwrap_or(DEFAULT_ARCHITECTURES.into());
    let numbers = list.split([' ', ',', ';']).filter(|word| !word.is_empty()).map(str::parse);
    let mut numbers: Vec<u32> = numbers.collect::<std::result::Result<_, _>>().unwrap_or_default();
    numbers.sort_unstable();
    numbers.dedup();
    if numbers.is_empty() {
        return Err(format!("MIXPREC_CUDA_ARCHS is '{list}'; it takes numbers, as in '{DEFAULT_ARCHITECTURES}'").into());
    }
    Ok(numbers)
}

/// Machine code for each listed architecture that can run the file, and PTX of the newest for later GPUs.
fn targets(source: &Path, architectures: &[u32]) -> Vec<String> {
    let oldest = oldest_architecture(source);
    if oldest == 90 {
        return vec!["-gencode=arch=compute_90a,code=sm_90a".into()];
    }
    let newest = architectures.iter().copied().fold(oldest, u32::max);
    let older = architectures.iter().filter(|&&number| (oldest..newest).contains(&number));
    let mut flags: Vec<String> = older.map(|n| format!("-gencode=arch=compute_{n},code=sm_{n}")).collect();
    flags.push(format!("-gencode=arch=compute_{newest},code=[sm_{newest},compute_{newest}]"));
    flags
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
