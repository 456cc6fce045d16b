//! A reference weight's buffers in a back end's memory, with their descriptor.

use super::{Backend, Buffer, made, memory::POISON};
use crate::reference::{Float, Format, Matrix, Spec, Stored, Window};
use mixprec::*;

/// A descriptor with no pointers.
pub fn describe(spec: &Spec) -> mxp_weight {
    let formats =
        [MXP_FORMAT_INT8, MXP_FORMAT_FP4, MXP_FORMAT_NF4, MXP_FORMAT_FP8_BLOCK, MXP_FORMAT_MXFP4, MXP_FORMAT_NVFP4];
    mxp_weight {
        format: formats[spec.format as usize],
        experts: if spec.experts > 1 { spec.experts as i64 } else { 0 },
        rows: spec.rows as i64,
        cols: spec.cols as i64,
        block_rows: spec.block_rows as i64,
        blocksize: spec.blocksize as i64,
        nested_blocksize: if spec.nested { 256 } else { 0 },
        ..made(|weight, size| unsafe { mxp_weight_init(weight, size) })
    }
}

/// Each expert's bytes of the data, the scales, the nested scales and the scalar.
fn planes(stored: &Stored) -> [Vec<Vec<u8>>; 4] {
    let has_scalar = stored.spec.nested || stored.spec.format == Format::Nvfp4;
    let each = |bytes: &dyn Fn(&Matrix) -> Vec<u8>| stored.matrices.iter().map(bytes).collect();
    [
        each(&|matrix| matrix.data.clone()),
        each(&|matrix| matrix.scales.clone()),
        each(&|matrix| Float::F32.bytes(&matrix.nested_scales)),
        each(&|matrix| if has_scalar { matrix.scalar.to_le_bytes().into() } else { Vec::new() }),
    ]
}

/// Experts are this many bytes apart from one another.
const GAP: usize = 16;

pub struct Uploaded {
    pub weight: mxp_weight,
    pub buffers: [Buffer; 4],
    _table: Buffer,
}

impl Uploaded {
    /// Every buffer starts `shift` elements past an aligned address.
    pub fn new(backend: &Backend, stored: &Stored, shift: usize) -> Self {
        Self::with(backend, stored, shift, |bytes| bytes)
    }

    /// Buffers of the same sizes, full of NaN, to quantize into.
    pub fn poisoned(backend: &Backend, stored: &Stored, shift: usize) -> Self {
        Self::with(backend, stored, shift, |bytes| vec![POISON; bytes.len()])
    }

    fn with(backend: &Backend, stored: &Stored, shift: usize, contents: fn(Vec<u8>) -> Vec<u8>) -> Self {
        let (planes, sizes) = (planes(stored), [1, if stored.spec.has_byte_scales() { 1 } else { 4 }, 4, 4]);
        let buffers: [_; 4] = std::array::from_fn(|i| {
            Buffer::new(backend, &contents(planes[i].join(&[POISON; GAP][..])), shift * sizes[i])
        });
        let stride = |i: usize| ((planes[i][0].len() + GAP) / sizes[i]) as i64;
        let table = Buffer::new(backend, &Float::F32.bytes(&stored.table), 4 * shift);
        let weight = mxp_weight {
            data: buffers[0].ptr(),
            scales: buffers[1].ptr(),
            nested_scales: buffers[2].ptr(),
            nested_offset: buffers[3].ptr(),
            tensor_scale: buffers[3].ptr(),
            code: table.ptr(),
            nested_code: table.ptr(),
            data_expert_stride: stride(0),
            scales_expert_stride: stride(1),
            nested_scales_expert_stride: stride(2),
            nested_offset_expert_stride: stride(3),
            tensor_scale_expert_stride: stride(3),
            ..describe(&stored.spec)
        };
        Self { weight, buffers, _table: table }
    }

    pub fn view(&self, Window { row, rows, col, cols }: Window) -> mxp_weight {
        made(|view, size| unsafe {
            mxp_weight_view(&self.weight, row as i64, rows as i64, col as i64, cols as i64, view, size)
        })
    }

    #[track_caller]
    pub fn assert_holds(&self, expected: &Stored, what: &str) {
        for ((buffer, expected), plane) in
            self.buffers.iter().zip(planes(expected)).zip(["data", "scales", "nested scales", "scalar"]).rev()
        {
            let (actual, expected) = (buffer.read(), expected.join(&[POISON; GAP][..]));
            let wrong: Vec<_> = actual.iter().zip(&expected).enumerate().filter(|(_, (a, b))| a != b).collect();
            assert!(
                wrong.is_empty(),
                "{what}: {} bytes of the {plane} differ; (index, (actual, expected)): {:x?}",
                wrong.len(),
                &wrong[..wrong.len().min(6)]
            );
        }
    }
}
