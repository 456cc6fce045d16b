//! The parts of a weight that the kernels prefetch.

use super::params::{LOOKAHEAD_PLANES, Lookahead, PlaneRange};
#[cfg(feature = "cuda")]
use {
    super::plan::Plan,
    crate::base::extent::ceil_div,
    crate::format::{Plane, Weight},
};

const NOTHING: PlaneRange = PlaneRange { begin: std::ptr::null(), bytes: 0, tile_bytes: 0 };

impl Lookahead {
    pub const NONE: Self = Self { planes: [NOTHING; LOOKAHEAD_PLANES], tiles: 0, tiles_y: 0 };

    /// Leaves out a plane whose experts do not lie end to end, more or less.
    #[cfg(feature = "cuda")]
    pub fn of(weight: &Weight, plan: &Plan) -> Self {
        let layout = &weight.layout;
        let range = |plane| {
            if plan.lookahead == 0 || !layout.has(plane) {
                return NOTHING;
            }
            let end = layout.elements(plane) * layout.element_size(plane);
            let start = end / (layout.row_offset + layout.rows) * layout.row_offset;
            let pitch = weight.pitch(plane);
            if layout.matrices() > 1 && !(1..=(end - start) / 8 * 9).contains(&pitch) {
                return NOTHING;
            }
            let bytes = (layout.matrices() - 1) * pitch + end - start;
            let begin = weight.pointer::<u8>(plane).wrapping_add(start as usize);
            PlaneRange { begin, bytes, tile_bytes: ceil_div(bytes, plan.grid.tiles.iter().product()) }
        };
        let planes = [Plane::Data, Plane::Scales, Plane::Zeros, Plane::NestedScales].map(range);
        Self { planes, tiles: plan.lookahead, tiles_y: plan.grid.tiles[1] }
    }
}
