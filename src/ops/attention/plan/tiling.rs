//! How tokens divide into tiles.

use crate::base::extent::ceil_div;
use crate::ops::attention::params::Tiling;
use crate::ops::attention::problem::{Problem, Tokens};
use crate::runtime::tensor_map::MAX_EXTENT;

impl Tiling {
    /// Whether the kernels can count the rows of this many heads side by side.
    pub fn can_pack(tokens: Tokens, pack: i64) -> bool {
        (1..1 << 15).contains(&pack) && tokens.longest * pack < MAX_EXTENT
    }

    /// For `heads` heads of these tokens, with `pack` of them side by side if that can be.
    pub fn new(tokens: Tokens, sequences: i64, heads: i64, pack: i64, rows: i32) -> Self {
        let pack = if Self::can_pack(tokens, pack) { pack } else { 1 };
        let tall = i64::from(rows);
        let each = ceil_div(tokens.longest * pack, tall);
        let all = tokens.all * pack / tall + sequences;
        let varlen = tokens.packed && all < each.saturating_mul(sequences);
        Self {
            rows,
            pack: pack as i32,
            head_groups: (heads / pack) as i32,
            varlen,
            tiles: if varlen { all } else { each },
        }
    }

    /// How many times there are `tiles` tiles.
    pub fn all_head_groups(&self, sequences: i64) -> i64 {
        i64::from(self.head_groups) * if self.varlen { 1 } else { sequences }
    }

    /// The most tiles that there can be in all.
    pub fn all_tiles(&self, sequences: i64) -> i64 {
        self.all_head_groups(sequences) * self.tiles
    }
}

impl Problem {
    pub fn query_tiling(&self, pack: i64, rows: i32) -> Tiling {
        Tiling::new(self.queries, self.sequences, self.heads(), pack, rows)
    }

    /// The tiles if all sequences have this many queries.
    pub(super) fn tiles_at(&self, queries: i64, tiling: &Tiling) -> i64 {
        let m_blocks = ceil_div(queries * i64::from(tiling.pack), tiling.rows.into());
        (self.sequences * i64::from(tiling.head_groups)).saturating_mul(m_blocks)
    }
}
