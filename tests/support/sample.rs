//! A random weight of any quantized format in a back end's memory, with its values as the reference decodes them.

use super::matmul::Operand;
use super::memory::POISON;
use super::{Backend, Buffer, Uploaded, data, describe, made, tag, text};
use crate::reference::integers::{Order, Scheme, Zeros};
use crate::reference::{Float, Format, Spec, e2m1, e4m3, ggml};
use mixprec::*;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use std::any::Any;
use std::fmt;

/// About the size of a model's weights.
const USUAL_SIZE: f32 = 0.125;
/// Experts are this many bytes apart from one another.
const GAP: usize = 16;

pub fn format_named(name: &str) -> mxp_format {
    (1..=u8::MAX.into()).find(|&format| text(mxp_format_name(format)) == name).unwrap()
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// Its shape is replaced.
    Planar(Spec),
    CtNvfp4,
    Ggml(ggml::Type),
    Integers(Scheme),
}

const fn scheme(name: &'static str, bits: usize, group: usize, zeros: Zeros, order: Order, scale: Float) -> Kind {
    Kind::Integers(Scheme { name, bits, group, zeros, order, scale })
}

const SCHEMES: [Kind; 21] = {
    use Float::{BF16, F16, F32};
    use Order::{Plain, Shuffled, Uneven};
    use Zeros::{Bytes, None, Packed};
    [
        scheme("gptq", 4, 128, Packed, Plain, F16),
        scheme("gptq", 4, 32, Packed, Shuffled, F16),
        scheme("gptq", 8, 0, Packed, Plain, F16),
        scheme("gptq", 3, 64, Packed, Plain, F16),
        scheme("gptq", 2, 16, Packed, Uneven, F16),
        scheme("gptq_v2", 2, 128, Packed, Plain, BF16),
        scheme("gptq_v2", 4, 128, Packed, Shuffled, F16),
        scheme("gptq_v2", 8, 64, Packed, Shuffled, F16),
        scheme("gptq_v2", 4, 64, Packed, Uneven, F16),
        scheme("awq", 4, 128, Packed, Plain, F16),
        scheme("awq", 4, 32, Packed, Plain, F16),
        scheme("ct_packed", 4, 128, None, Plain, BF16),
        scheme("ct_packed", 4, 64, Packed, Shuffled, F32),
        scheme("ct_packed", 4, 32, Bytes, Plain, BF16),
        scheme("ct_packed", 4, 96, Packed, Plain, F16),
        scheme("ct_packed", 8, 0, None, Plain, BF16),
        scheme("ct_packed", 5, 64, Packed, Plain, BF16),
        scheme("ct_packed", 1, 32, None, Plain, BF16),
        scheme("ct_int8", 8, 0, None, Plain, BF16),
        scheme("ct_int8", 8, 32, Bytes, Plain, F32),
        scheme("llm_int8", 8, 0, None, Plain, F32),
    ]
};

impl Kind {
    /// GGUF's and the integer formats, in each of their variants.
    pub fn integers() -> impl Iterator<Item = Self> {
        ggml::TYPES.map(Self::Ggml).into_iter().chain(SCHEMES)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Spec::every_kind(0, 0).into_iter().map(Self::Planar).chain([Self::CtNvfp4]).chain(Self::integers())
    }

    pub fn format(self) -> mxp_format {
        match self {
            Self::Planar(spec) => describe(&spec).format,
            Self::CtNvfp4 => MXP_FORMAT_CT_NVFP4,
            Self::Ggml(ggml::Type { name, .. }) | Self::Integers(Scheme { name, .. }) => format_named(name),
        }
    }

    /// The fewest columns from `cols` up that it can have.
    pub fn round_up(self, cols: usize) -> usize {
        cols.next_multiple_of(if let Self::Ggml(kind) = self { kind.values } else { 32 })
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Planar(spec) => spec.fmt(to),
            Self::CtNvfp4 => to.write_str("ct_nvfp4"),
            Self::Ggml(kind) => to.write_str(kind.name),
            Self::Integers(scheme) => scheme.fmt(to),
        }
    }
}

pub struct Sample {
    pub weight: mxp_weight,
    pub values: Vec<f32>,
    _memory: Box<dyn Any>,
}

impl Sample {
    /// The shape is experts, rows and columns. Each buffer starts `shift` elements past an aligned address.
    pub fn new(backend: &Backend, kind: Kind, shape: [usize; 3], shift: usize) -> Self {
        Self::of_size(backend, kind, shape, shift, USUAL_SIZE)
    }

    /// For GGUF's and the integer formats, `size` is about that of the values.
    pub fn of_size(backend: &Backend, kind: Kind, shape: [usize; 3], shift: usize, size: f32) -> Self {
        let [experts, rows, cols] = shape;
        let mut rng = SmallRng::seed_from_u64((rows * cols + shift) as u64);
        let blank = mxp_weight {
            format: kind.format(),
            experts: if experts > 1 { experts as i64 } else { 0 },
            rows: rows as i64,
            cols: cols as i64,
            ..made(|weight, size| unsafe { mxp_weight_init(weight, size) })
        };
        match kind {
            Kind::Planar(spec) => {
                let stored = data::weight(Spec { experts, rows, cols, ..spec }, 1);
                let uploaded = Uploaded::new(backend, &stored, shift);
                Self { weight: uploaded.weight, values: stored.values(stored.whole()), _memory: Box::new(uploaded) }
            }
            Kind::CtNvfp4 => Self::ct_nvfp4(backend, Spec { experts, ..Spec::new(Format::Nvfp4, rows, cols) }, shift),
            Kind::Ggml(kind) => {
                let count = rows * cols / kind.values;
                let blocks: Vec<_> = (0..experts * count).map(|_| kind.random_block(&mut rng, size)).collect();
                let values = blocks.iter().flat_map(|block| (0..kind.values).map(|j| kind.value(block, j))).collect();
                let memory = Buffer::new(backend, &blocks.concat(), shift);
                let weight =
                    mxp_weight { data: memory.ptr(), data_expert_stride: (count * kind.bytes) as i64, ..blank };
                Self { weight, values, _memory: Box::new(memory) }
            }
            Kind::Integers(scheme) => {
                let matrices: Vec<_> = (0..experts).map(|_| scheme.random(&mut rng, [rows, cols], size)).collect();
                let in_words = !scheme.name.ends_with("int8");
                let sizes = [
                    if in_words { 4 } else { 1 },
                    scheme.scale.size(),
                    if scheme.zeros == Zeros::Packed { 4 } else { 1 },
                    4,
                ];
                let buffers: [_; 4] = std::array::from_fn(|i| {
                    let parts: Vec<_> = matrices.iter().map(|matrix| matrix.planes[i].clone()).collect();
                    Buffer::new(backend, &parts.join(&[POISON; GAP][..]), shift * sizes[i])
                });
                let stride = |i: usize| ((matrices[0].planes[i].len() + GAP) / sizes[i]) as i64;
                let weight = mxp_weight {
                    bits: if in_words { scheme.bits as i32 } else { 0 },
                    blocksize: scheme.group as i64,
                    scale_dtype: tag(scheme.scale),
                    zero_dtype: [0, MXP_DTYPE_I32, MXP_DTYPE_I8][scheme.zeros as usize],
                    indexed_groups: if scheme.order == Order::Plain { 0 } else { cols.div_ceil(scheme.group) as i64 },
                    even_groups: (scheme.order == Order::Shuffled).into(),
                    data: buffers[0].ptr(),
                    scales: buffers[1].ptr(),
                    zeros: buffers[2].ptr(),
                    group_index: buffers[3].ptr(),
                    data_expert_stride: stride(0),
                    scales_expert_stride: stride(1),
                    zeros_expert_stride: stride(2),
                    group_index_expert_stride: stride(3),
                    ..blank
                };
                let values = matrices.into_iter().flat_map(|matrix| matrix.values).collect();
                Self { weight, values, _memory: Box::new(buffers) }
            }
        }
    }

    /// NVFP4's buffers, under global scales whose reciprocals are inexact.
    fn ct_nvfp4(backend: &Backend, spec: Spec, shift: usize) -> Self {
        let mut stored = data::weight(spec, 1);
        let mut values = Vec::new();
        for (expert, matrix) in stored.matrices.iter_mut().enumerate() {
            matrix.scalar = 21011.0 + 4000.0 * expert as f32;
            let code = |index: usize| matrix.data[index / 2] >> (4 * (index % 2)) & 15;
            let scale = |index: usize| e4m3(matrix.scales[index / 16]) / matrix.scalar;
            values.extend((0..spec.count()).map(|index| e2m1(code(index)) * scale(index)));
        }
        assert!(values.iter().any(|value| value.to_bits() == (-0f32).to_bits()));
        let uploaded = Uploaded::new(backend, &stored, shift);
        let weight = mxp_weight { format: MXP_FORMAT_CT_NVFP4, ..uploaded.weight };
        Self { weight, values, _memory: Box::new(uploaded) }
    }

    /// What a call makes of an operand in memory of `bytes`.
    fn rewritten(
        backend: &Backend,
        operand: &Operand,
        bytes: usize,
        call: unsafe extern "C" fn(
            *const mxp_weight,
            *mut std::ffi::c_void,
            usize,
            *mut mxp_weight,
            usize,
            mxp_stream,
        ) -> mxp_status,
    ) -> Self {
        let memory = Buffer::poisoned(backend, bytes, 0);
        let weight = made(|out, size| unsafe { call(&operand.weight, memory.ptr(), bytes, out, size, backend.stream) });
        memory.check_guards();
        Self { weight, values: operand.values.clone(), _memory: Box::new(memory) }
    }

    pub fn copied(backend: &Backend, operand: &Operand) -> Self {
        let bytes = made(|bytes, _| unsafe { mxp_weight_size(&operand.weight, bytes) });
        Self::rewritten(backend, operand, bytes, mxp_weight_copy)
    }

    pub fn sharded(backend: &Backend, operand: &Operand) -> Self {
        let bytes = made(|bytes, _| unsafe { mxp_weight_shard_size(&operand.weight, bytes) });
        Self::rewritten(backend, operand, bytes, mxp_weight_shard)
    }

    pub fn repacked(backend: &Backend, operand: &Operand) -> Self {
        let bytes: usize = made(|bytes, _| unsafe { mxp_weight_repack_size(&operand.weight, backend.stream, bytes) });
        let stored: usize = made(|bytes, _| unsafe { mxp_weight_size(&operand.weight, bytes) });
        assert!(100 * bytes <= 115 * stored);
        Self::rewritten(backend, operand, bytes, mxp_weight_repack)
    }

    pub fn whole(&self) -> Operand {
        Operand { weight: self.weight, values: self.values.clone() }
    }

    /// Of every expert.
    pub fn view(&self, window: [usize; 4]) -> Operand {
        self.whole().view(window)
    }
}

impl Operand {
    pub fn view(&self, [row, rows, col, cols]: [usize; 4]) -> Operand {
        let weight = made(|view, size| unsafe {
            mxp_weight_view(&self.weight, row as i64, rows as i64, col as i64, cols as i64, view, size)
        });
        let lines = self.values.chunks(self.weight.cols as usize).enumerate();
        let kept = lines.filter(|(i, _)| (row..row + rows).contains(&(i % self.weight.rows as usize)));
        Operand { weight, values: kept.flat_map(|(_, line)| &line[col..][..cols]).copied().collect() }
    }
}
