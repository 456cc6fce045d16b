//! What a configuration says of integer weights: GPTQ's, AWQ's and compressed-tensors'.

use super::reach::{Reach, Refusal};
use crate::base::Result;
use crate::checkpoint::json::Json;
use crate::checkpoint::memory;
use std::path::Path;

pub const MAX_TILES: usize = 64;

/// What a `qweight` holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Gptq,
    Awq,
}

#[derive(Default)]
pub struct Integers {
    pub method: Option<Method>,
    /// If any configuration names the version.
    pub is_gptq_v2: Option<bool>,
    /// GPTQ's, unless a group is a whole row.
    pub group_size: Option<i64>,
    /// Bit b is set if one of compressed-tensors' groups has codes of b bits.
    pub widths: u32,
    /// Their `block_structure`s.
    pub tiles: Vec<[i64; 2]>,
    /// Whether some weight may have a group index, or zero points that it could do without.
    pub may_reorder: bool,
    pub may_be_asymmetric: bool,
}

/// Reads one file's part of them.
pub struct Reader<'a> {
    pub integers: &'a mut Integers,
    pub refusal: &'a mut Refusal,
    pub path: &'a Path,
}

impl Reader<'_> {
    /// Other layouts keep their codes under keys that pass for dense matrices, so this reaches those.
    fn check<'a>(&mut self, key: &str, value: Option<Json<'a>>, is_read: impl Fn(Json<'a>) -> bool, read: &str) {
        if let Some(value) = value.filter(|&value| !is_read(value)) {
            self.refusal.add(self.path, Reach::Matrices, key, value, format_args!("this library reads {read}"));
        }
    }

    fn disagree(&mut self, key: &str, value: &str) {
        let why = format_args!("another setting of the model's says otherwise");
        self.refusal.add(self.path, Reach::Quantized, key, value, why);
    }

    pub fn section(&mut self, method: Method, section: Json) -> Result<()> {
        if self.integers.method.replace(method).is_some_and(|earlier| earlier != method) {
            self.disagree("quant_method", if method == Method::Gptq { "'gptq'" } else { "'awq'" });
        }
        let [group_size, overrides, rotation] = section.fields(["group_size", "dynamic", "rotation"])?;
        self.integers.group_size = group_size.and_then(Json::number).filter(|size| (1..=1 << 40).contains(size));
        self.check("rotation", rotation, Json::is_unset, "models whose layers do not rotate their inputs");
        if method == Method::Awq {
            return self.awq(section);
        }
        let [bits] = section.fields(["bits"])?;
        self.check("bits", bits, |bits| matches!(bits.number(), Some(2.0 | 3.0 | 4.0 | 8.0_f64)), "2, 3, 4 and 8");
        self.gptq(section)?;
        overrides.map_or(Ok(()), |overrides| overrides.members(|_, layer| self.gptq(layer)))
    }

    /// The whole model's settings, or those that `dynamic` gives to some layers.
    fn gptq(&mut self, section: Json) -> Result<()> {
        let [checkpoint_format, format, is_marlin, pack_dtype, reorders] =
            section.fields(["checkpoint_format", "format", "is_marlin_format", "pack_dtype", "desc_act"])?;
        for (key, value) in [("checkpoint_format", checkpoint_format), ("format", format)] {
            self.check(key, value, |value| value.is_among(&["gptq", "gptq_v2"]), "'gptq' and 'gptq_v2'");
            let Some(is_v2) = value.map(|value| value.is_among(&["gptq_v2"])) else { continue };
            if self.integers.is_gptq_v2.replace(is_v2) == Some(!is_v2) {
                self.disagree(key, if is_v2 { "'gptq_v2'" } else { "'gptq'" });
            }
        }
        self.check("is_marlin_format", is_marlin, Json::is_unset, "GPTQ's own layout");
        self.check("pack_dtype", pack_dtype, |dtype| dtype.is_among(&["int32", "torch.int32"]), "'int32'");
        self.integers.may_reorder |= reorders.is_some_and(|reorders| !reorders.is_unset());
        Ok(())
    }

    fn awq(&mut self, section: Json) -> Result<()> {
        const LAYOUT_KEYS: [&str; 3] = ["version", "format", "checkpoint_format"];
        for (key, value) in LAYOUT_KEYS.into_iter().zip(section.fields(LAYOUT_KEYS)?) {
            self.check(key, value, |value| value.is_among(&["gemm"]), "'gemm'");
        }
        let [bits, zero_point, backend] = section.fields(["bits", "zero_point", "backend"])?;
        self.check("bits", bits, |bits| bits.number() == Some(4.0), "4");
        self.check("zero_point", zero_point, |zero_point| !zero_point.is_unset(), "AWQ with zero points");
        self.check("backend", backend, |backend| !backend.is_among(&["llm-awq"]), "autoawq's layout");
        Ok(())
    }

    /// The `weights` of one of compressed-tensors' groups.
    pub fn group(&mut self, weights: Json) -> Result<()> {
        let [bits, symmetric, order, block] =
            weights.fields(["num_bits", "symmetric", "actorder", "block_structure"])?;
        let width = |bits: Json| bits.number().filter(|bits: &f64| (1.0..=8.0).contains(bits) && bits.fract() == 0.0);
        self.check("num_bits", bits, |bits| width(bits).is_some(), "1 to 8");
        let integers = &mut *self.integers;
        integers.widths |= 1 << bits.and_then(width).map_or(8, |bits| bits as u32);
        integers.may_be_asymmetric |= symmetric.is_some_and(Json::is_unset);
        integers.may_reorder |= order.is_some_and(|order| !order.is_unset() && !order.is_among(&["weight", "static"]));
        let sides = |block: Json| block.pair().filter(|sides: &[i64; 2]| sides.iter().all(|&side| side <= 1 << 40));
        if let Some(tile) = block.and_then(sides).filter(|tile| !integers.tiles.contains(tile)) {
            ensure!(integers.tiles.len() < MAX_TILES, Unsupported, "it gives more than {MAX_TILES} sizes of tile");
            memory::push(&mut integers.tiles, tile)?;
        }
        self.check("block_structure", block, |block| sides(block).is_some(), "a pair of whole numbers");
        Ok(())
    }
}
