//! Dense weights, which GEMM multiplies.

use super::{Part, Request};
use crate::base::{Format, Result};
use crate::ops::epilogue::params::Output;
use crate::ops::gemm::{self, params::Grouping};
use crate::ops::weight::Plane;
use crate::runtime::Stream;
use crate::runtime::memory::Workspace;
use std::ptr::null;

impl Part {
    pub(super) fn is_dense(&self) -> bool {
        self.weight.layout.format == Format::Dense
    }

    /// Where a dense view's row starts, in the first expert.
    fn row(&self, row: i64) -> *const u8 {
        let layout = &self.weight.layout;
        let index = (layout.row_offset + row) * layout.stored_cols + layout.col_offset;
        self.weight.pointer::<u8>(Plane::Data).wrapping_add((index * layout.element_size(Plane::Data)) as usize)
    }

    fn strides(&self) -> [i64; 5] {
        let Output { y_row_stride, c_row_stride, bias_group_stride, .. } = self.output;
        [self.weight.layout.stored_cols, self.weight.pitch(Plane::Data), y_row_stride, c_row_stride, bias_group_stride]
    }
}

impl Request<'_> {
    /// Whether every buffer of `next` carries on from that of `part`, so that the two are one taller dense weight.
    pub(super) fn lie_end_to_end(&self, part: &Part, next: &Part) -> bool {
        let (types, a, b) = (&self.epilogue, &part.output, &next.output);
        let outputs = [
            (a.y.cast_const(), b.y.cast_const(), types.y_type),
            (a.c, b.c, types.c_type),
            (a.bias, b.bias, types.bias_type),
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

    /// The GEMM for dense weights that lie end to end.
    pub(super) fn as_gemm(&self, parts: &[Part], workspace: Workspace) -> Result<gemm::Request<'static>> {
        let (first, n) = (&parts[0], parts.iter().map(|part| part.output.cols).sum());
        let (operands, sizes) = ([self.x, first.row(0)], [self.m, n, self.k()]);
        let mut request = gemm::Request::plain(self.dtype, operands, first.output.y, sizes, workspace)?;
        request.invariant = self.invariant;
        let gemm = &mut request.gemm;
        (gemm.a.stride, gemm.b.stride) = (self.x_row_stride, first.weight.layout.stored_cols);
        (gemm.epilogue, gemm.output) = (self.epilogue, Output { cols: n, ..first.output });
        if self.experts().is_some() {
            (gemm.grouping, gemm.groups) = (Grouping::Rows, self.groups());
            gemm.b.group_stride = first.weight.buffer(Plane::Data).expert_stride;
        }
        Ok(request)
    }

    /// What GEMM wants for all the dense weights at once, since the pointers that say which are joined may be absent.
    ///
    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn workspace_bytes(&self, stream: Stream) -> Result<usize> {
        self.check()?;
        let n: i64 = self.parts.iter().filter(|part| part.is_dense()).map(|part| part.output.cols).sum();
        if n == 0 || self.invariant || self.experts().is_some() {
            return Ok(0);
        }
        let (y, sizes) = (self.parts[0].output.y, [self.m, n, self.k()]);
        gemm::Request::plain(self.dtype, [null(); 2], y, sizes, Workspace::NONE)?.workspace_bytes(stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::DType;
    use crate::ops::epilogue::params::{Element, Epilogue};
    use crate::ops::weight::{Layout, Weight};
    use std::ptr::without_provenance_mut;

    /// How many weights each launch takes, given each one's rows, address and output's address.
    fn launches(weights: [(i64, usize, usize); 3]) -> Vec<usize> {
        let parts = weights.map(|(rows, at, y)| {
            let layout = Layout { dtype: Some(DType::BF16), ..Layout::matrix(Format::Dense, rows, 64, 0) };
            let weight = Weight::placed(&layout.checked().unwrap(), without_provenance_mut(at), usize::MAX).unwrap();
            Part { weight, output: Output::plain(without_provenance_mut(y), rows, 100) }
        });
        let request = Request {
            x: null(),
            dtype: DType::BF16,
            m: 2,
            x_row_stride: 64,
            row_ends: null(),
            epilogue: Epilogue::plain(Element::BF16),
            parts: &parts,
            invariant: false,
            solver: None,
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
