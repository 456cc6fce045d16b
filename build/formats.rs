//! Reads the registry of weight formats, and writes its C++ copy.

use crate::Result;
use crate::fused::FusedDecoder;
use std::fmt::Write;
use std::fs;
use std::path::Path;

pub struct Format {
    /// As in `fp8_block`.
    pub name: &'static str,
    pub tag: i32,
    /// The first says what it is, and the rest describe the typed symbols' arguments.
    pub doc_lines: &'static [&'static str],
    /// The typed symbols' pointers, each a name and a type.
    pub planes: &'static [(&'static str, &'static str)],
    pub block_sizes: &'static [&'static str],
    /// "Blocks", "Tiles", "Groups", or empty.
    pub encoder: &'static str,
}

macro_rules! formats {
    ($(
        $(#[doc = $doc:literal])+
        $FORMAT:ident = $tag:literal: $module:ident $(($($plane:ident: $type:ty),+ $(; $($size:ident),+)?))? $(, $encoder:ident)?;
    )+) => {
        pub const ALL: &[Format] = &[$(Format {
            name: stringify!($module),
            tag: $tag,
            doc_lines: &[$($doc),+],
            planes: &[$($((stringify!($plane), stringify!($type))),+)?],
            block_sizes: &[$($($(stringify!($size)),+)?)?],
            encoder: stringify!($($encoder)?),
        }),+];
    };
}

include!("../src/format/registry.rs");

impl Format {
    pub fn is_quantized(&self) -> bool {
        self.name != "dense"
    }

    /// Its struct in C++, as in `Fp8Block` and `Q8_0`.
    fn type_name(&self) -> String {
        let word = |(index, word): (usize, &str)| {
            let is_letter_or_number = word.len() == 1;
            format!(
                "{}{}{}",
                if index > 0 && is_letter_or_number { "_" } else { "" },
                word[..1].to_uppercase(),
                &word[1..]
            )
        };
        self.name.split('_').enumerate().map(word).collect()
    }
}

/// What a fused decoder is called in a kernel's name.
pub fn fused_name(decoder: FusedDecoder) -> String {
    format!("{decoder:?}").to_lowercase()
}

/// Writes `params/registry.h`, which includes each format's file and has an X-macro for each list of them.
pub fn write_header(out: &Path) -> Result<()> {
    let mut code = String::from("#pragma once\n");
    for format in ALL {
        writeln!(code, "#include \"format/{}.cuh\"", format.name)?;
    }
    type Filter = fn(&&Format) -> bool;
    let lists: [(&str, Filter); 4] = [
        ("FORMATS", |_| true),
        ("QUANTIZED_FORMATS", |format| format.is_quantized()),
        ("BLOCK_ENCODERS", |format| format.encoder == "Blocks"),
        ("TILE_ENCODERS", |format| format.encoder == "Tiles"),
    ];
    for (list, filter) in lists {
        let entry =
            |format: &Format| format!(" DEFINE({}, format::{}, {})", format.name, format.type_name(), format.tag);
        writeln!(code, "#define MXP_FOR_{list}(DEFINE){}", ALL.iter().filter(filter).map(entry).collect::<String>())?;
    }
    fs::write(out.join("params/registry.h"), code)?;

    // Apart, so that a new format does not recompile the fused kernels.
    Ok(fs::write(out.join("params/fused.h"), decoder_lists()?)?)
}

/// An X-macro for each list of the fused decoders.
fn decoder_lists() -> Result<String> {
    type Filter = fn(FusedDecoder) -> bool;
    let lists: [(&str, Filter); 4] = [
        ("FUSED", |_| true),
        ("LEAN", FusedDecoder::is_lean),
        ("UNROLLED", FusedDecoder::is_unrolled),
        ("ONE_TOKEN", FusedDecoder::has_one_token_kernel),
    ];
    let mut code = String::from("#pragma once\n");
    for (list, filter) in lists {
        let entry =
            |decoder| format!(" MXP_FOR_HALVES(DEFINE, {}, fused::{decoder:?}, __VA_ARGS__)", fused_name(decoder));
        let entries: String = FusedDecoder::ALL.into_iter().filter(|&decoder| filter(decoder)).map(entry).collect();
        writeln!(code, "#define MXP_FOR_{list}_DECODERS(DEFINE, ...){entries}")?;
    }
    let numbered = |decoder: FusedDecoder| format!(" DEFINE({}, fused::{decoder:?})", decoder as i32);
    writeln!(code, "#define MXP_FOR_NUMBERED_DECODERS(DEFINE){}", FusedDecoder::ALL.map(numbered).concat())?;
    Ok(code)
}
