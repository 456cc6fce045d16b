//! Weight formats: a file for each, the registry that lists them, and the descriptor of a stored weight.
//!
//! The layers above ask a format's traits, and never which format it is.

mod common;
mod fused;
mod fusing;
mod geometry;
mod integers;
mod layout;
mod matrix;
pub mod params;
mod plane;
mod storage;
mod strip;
mod traits;
mod weight;

pub use common::absmax::DYNAMIC_TABLE;
pub use fused::FusedDecoder;
pub use geometry::Window;
pub use layout::Layout;
pub use matrix::{Destination, Matrix, Span};
pub use plane::Plane;
pub use strip::{BLOCK_COLS, Coding, Rows, Strip, Term, Unpacked, Unpacker, add_term};
pub use traits::{
    BlockEncoder, EncodedBlocks, Encoder, Format, GroupEncoder, MAX_BATCH, Packing, TileEncoder, Upcoming,
};
pub use weight::{PlanePointer, Weight};

/// Declares each format's module and its [`Format`]. The build script reads the same lines with a macro of its own.
macro_rules! formats {
    ($(
        $(#[doc = $doc:literal])+
        $FORMAT:ident = $tag:literal: $module:ident $(($($flat_arguments:tt)+))? $(, $encoder:ident)?;
    )+) => {
        $(
            mod $module;

            $(#[doc = $doc])+
            pub static $FORMAT: Format = Format::new($tag, concat!(stringify!($module), "\0"), $module::TRAITS);

            const _: () = assert!(
                formats!(@has_encoder $module $($encoder)?),
                "the registry and the format's traits disagree about its encoder"
            );
        )+

        pub static ALL: &[&Format] = &[$(&$FORMAT),+];
    };
    (@has_encoder $module:ident) => { $module::TRAITS.encoder.is_none() };
    (@has_encoder $module:ident $kind:ident) => { matches!($module::TRAITS.encoder, Some(Encoder::$kind(_))) };
}

include!("registry.rs");

/// What nested scales are themselves stored as.
pub static NESTED_SCALES: &Format = &INT8;

pub fn by_tag(tag: i32) -> Option<&'static Format> {
    ALL.iter().copied().find(|format| format.tag == tag)
}

#[cfg(test)]
mod tests {
    use super::traits::{Blocks, FieldOrder};
    use super::*;

    fn manual_row(format: &Format) -> String {
        let codes = match format.packing {
            Packing::Dense => "Plain values".into(),
            Packing::Nibbles { high_first: true } => "4 bits, the even value in the high nibble".into(),
            Packing::Nibbles { high_first: false } => "4 bits, the even value in the low nibble".into(),
            Packing::Bytes => "8 bits".into(),
            Packing::Interleaved { block_bytes } => format!("{block_bytes} bytes for each block, with its scales"),
            Packing::Fields { order, widths } => {
                let widths: Vec<_> = widths.iter().map(ToString::to_string).collect();
                let order = if order == FieldOrder::RowMajor { "" } else { ", transposed" };
                format!("{} bits, in words{order}", widths.join(", "))
            }
            Packing::Repacked => "Opaque".into(),
        };
        let block = match format.blocks {
            Blocks::Fixed(1) => "None".into(),
            Blocks::Fixed(values) => format!("{values} values of a row"),
            Blocks::Flat => "32 to 4096 values, a power of two".into(),
            Blocks::Tiles => "`block_rows` by `blocksize`".into(),
            Blocks::Groups => "Groups of `blocksize`".into(),
        };
        let dtypes = format.scale_dtypes.iter().map(ToString::to_string);
        let scales = dtypes.chain(format.nests.then(|| "nested".into())).collect::<Vec<_>>().join(", ");
        let yes_if = |has: bool| if has { "Yes" } else { "No" };
        let encodes = yes_if(format.encoder.is_some());
        let is_fused = !format.fused.is_empty() || format.packing == Packing::Repacked;
        let fused = if format.repacking.is_some() && !is_fused { "Repacked" } else { yes_if(is_fused) };
        format!(
            "| `{format}` | {codes} | {block} | {} | {encodes} | {fused} |\n",
            if scales.is_empty() { "None" } else { &scales }
        )
    }

    #[test]
    fn the_manual_has_the_table() {
        let table: String = ALL.iter().map(|format| manual_row(format)).collect();
        let manual = std::fs::read_to_string("docs/formats.md").unwrap();
        assert!(manual.contains(&table), "docs/formats.md needs:\n{table}");
    }

    #[test]
    fn tags_count_up_from_one() {
        assert!(ALL.iter().map(|format| format.tag).eq(1..=ALL.len() as i32));
    }

    #[test]
    fn every_table_has_a_meaning_for_each_code() {
        for format in ALL {
            match format.packing {
                Packing::Nibbles { .. } => assert_eq!(format.table.len(), 16, "{format}"),
                Packing::Bytes => assert!(matches!(format.table.len(), 0 | 256), "{format}"),
                Packing::Interleaved { .. } => assert!(matches!(format.table.len(), 0 | 16), "{format}"),
                Packing::Dense | Packing::Fields { .. } | Packing::Repacked => {
                    assert!(format.table.is_empty(), "{format}")
                }
            }
        }
    }
}
