//! Lists the compiled kernels in Rust, so that naming a missing one, or giving it the wrong parameters, does not compile.
//!
//! `images.rs` embeds every fatbin for the runtime. `kernels_<family>.rs` has a module for each file of the family. There a
//! kernel `c` is the static `C`. Suffixes that name a dtype, a format, a fused decoder or a number are a key instead, so
//! `c_nf4_8_f16` is `C.of((&NF4, 8, DType::F16))`.

use crate::formats::{self, fused_name};
use crate::fused::FusedDecoder;
use crate::nvcc::{Job, oldest_architecture};
use crate::{Result, stem};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

/// An entry point, from ptxas's report.
struct Kernel<'a> {
    symbol: &'a str,
    name: &'a str,
    /// The type of its first parameter, unless it is `extern "C"`.
    params: Option<&'a str>,
    /// The most stack and spills on any target.
    local_bytes: u32,
}

/// One part of a key: its Rust type, and its value.
type KeyPart = (&'static str, String);

pub fn write(jobs: &[Job], out: &Path) -> Result<()> {
    let (mut images, mut all) = (String::new(), String::new());
    let mut families: BTreeMap<&str, String> = BTreeMap::new();
    for job in jobs {
        let report = fs::read_to_string(job.report())?;
        for line in report.lines().filter(|line| line.contains("Performance Loss")) {
            println!("cargo:warning={}: {line}", job.source.display());
        }
        let (kernels, image) = (kernels(&report)?, format!("{}_{}", job.family, stem(&job.source)).to_uppercase());
        images += &embed(job, &image, &kernels)?;
        write!(all, "&{image}, ")?;
        *families.entry(&job.family).or_default() += &typed_module(job, &image, &kernels)?;
    }
    writeln!(images, "pub static ALL: &[&[EntryPoint]] = &[{all}];")?;
    fs::write(out.join("images.rs"), images)?;
    families.iter().try_for_each(|(family, code)| Ok(fs::write(out.join(format!("kernels_{family}.rs")), code)?))
}

fn kernels(report: &str) -> Result<Vec<Kernel<'_>>> {
    let mut local_bytes = BTreeMap::new();
    for entry in report.split("Compiling entry function '").skip(1) {
        let symbol = entry.split('\'').next().unwrap_or_default();
        let frame = entry.split(" bytes stack frame").next().and_then(|text| text.split_whitespace().last());
        let bytes: u32 = frame.ok_or("ptxas reported no stack frame")?.parse()?;
        local_bytes.entry(symbol).and_modify(|most: &mut u32| *most = bytes.max(*most)).or_insert(bytes);
    }
    let kernel = |(symbol, local_bytes)| {
        let (name, params) = demangle(symbol).map_or((symbol, None), |(name, params)| (name, Some(params)));
        Kernel { symbol, name, params, local_bytes }
    };
    Ok(local_bytes.into_iter().map(kernel).collect())
}

/// The name and the parameters' type in the symbol of `mxp::name(mxp::Params, ...)`, which is all that `MXP_KERNEL` makes.
fn demangle(symbol: &str) -> Option<(&str, &str)> {
    fn identifier(text: &str) -> Option<(&str, &str)> {
        let (length, rest) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit())?);
        rest.split_at_checked(length.parse().ok()?)
    }
    let (name, rest) = identifier(symbol.strip_prefix("_ZN3mxp")?)?;
    Some((name, identifier(rest.strip_prefix("ENS_")?)?.0))
}

fn embed(job: &Job, image: &str, kernels: &[Kernel]) -> Result<String> {
    let mut code = format!("pub static {image}: [EntryPoint; {}] = {{\n", kernels.len());
    writeln!(code, "static BYTES: &Aligned<[u8]> = &Aligned(*include_bytes!({:?}));", job.fatbin)?;
    writeln!(code, "static IMAGE: Image = Image::new(&BYTES.0, {});\n[", oldest_architecture(&job.source))?;
    for Kernel { symbol, name, local_bytes, .. } in kernels {
        writeln!(code, "EntryPoint::new(&IMAGE, {name:?}, c{symbol:?}, {local_bytes}),")?;
    }
    Ok(code + "]\n};\n")
}

fn typed_module(job: &Job, image: &str, kernels: &[Kernel]) -> Result<String> {
    const GPU: &str = "crate::runtime::gpu";
    let mut code = format!("pub mod {} {{\n", stem(&job.source));
    let mut variants: BTreeMap<String, String> = BTreeMap::new();
    for (index, kernel) in kernels.iter().enumerate() {
        let Some(params) = kernel.params.map(|name| format!("crate::ops::{}::params::{name}", job.family)) else {
            continue;
        };
        let (name, key) = split_key(kernel.name);
        let (name, value) = (name.to_uppercase(), format!("{GPU}::Kernel::new(&{GPU}::images::{image}[{index}])"));
        if key.is_empty() {
            writeln!(code, "pub static {name}: {GPU}::Kernel<{params}> = {value};")?;
            continue;
        }
        let (types, values): (Vec<_>, Vec<_>) = key.into_iter().unzip();
        let tuple = |list: String| if types.len() == 1 { list } else { format!("({list})") };
        let declaration = format!("{name}: {GPU}::Variants<{}, {params}>", tuple(types.join(", ")));
        writeln!(variants.entry(declaration).or_default(), "({}, {value}),", tuple(values.join(", ")))?;
    }
    for (declaration, list) in variants {
        writeln!(code, "pub static {declaration} = {GPU}::Variants(&[{list}]);")?;
    }
    Ok(code + "}\n")
}

/// Takes key parts off the end of a name. The longest wins, so that `q8_0` is a format and not a number.
fn split_key(mut name: &str) -> (&str, Vec<KeyPart>) {
    let mut key = Vec::new();
    while let Some((at, part)) = name.match_indices('_').find_map(|(at, _)| Some((at, key_part(&name[at + 1..])?))) {
        key.insert(0, part);
        name = &name[..at];
    }
    (name, key)
}

fn key_part(word: &str) -> Option<KeyPart> {
    if matches!(word, "f64" | "f32" | "f16" | "bf16" | "e4m3" | "i8") {
        Some(("crate::base::DType", format!("crate::base::DType::{}", word.to_uppercase())))
    } else if formats::ALL.iter().any(|format| format.name == word) {
        Some(("&crate::format::Format", format!("&crate::format::{}", word.to_uppercase())))
    } else if let Some(decoder) = FusedDecoder::ALL.into_iter().find(|&decoder| fused_name(decoder) == word) {
        Some(("crate::format::FusedDecoder", format!("crate::format::FusedDecoder::{decoder:?}")))
    } else {
        word.parse::<i32>().ok().map(|_| ("i32", word.into()))
    }
}
