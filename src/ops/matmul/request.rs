//! A matmul as it was given, its checks, and how its weights divide into launches.

use super::params::{MAX_PRODUCTS, MatmulParams, Product, W8A8_BLOCK};
use super::problem::{self, Problem, Rounding};
use super::steps::{Fused, Norm, Steps};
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
    /// Whether x multiplies the weights as they lie, so that k counts their rows.
    pub transposed: bool,
    pub steps: Steps,
}

fn matrix_bytes(rows: i64, cols: i64, dtype: DType) -> i64 {
    Workspace::padded(rows.saturating_mul(cols).min(extent::MAX_ELEMENTS) * dtype.size())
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

    /// For a dense weight.
    fn has_rows_in_vectors(&self) -> bool {
        let layout = &self.weight.layout;
        let axes = [Axis::unnamed(layout.stored_cols, 2), self.weight.expert_axis(Plane::Data)];
        extent::alignment(self.row(0).addr(), layout.element_size(Plane::Data), &axes) == 16
    }

    pub(super) fn strides(&self) -> [i64; 5] {
        let Output { y_row_stride, c_row_stride, bias_group_stride, .. } = self.output;
        [self.weight.layout.stored_cols, self.weight.pitch(Plane::Data), y_row_stride, c_row_stride, bias_group_stride]
    }
}

impl<'a> Matmul<'a> {
    /// The products alone, of contiguous x, in its type.
    pub fn plain(x: *const u8, dtype: DType, m: i64, parts: Cow<'a, [Part]>) -> Self {
        Self {
            x,
            dtype,
            m,
            x_row_stride: parts[0].weight.layout.cols,
            row_ends: std::ptr::null(),
            epilogue: Epilogue::plain(dtype),
            parts,
            invariant: false,
            quantize_x: false,
            x_is_quantized: false,
            transposed: false,
            steps: Steps::default(),
        }
    }
}

impl Matmul<'_> {
    pub(super) fn k(&self) -> i64 {
        self.k_of(&self.parts[0].weight)
    }

    fn k_of(&self, Weight { layout, .. }: &Weight) -> i64 {
        if self.transposed { layout.rows } else { layout.cols }
    }

    /// The columns that a part's `y` has.
    pub(super) fn y_cols(&self, part: &Part) -> i64 {
        part.output.cols >> u32::from(self.steps.gate.is_some_and(|gate| gate.is_interleaved))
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
        Axis::new("x_row_stride", self.x_row_stride, self.steps.gather.map_or(self.m, |gather| gather.rows))
    }

    /// None if the part is not multiplied by an 8-bit GEMM.
    pub(super) fn rounding(&self, part: &Part) -> Option<Rounding> {
        let layout = &part.weight.layout;
        let dtype = (self.quantize_x && !self.transposed).then(|| layout.scaled_bytes())??;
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
        extent::count("x_row_count", self.x_axis().length)?;
        if let Some(Norm { dtype, offset, eps, .. }) = self.steps.norm {
            dtype.among(&[self.dtype, DType::F32], "matmul", "norm_dtype, given x_dtype,")?;
            ensure!(eps >= 0.0, InvalidArgument, "norm_eps is {eps}; it must be 0 or more");
            ensure!(offset.is_finite(), InvalidArgument, "norm_weight_offset is {offset}; it must be finite");
        }
        let (k, side) = (self.k(), if self.transposed { "rows" } else { "cols" });
        let groups = self.groups();
        for part @ Part { weight, .. } in self.parts.iter() {
            let own = self.k_of(weight);
            let experts = weight.layout.matrices();
            if let Some(dtype) = weight.layout.dtype.filter(|_| part.is_dense()) {
                dtype.among(&[self.dtype], "matmul", "a dense weight.dtype, given x_dtype,")?;
            }
            ensure!(own == k, InvalidArgument, "weight.{side} is {own}; it must be the first weight's, {k}");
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
        Matmul { parts: parts.into(), x_is_quantized: false, ..*self }
    }

    /// Neighbours that decode alike, or dense ones that lie end to end, share a launch, unless their plans must not
    /// depend on each other. A weight with no rows is left out.
    pub(super) fn launches(&self) -> impl Iterator<Item = &[Part]> {
        let alike = |a: &Part, b: &Part| {
            let decoder = |part: &Part| part.weight.fused_decoder(false);
            let has_own_order = a.weight.layout.is_reordered() || b.weight.layout.is_reordered();
            let joined = match a.is_dense() || b.is_dense() {
                // The gate's pass joins them if it can.
                true if self.steps.gate.is_some() => a.is_dense() && b.is_dense(),
                true => self.lie_end_to_end(a, b),
                false => decoder(a) == decoder(b) && !has_own_order && self.rounding(a).or(self.rounding(b)).is_none(),
            };
            !self.invariant && !self.transposed && a.output.cols > 0 && b.output.cols > 0 && joined
        };
        self.parts.chunk_by(alike).filter(|parts| parts[0].output.cols > 0).flat_map(|parts| parts.chunks(MAX_PRODUCTS))
    }

    pub(super) fn first_launch(&self) -> &[Part] {
        self.launches().next().unwrap_or(&self.parts[..1])
    }

    pub(super) fn launch_problem(&self, parts: &[Part], workspace: Workspace) -> Problem {
        let groups = self.groups();
        let reorders = parts[0].weight.layout.is_reordered();
        let is_copied = reorders || self.steps.norm.is_some() || self.steps.gather.is_some();
        let x_fits = is_copied || self.m == 1 || (self.k()..MAX_STRIDE).contains(&self.x_row_stride);
        let workspace = workspace.usable_bytes() - self.pass_bytes().iter().sum::<i64>();
        let fits =
            |Part { weight, .. }: &Part| weight.layout.rows < MAX_EXTENT && weight.pitch(Plane::Data).max(2 * weight.layout.stored_cols) < MAX_STRIDE;
        let decoder = match reorders {
            true if self.invariant => Err("the weight's columns are sorted, and batch_invariant is set"),
            true if workspace < self.reordered_x_bytes() => {
                Err("the weight's columns are sorted, and the workspace has no room for x's")
            }
            _ => parts[0].weight.fused_decoder(self.invariant),
        };
        let fusable = self.fusable(parts);
        Problem {
            dtype: self.dtype,
            m: self.m,
            k: self.k(),
            n: std::array::from_fn(|i| parts.get(i).map_or(0, |part| part.output.cols)),
            experts: self.experts(),
            dense: parts[0].is_dense(),
            weight_in_elements: parts[0].weight.alignment(Plane::Data) >= self.dtype.size(),
            x_in_vectors: if is_copied { self.k() * self.dtype.size() % 16 == 0 } else { self.x_in_vectors() },
            tma_compatible: x_fits && self.m.max(groups.count) < MAX_EXTENT && parts.iter().all(fits),
            weight_in_vectors: match parts[0].is_dense() {
                true => parts.iter().all(|part| part.has_rows_in_vectors()),
                false => parts[0].weight.fused_decoder(false) == decoder,
            },
            decoder,
            invariant: self.invariant,
            quantize_x: self.quantize_x,
            reorders,
            w8a8: self.rounding(&parts[0]),
            transposed: self.transposed,
            fusable,
            gates_two: fusable.gate && parts.len() == 2,
            workspace: (workspace - if reorders { self.reordered_x_bytes() } else { 0 }).max(0),
        }
    }

    fn x_in_vectors(&self) -> bool {
        extent::alignment(self.x.addr(), self.dtype.size(), &[self.x_axis()]) == 16
    }

    /// The steps that the GEMV can do itself, if it runs the launch of these parts.
    fn fusable(&self, parts: &[Part]) -> Fused {
        let Steps { norm, gather, gate, .. } = self.steps;
        let [first, last] = [0, parts.len() - 1].map(|i| &parts[i].weight);
        if parts.len() < self.parts.len() || first.layout.is_reordered() {
            return Fused::default();
        }
        // x meets the norm's weight before it is scaled, which only bf16 has the range for.
        let norm_fits = norm.is_some_and(|norm| {
            let in_vectors = !norm.weight.is_null() && norm.weight.addr() % 16 == 0 && self.x_in_vectors();
            in_vectors && [norm.dtype, self.dtype] == [DType::BF16; 2] && [0.0, 1.0].contains(&norm.offset)
        });
        let gathers = gather.is_some_and(|gather| gather.rows > 0) && self.x_in_vectors();
        let table = |weight: &Weight| (weight.layout.format, weight.layout.source, weight.pointer::<u8>(Plane::Code));
        Fused {
            norm: norm_fits && gathers == gather.is_some(),
            gather: gathers,
            // The rows of no expert are zeroed, so that must be their gate.
            gate: gate.is_some_and(|gate| gate.gating.activation.of(0.0) * gate.gating.offset == 0.0)
                && table(first) == table(last),
        }
    }

    /// The workspace for x normalized, for its gathered rows, and for the gate's input.
    pub(super) fn pass_bytes(&self) -> [i64; 3] {
        let Steps { norm, gather, gate, .. } = self.steps;
        [
            norm.map_or(0, |_| matrix_bytes(self.x_axis().length, self.k(), self.dtype)),
            gather.map_or(0, |_| matrix_bytes(self.m, self.k(), self.dtype)),
            gate.map_or(0, |_| matrix_bytes(self.m, 2 * self.y_cols(&self.parts[0]), self.epilogue.y_dtype)),
        ]
    }

    /// The workspace that the fused kernels need for a weight whose columns are sorted.
    pub(super) fn reordered_x_bytes(&self) -> i64 {
        matrix_bytes(self.m, self.k(), self.dtype)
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
            x_dtype: self.dtype,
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
        let request = Matmul::plain(null(), DType::BF16, 2, parts[..].into());
        request.launches().map(<[Part]>::len).collect()
    }

    #[test]
    fn weights_of_different_heights_share_a_launch_unless_there_is_a_gap() {
        assert_eq!(launches([(32, 4096, 2), (8, 8192, 66), (8, 9216, 82)]), [3]);
        assert_eq!(launches([(32, 4096, 2), (8, 8192, 66), (8, 9472, 82)]), [2, 1]);
        assert_eq!(launches([(32, 4096, 2), (8, 8192, 68), (8, 9216, 84)]), [1, 2]);
    }
}
