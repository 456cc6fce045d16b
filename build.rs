//! Generates the typed exports, the C header and the layers for other languages, and compiles the kernels.

#[path = "build/architectures.rs"]
mod architectures;
#[path = "build/bindings/mod.rs"]
mod bindings;
#[path = "build/dtypes.rs"]
mod dtypes;
#[path = "build/families.rs"]
mod families;
#[path = "build/formats.rs"]
mod formats;
#[path = "src/format/fused.rs"]
mod fused;
#[path = "build/headers.rs"]
mod headers;
#[path = "build/kernels.rs"]
mod kernels;
#[path = "build/listing.rs"]
mod listing;
#[path = "build/nvcc.rs"]
mod nvcc;
#[path = "build/progress.rs"]
mod progress;
#[path = "build/public_header.rs"]
mod public_header;
#[path = "build/typed.rs"]
mod typed;

use std::path::{Path, PathBuf};
use std::{env, fs, process};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() {
    if let Err(error) = build() {
        eprintln!("error: {error}");
        process::exit(1);
    }
}

fn build() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let table = dtypes::read()?;
    dtypes::write(&table, &out)?;
    let families = families::generate(&table, &out)?;
    public_header::write(&families, &out)?;
    let update = setting("MIXPREC_UPDATE_HEADER").is_some();
    bindings::write(&out, update)?;
    if update {
        fs::copy(out.join("mixprec.h"), "include/mixprec.h")?;
    }
    if env::var_os("CARGO_FEATURE_CUDA").is_some() {
        headers::kernel_parameters(&out)?;
        formats::write_header(&out)?;
        kernels::compile(&out)?;
    }
    // Not `rustc-cdylib-link-arg`, which Cargo also applies to the libraries of crates that depend on this one.
    println!("cargo:rustc-link-arg=-Wl,-soname,libmixprec.so.1");
    // Worker threads and the panic hook outlive a `dlclose`, so the code must too.
    println!("cargo:rustc-link-arg=-Wl,-z,nodelete");
    Ok(())
}

/// The entries of a folder, sorted so that generated files are reproducible.
fn entries(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// A path's last component without its extension.
fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// An environment variable that the build depends on.
fn setting(name: &str) -> Option<String> {
    println!("cargo:rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}
