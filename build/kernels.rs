//! Compiles every `cuda/<family>/*.cu` and lists its kernels in Rust, so that naming a missing one does not compile.
//!
//! `cuda/a/b.cu` becomes the module `a_b`. Its kernels `c_f16` and `c_bf16` become one static, `C`, indexed by dtype.

use crate::nvcc::{Image, Nvcc};
use crate::{Result, entries, setting, stem};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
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
    let mut code = format!("pub const TOOLKIT_MAJOR: i32 = {};\n", nvcc.major_version()?);
    writeln!(code, "pub const ARCHITECTURES: &[u32] = &{architectures:?};")?;
    let mut all = String::new();
    for (source, image) in compile_in_parallel(&nvcc, sources, &architectures)? {
        let module = format!("{}_{}", stem(source.parent().ok_or("a kernel file lies in no folder")?), stem(&source));
        code += &describe(&module, &image, oldest_architecture(&source))?;
        write!(all, "&{module}::KERNELS, ")?;
    }
    writeln!(code, "pub static ALL: &[&[Kernel]] = &[{all}];")?;
    Ok(fs::write(out.join("kernels.rs"), code)?)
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

/// A file's name says what it needs: `sm90_` Hopper's own instructions, `sm80_` tensor cores with bf16.
fn oldest_architecture(source: &Path) -> u32 {
    stem(source).strip_prefix("sm").and_then(|rest| rest.split('_').next()?.parse().ok()).unwrap_or(0)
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

fn compile_in_parallel(nvcc: &Nvcc, sources: Vec<PathBuf>, architectures: &[u32]) -> Result<BTreeMap<PathBuf, Image>> {
    let jobs: usize = env::var("NUM_JOBS")?.parse()?;
    let queue = Mutex::new(sources);
    let next = || queue.lock().ok()?.pop();
    let work = || -> Result<Vec<_>> {
        let compile = |source: PathBuf| Ok((source.clone(), nvcc.compile(&source, &targets(&source, architectures))?));
        std::iter::from_fn(next).map(compile).collect()
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        let mut images = BTreeMap::new();
        for worker in workers {
            images.extend(worker.join().map_err(|_| "a compile job panicked")??);
        }
        Ok(images)
    })
}

/// Each kernel's name and the most bytes of local memory (stack and spills) that it uses on any target.
fn local_bytes(report: &str) -> Result<BTreeMap<&str, u32>> {
    let mut kernels = BTreeMap::new();
    for entry in report.split("Compiling entry function '").skip(1) {
        let name = entry.split('\'').next().unwrap_or_default();
        let frame = entry.split(" bytes stack frame").next().and_then(|text| text.split_whitespace().last());
        let bytes: u32 = frame.ok_or("ptxas reported no stack frame")?.parse()?;
        kernels.entry(name).and_modify(|most: &mut u32| *most = bytes.max(*most)).or_insert(bytes);
    }
    Ok(kernels)
}

fn describe(module: &str, image: &Image, oldest: u32) -> Result<String> {
    for line in image.report.lines().filter(|line| line.contains("Performance Loss")) {
        println!("cargo:warning={module}: {line}");
    }
    let kernels = local_bytes(&image.report)?;
    let mut code = format!("pub mod {module} {{\nuse super::*;\n");
    writeln!(code, "static BYTES: &Aligned<[u8]> = &Aligned(*include_bytes!({:?}));", image.path)?;
    writeln!(code, "static IMAGE: Image = Image::new(&BYTES.0, {oldest});")?;
    writeln!(code, "pub static KERNELS: [Kernel; {}] = [", kernels.len())?;
    let mut families: BTreeMap<String, String> = BTreeMap::new();
    let mut singles = String::new();
    for (index, (name, bytes)) in kernels.iter().enumerate() {
        writeln!(code, "Kernel::new(&IMAGE, c\"{name}\", {bytes}),")?;
        match name.rsplit_once('_') {
            Some((family, dtype @ ("f32" | "f16" | "bf16" | "f64" | "e4m3"))) => {
                let variants = families.entry(family.to_uppercase()).or_default();
                write!(variants, "(DType::{}, &KERNELS[{index}]), ", dtype.to_uppercase())?;
            }
            _ => writeln!(singles, "pub static {}: &Kernel = &KERNELS[{index}];", name.to_uppercase())?,
        }
    }
    writeln!(code, "];\n{singles}")?;
    for (family, variants) in families {
        writeln!(code, "pub static {family}: ByDType = ByDType(&[{variants}]);")?;
    }
    Ok(code + "}\n")
}
