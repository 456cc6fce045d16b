//! Finds nvcc and runs it, once per distinct input.

use crate::{Result, setting, stem};
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const NO_NVCC: &str = "the `cuda` feature needs nvcc, and none was found. Either get one (`make` fetches it; or \
    install the CUDA toolkit, or set NVCC), or build for the CPU alone with `--no-default-features`.";

/// The oldest that the kernels are known to compile with. The Makefile has it too.
const MINIMUM: (u32, u32) = (12, 6);

/// Not `-Xptxas=-v`: that is stored with the PTX, and the driver then prints when it compiles it.
const FLAGS: [&str; 6] =
    ["-fatbin", "-std=c++17", "-O3", "--resource-usage", "-Xfatbin=-compress-all", "-Werror=all-warnings"];

pub struct Nvcc {
    program: PathBuf,
    version: String,
    /// As in 13000.
    pub release: u32,
    host_compiler: PathBuf,
    include_folders: [PathBuf; 2],
    cache: PathBuf,
}

/// A kernel file, and where its compressed fatbin is kept. That path follows from the text and the flags.
pub struct Job {
    pub source: PathBuf,
    targets: Vec<String>,
    pub family: String,
    pub fatbin: PathBuf,
}

impl Job {
    /// Holds what ptxas reported of each kernel.
    pub fn report(&self) -> PathBuf {
        self.fatbin.with_extension("log")
    }

    pub fn is_cached(&self) -> bool {
        self.report().exists() && self.fatbin.exists()
    }
}

/// A file's name says what it needs: `sm90_` Hopper's own instructions, `sm80_` tensor cores with bf16.
pub fn oldest_architecture(source: &Path) -> u32 {
    stem(source).strip_prefix("sm").and_then(|rest| rest.split('_').next()?.parse().ok()).unwrap_or(0)
}

impl Nvcc {
    pub fn find(out: &Path) -> Result<Self> {
        let toolkits = [setting("CUDA_HOME"), setting("CUDA_PATH"), Some("/usr/local/cuda".into())];
        let path = env::var_os("PATH").unwrap_or_default();
        let candidates = env::split_paths(&path)
            .map(|folder| folder.join("nvcc"))
            .chain(toolkits.iter().flatten().map(|root| Path::new(root).join("bin/nvcc")))
            .chain([env::current_dir()?.join(".tools/cuda/nvidia/cu13/bin/nvcc")])
            .filter(|path| path.is_file());
        let (program, version, release) = match setting("NVCC") {
            Some(chosen) => identify(chosen.into()),
            None => candidates
                .map(identify)
                .reduce(|first, next| first.or_else(|error| next.or(Err(error))))
                .ok_or(NO_NVCC)?,
        }?;
        let host_compiler = cc::Build::new().cpp(true).cargo_metadata(false).try_get_compiler()?.path().to_owned();
        run(Command::new(&host_compiler).arg("--version")).map_err(|e| format!("nvcc needs a C++ compiler: {e}"))?;
        let cache = setting("MIXPREC_KERNEL_CACHE").map_or_else(|| out.join("kernels"), PathBuf::from);
        fs::create_dir_all(&cache)?;
        let include_folders = ["cuda".into(), out.to_owned()];
        Ok(Self { program, version, release, host_compiler, include_folders, cache: cache.canonicalize()? })
    }

    pub fn known_architectures(&self) -> Result<Vec<u32>> {
        let list = run(Command::new(&self.program).arg("--list-gpu-code"))?;
        Ok(list.lines().filter_map(|line| line.strip_prefix("sm_")?.parse().ok()).collect())
    }

    pub fn job(&self, source: &Path, mut targets: Vec<String>) -> Result<Job> {
        // A quarter smaller. Some of the drivers that run older releases' code cannot read it.
        if self.release >= 13000 {
            targets.push("--compress-mode=size".into());
        }
        let mut hasher = DefaultHasher::new();
        (&self.version, FLAGS, &targets).hash(&mut hasher);
        self.hash_with_includes(source, &mut BTreeSet::new(), &mut hasher)?;
        let family = stem(source.parent().ok_or("a kernel file lies in no folder")?);
        let fatbin = self.cache.join(format!("{family}-{}-{:016x}.fatbin", stem(source), hasher.finish()));
        Ok(Job { source: source.to_owned(), targets, family, fatbin })
    }

    /// Until the result is dropped, other builds that share the cache wait.
    pub fn lock_cache(&self) -> Result<fs::File> {
        let file = fs::File::create(self.cache.join("lock"))?;
        file.lock()?;
        Ok(file)
    }

    pub fn compile(&self, job: &Job) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.args(FLAGS).args(&job.targets).arg("-ccbin").arg(&self.host_compiler);
        for folder in &self.include_folders {
            command.arg("-I").arg(folder);
        }
        Ok(fs::write(job.report(), run(command.arg(&job.source).arg("-o").arg(&job.fatbin))?)?)
    }

    fn hash_with_includes(&self, file: &Path, seen: &mut BTreeSet<String>, hasher: &mut DefaultHasher) -> Result<()> {
        let text = fs::read_to_string(file)?;
        text.hash(hasher);
        for name in text.lines().filter_map(|line| line.strip_prefix("#include \"")?.split('"').next()) {
            if seen.insert(name.to_owned()) {
                let found = self.include_folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
                let found = found.ok_or_else(|| format!("{} includes {name}, which is missing", file.display()))?;
                self.hash_with_includes(&found, seen, hasher)?;
            }
        }
        Ok(())
    }
}

/// The program, all that it says of its version, and its release, unless that is too old.
fn identify(program: PathBuf) -> Result<(PathBuf, String, u32)> {
    let version = run(Command::new(&program).arg("--version"))?;
    let numbers = version.split("release ").nth(1).and_then(|rest| rest.split(',').next()?.split_once('.'));
    let (major, minor) = numbers.ok_or("nvcc --version names no release")?;
    let (major, minor): (u32, u32) = (major.parse()?, minor.parse()?);
    if (major, minor) < MINIMUM {
        return Err(format!(
            "{} is nvcc {major}.{minor}, and the kernels need {}.{} or later. `make` fetches one if NVCC is not set.",
            program.display(),
            MINIMUM.0,
            MINIMUM.1
        )
        .into());
    }
    Ok((program, version, 1000 * major + 10 * minor))
}

/// Runs a command and returns all that it printed.
fn run(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(format!("{command:?} failed:\n{text}").into()) }
}
