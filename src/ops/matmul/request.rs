//! A matmul as it was given, its checks, and how its weights divide into launches.

use super::params::{MAX_PRODUCTS, MatmulParams, Product, W8A8_BLOCK};
use super::problem::{self, Problem, Rounding};
use crate::base::extent::{self, Axis};
use crate::base::{DType, Result};
use crate::call::epilogue::params::{Epilogue, Groups, Output};
use crate::format::{Plane, Weight};
use crate::ops::gemm::MAX_I8_K;
use crate::runtime::memory::Workspace;
use crate::runtime::tensor_map::{MAX_EXTENT, MAX_STRIDE};
use std::borrow::Cow;

/// A weight, and where its product goes.
#[derive(Clone, Copy)]
pub struct Part {
    pub weight: Weight,
    pub output: Output,
}

pub struct Matmul<'a> {
    pub x: *const u8,
    pub dtype: DType,
    pub m: i64,
    pub x_row_stride: i64,
    pub row_ends: *const i32,
    pub epilogue: Epilogue,
    /// At least one.
    pub parts: Cow<'a, [Part]>,
    pub invariant: bool,
    pub quantize_x: bool,
    /// Whether the launch before this one has left x in the workspace, rounded as this one needs it.
    pub x_is_quantized: bool,
}

impl Part {
    pub(super) fn is_dense(&self) -> bool {
        self.weight.layout.format.is_dense()
    }

    /// Where a row starts, of a view that is dense or has a byte for each value, in the first expert.
    pub(super) fn row(&self, row: i64) -> *const u8 {
        let layout = &self.weight.layout;
        let index = (layout.row_offset + row) * layout.stored_cols + layout.col_offset;
        let size = if self.is_dense() { layout.element_size(Plane::Data) } else { 1 };
        self.weight.pointer::<u8>(Plane::Data).wrapping_add((index * size) as usize)
    }

    fn strides(&self) -> [i64; 5] {
        let Output { y_row_stride, c_row_stride, bias_group_stride, .. } = self.output;
        [self.weight.layout.stored_cols, self.weight.pitch(Plane::Data), y_row_stride, c_row_stride, bias_group_stride]
    }
}

impl Matmul<'_> {
    pub(super) fn k(&self) -> i64 {
        self.parts[0].weight.layout.cols
    }

    pub(super) fn groups(&self) -> Groups {
        Groups { ends: self.row_ends, count: self.parts[0].weight.layout.matrices(), rows: self.m }
    }

    /// How many experts divide the tokens, if `row_ends` is in use.
    pub(super) fn experts(&self) -> Option<i64> {
        let groups = self.groups();
        (groups.count > 1 || !groups.ends.is_null()).then_some(groups.count)
    }

    pub(super) fn x_axis(&self) -> Axis {
        Axis::new("x_row_stride", self.x_row_stride, self.m)
    }

    /// None if the part is not multiplied by an 8-bit GEMM.
    pub(super) fn rounding(&self, part: &Part) -> Option<Rounding> {
        let layout = &part.weight.layout;
        let dtype = self.quantize_x.then(|| layout.scaled_bytes())??;
        let k_fits = layout.cols > 0 && (dtype != DType::I8 || layout.cols <= MAX_I8_K);
        let by_rows = layout.scale_cols() == 1;
        let in_blocks = [layout.block_rows, layout.blocksize, layout.row_offset, layout.col_offset]
            .iter()
            .all(|count| count % i64::from(W8A8_BLOCK) == 0);
        (k_fits && (by_rows || (dtype == DType::E4M3 && in_blocks))).then_some(Rounding { dtype, by_blocks: !by_rows })
    }

    /// Checks the types and sizes.
    pub(super) fn check(&self) -> Result<()> {
        self.dtype.among(DType::FLOATS, "matmul", "x_dtype")?;
        extent::count("m", self.m)?;
        let k = self.k();
        let groups = self.groups();
        for part @ Part { weight, .. } in self.parts.iter() {
            let cols = weight.layout.cols;
            let experts = weight.layout.matrices();
            if let Some(dtype) = weight.layout.dtype.filter(|_| part.is_dense()) {
                dtype.among(&[self.dtype], "matmul", "a dense weight.dtype, given x_dtype,")?;
            }
            ensure!(cols == k, InvalidArgument, "weight.cols is {cols}; it must be the first weight's, {k}");
            ensure!(
                experts == groups.count,
                InvalidArgument,
                "weight.experts is {experts}; it must be the first weight's, {}",
                groups.count
            );
        }
        Ok(())
    }

    /// Whether every buffer of `next` carries on from that of `part`, so that the two are one taller dense weight.
    fn lie_end_to_end(&self, part: &Part, next: &Part) -> bool {
        let types = &self.epilogue;
        let a = &part.output;
        let b = &next.output;
        let outputs = [
            (a.y.cast_const(), b.y.cast_const(), types.y_dtype),
            (a.c, b.c, types.c_dtype),
            (a.bias, b.bias, types.bias_dtype),
        ];
        part.is_dense()
            && next.is_dense()
            && part.strides() == next.strides()
            && part.row(a.cols) == next.row(0)
            && outputs.into_iter().all(|(first, second, element)| match first.is_null() {
                true => second.is_null(),
                false => second == first.wrapping_add((a.cols * element.size()) as usize),
            })
    }

    /// The same product with some of the weights.
    pub(super) fn with_parts<'a>(&self, parts: &'a [Part]) -> Matmul<'a> {
        let Self { x, dtype, m, x_row_stride, row_ends, epilogue, invariant, quantize_x, .. } = *self;
        Matmul {
            x,
            dtype,
            m,
            x_row_stride,
            row_ends,
            epilogue,
            parts: parts.into(),
            invariant,
            quantize_x,
            x_is_quantized: false,
        }
    }

    /// Neighbours that decode alike, or dense ones that lie end to end, share a launch, unless their plans must not
    /// depend on each other. A weight with no rows is left out.
    pub(super) fn launches(&self) -> impl Iterator<Item = &[Part]> {
        let alike = |a: &Part, b: &Part| {
            let decoder = |part: &Part| part.weight.fused_decoder(false);
            let has_own_order = a.weight.layout.is_reordered() || b.weight.layout.is_reordered();
            let joined = match a.is_dense() || b.is_dense() {
                true => self.lie_end_to_end(a, b),
                false => decoder(a) == decoder(b) && !has_own_order && self.rounding(a).or(self.rounding(b)).is_none(),
            };
            !self.invariant && a.output.cols > 0 && b.output.cols > 0 && joined
        };
        self.parts.chunk_by(alike).filter(|parts| parts[0].output.cols > 0).flat_map(|parts| parts.chunks(MAX_PRODUCTS))
    }

    pub(super) fn first_launch(&self) -> &[Part] {
        self.launches().next().unwrap_or(&self.parts[..1])
    }

    pub(super) fn launch_problem(&self, parts: &[Part], workspace: Workspace) -> Problem {
        let groups = self.groups();
        let reorders = parts[0].weight.layout.is_reordered();
        let x_fits = reorders || self.m == 1 || (self.k()..MAX_STRIDE).contains(&self.x_row_stride);
        let fits =
            |Part { weight, .. }: &Part| weight.layout.rows < MAX_EXTENT && weight.pitch(Plane::Data) < MAX_STRIDE;
        let decoder = match reorders {
            true if self.invariant => Err("the weight's columns are sorted, and batch_invariant is set"),
            true if workspace.usable_bytes() < self.reordered_x_bytes() => {
                Err("the weight's columns are sorted, and the workspace has no room for x's")
            }
            _ => parts[0].weight.fused_decoder(self.invariant),
        };
        Problem {
            dtype: self.dtype,
            m: self.m,
            k: self.k(),
            n: std::array::from_fn(|i| parts.get(i).map_or(0, |part| part.output.cols)),
            experts: self.experts(),
            dense: parts[0].is_dense(),
            weight_in_elements: parts[0].weight.alignment(Plane::Data) >= self.dtype.size(),
            x_in_vectors: reorders || self.x_in_vectors(),
            tma_compatible: x_fits && self.m.max(groups.count) < MAX_EXTENT && parts.iter().all(fits),
            weight_in_vectors: parts[0].weight.fused_decoder(false) == decoder,
            decoder,
            invariant: self.invariant,
            quantize_x: self.quantize_x,
            reorders,
            w8a8: self.rounding(&parts[0]),
            workspace: (workspace.usable_bytes() - if reorders { self.reordered_x_bytes() } else { 0 }).max(0),
        }
    }

    fn x_in_vectors(&self) -> bool {
        extent::alignment(self.x.addr(), self.dtype.size(), &[self.x_axis()]) == 16
    }

    /// The workspace that the fused kernels need for a weight whose columns are sorted.
    pub(super) fn reordered_x_bytes(&self) -> i64 {
        Workspace::padded(self.m.saturating_mul(self.k()).min(extent::MAX_ELEMENTS) * self.dtype.size())
    }

    /// Those of the first launch.
    pub(super) fn params(&self, problem: &Problem, tile_rows: i64) -> MatmulParams {
        let parts = self.first_launch();
        let mut end_tile = 0;
        let mut product = |Part { weight, output }: &Part| {
            end_tile += extent::ceil_div(output.cols, tile_rows);
            Product { weight: weight.params(), output: *output, end_tile, in_chunks: problem::in_chunks(weight) }
        };
        // The places after the last part repeat it, and so have no tiles.
        let mut products = [product(&parts[0]); MAX_PRODUCTS];
        for (i, part) in parts.iter().enumerate().skip(1) {
            products[i..].fill(product(part));
        }
        let Self { x, x_row_stride, epilogue, .. } = *self;
        MatmulParams {
            x,
            x_row_stride,
            k: problem.k,
            x_in_vectors: self.x_in_vectors(),
            groups: self.groups(),
            epilogue,
            products,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{DENSE, Layout};
    use std::ptr::{null, without_provenance_mut};

    /// How many weights each launch takes, given each one's rows, address and output's address.
    fn launches(weights: [(i64, usize, usize); 3]) -> Vec<usize> {
        let parts = weights.map(|(rows, at, y)| {
            let layout = Layout { dtype: Some(DType::BF16), ..Layout::matrix(&DENSE, rows, 64, 0) };
            let weight = Weight::placed(&layout.checked().unwrap(), without_provenance_mut(at), usize::MAX).unwrap();
            Part { weight, output: Output::plain(without_provenance_mut(y), rows, 100) }
        });
        let request = Matmul {
            x: null(),
            dtype: DType::BF16,
            m: 2,
            x_row_stride: 64,
            row_ends: null(),
            epilogue: Epilogue::plain(DType::BF16),
            parts: parts[..].into(),
            invariant: false,
            quantize_x: false,
            x_is_quantized: false,
        };
        request.launches().map(<[Part]>::len).collect()
    }

    #[test]
    fn weights_of_different_heights_share_a_launch_unless_there_is_a_gap() {
        assert_eq!(launches([(32, 4096, 2), (8, 8192, 66), (8, 9216, 82)]), [3]);
        assert_eq!(launches([(32, 4096, 2), (8, 8192, 66), (8, 9472, 82)]), [2, 1]);
        assert_eq!(launches([(32, 4096, 2), (8, 8192, 68), (8, 9216, 84)]), [1, 2]);
    }
}
