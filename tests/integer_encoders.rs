//! Quantizing to Q4_0, Q8_0 and group-wise integers.

use crate::reference::integer_encoders::ggml_block;
use crate::reference::integers::{Order, Packed, Scheme, Zeros};
use crate::reference::{Float, ggml};
use crate::support::convert::{Placement, check_decoding, quantize_args};
use crate::support::sample::format_named;
use crate::support::{Backend, Buffer, Grid, POISON, data, fails, made, ok, ran, solver_name, tag};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;

cases! {
    ggml_blocks_are_those_of_the_gguf_package,
    any_ggml_shape_matches_the_reference,
    any_group_and_shape_matches_the_reference,
    long_groups_match_the_reference,
    extreme_blocks_match_the_reference,
    values_on_and_beside_each_tie,
    a_group_comes_back_within_half_a_step,
    the_typed_forms_match_the_reference,
    a_layout_that_cannot_be_encoded_is_refused,
}

const Q8_0: Target = Target::Ggml(0);
const Q4_0: Target = Target::Ggml(1);
/// Experts are this many bytes apart from one another.
const GAP: usize = 16;

#[derive(Clone, Copy, Debug)]
enum Target {
    /// An index into `ggml::TYPES`.
    Ggml(usize),
    Groups(Scheme),
}

/// Each way to store codes and zero points.
fn schemes(group: usize, scale: Float) -> Vec<Scheme> {
    let kinds = [("ct_packed", 4), ("ct_packed", 8), ("ct_int8", 8)].into_iter();
    let with_zeros = |(name, bits)| {
        [Zeros::None, Zeros::Packed, Zeros::Bytes].map(|zeros| Scheme {
            name,
            bits,
            group,
            zeros,
            order: Order::Plain,
            scale,
        })
    };
    kinds.flat_map(with_zeros).filter(|scheme| scheme.name == "ct_packed" || scheme.zeros != Zeros::Packed).collect()
}

impl Target {
    fn encode(self, values: &[f32], cols: usize) -> Packed {
        let kind = match self {
            Self::Ggml(index) => ggml::TYPES[index],
            Self::Groups(scheme) => return scheme.encode(values, cols),
        };
        let blocks: Vec<_> = values.chunks(32).map(|block| ggml_block(kind.name, block)).collect();
        let values = blocks.iter().flat_map(|block| (0..32).map(|j| kind.value(block, j))).collect();
        Packed { planes: [blocks.concat(), Vec::new(), Vec::new(), Vec::new()], values }
    }

    /// A descriptor with no shape and no pointers, and the element sizes of its codes, scales and zero points.
    fn describe(self) -> (mxp_weight, [usize; 3]) {
        let blank = made(|weight, size| unsafe { mxp_weight_init(weight, size) });
        let scheme = match self {
            Self::Ggml(index) => {
                return (mxp_weight { format: format_named(ggml::TYPES[index].name), ..blank }, [1; 3]);
            }
            Self::Groups(scheme) => scheme,
        };
        let in_words = scheme.name == "ct_packed";
        let weight = mxp_weight {
            format: format_named(scheme.name),
            bits: if in_words { scheme.bits as i32 } else { 0 },
            blocksize: scheme.group as i64,
            scale_dtype: tag(scheme.scale),
            zero_dtype: [0, MXP_DTYPE_I32, MXP_DTYPE_I8][scheme.zeros as usize],
            ..blank
        };
        (weight, [if in_words { 4 } else { 1 }, scheme.scale.size(), if scheme.zeros == Zeros::Packed { 4 } else { 1 }])
    }
}

/// Poisoned buffers to quantize into, and the bytes that they should get.
struct Output {
    weight: mxp_weight,
    buffers: [Buffer; 3],
    expected: [Vec<u8>; 3],
}

impl Output {
    fn new(backend: &Backend, target: Target, matrices: &[Packed], [rows, cols]: [usize; 2], shift: usize) -> Self {
        let (described, sizes) = target.describe();
        let plane = |i: usize| matrices.iter().map(|matrix| matrix.planes[i].clone()).collect::<Vec<_>>();
        let expected = [0, 1, 2].map(|i| plane(i).join(&[POISON; GAP][..]));
        let buffers = [0, 1, 2].map(|i| Buffer::poisoned(backend, expected[i].len(), shift * sizes[i]));
        let stride = |i: usize| ((matrices[0].planes[i].len() + GAP) / sizes[i]) as i64;
        let weight = mxp_weight {
            experts: matrices.len() as i64,
            rows: rows as i64,
            cols: cols as i64,
            data: buffers[0].ptr(),
            scales: buffers[1].ptr(),
            zeros: buffers[2].ptr(),
            data_expert_stride: stride(0),
            scales_expert_stride: stride(1),
            zeros_expert_stride: stride(2),
            ..described
        };
        Self { weight, buffers, expected }
    }

    #[track_caller]
    fn assert_written(&self, what: &str) {
        for (i, plane) in ["codes", "scales", "zero points"].into_iter().enumerate().rev() {
            let actual = self.buffers[i].read();
            let wrong: Vec<_> = actual.iter().zip(&self.expected[i]).enumerate().filter(|(_, (a, b))| a != b).collect();
            let first = &wrong[..wrong.len().min(6)];
            assert!(wrong.is_empty(), "{what}: {} bytes of the {plane} differ: {first:x?}", wrong.len());
        }
    }
}

/// Checks that every solver that applies writes the reference's bytes, and that they decode to its values, which it
/// returns. `values` holds a matrix of this shape for each expert.
#[track_caller]
fn check(
    backend: &Backend,
    target: Target,
    shape: [usize; 2],
    float: Float,
    place: Placement,
    values: &[f32],
) -> Vec<f32> {
    let [rows, cols] = shape;
    let matrices: Vec<_> = values.chunks(rows * cols).map(|values| target.encode(values, cols)).collect();
    let decoded: Vec<f32> = matrices.iter().flat_map(|matrix| matrix.values.clone()).collect();
    let input = Grid::new(backend, float, [values.len() / cols, cols], Some(values), place.padding, place.shift);
    for solver in backend.solvers(c"quantize") {
        let out = Output::new(backend, target, &matrices, shape, place.shift);
        let args = mxp_quantize_args { solver, ..quantize_args(&out.weight, float, &input) };
        if ran(c"quantize", unsafe { mxp_quantize(&args, backend.stream) }, solver) {
            out.assert_written(&format!("{} from {float:?} {shape:?} at {place:?} to {target:?}", solver_name(solver)));
        }
        if solver.is_null() {
            check_decoding(backend, &out.weight, Float::F32, Placement::TIGHT, &decoded);
        }
    }
    decoded
}

/// Values whose size changes from one stretch to the next.
fn varied(float: Float, count: usize, seed: u64) -> Vec<f32> {
    let values = data::values(float, count, seed).into_iter().enumerate();
    values.map(|(i, value)| float.round(value * 0.5f32.powi((i / 48 % 7) as i32))).collect()
}

fn ggml_blocks_are_those_of_the_gguf_package(backend: &Backend) {
    let tensors = data::tensors("gguf_encoded");
    let values = Float::F32.values(&tensors["input"]);
    for (target, name) in [(Q4_0, "q4_0"), (Q8_0, "q8_0")] {
        assert_eq!(target.encode(&values, 32).planes[0], tensors[name], "{name}");
        check(backend, target, [values.len() / 32, 32], Float::F32, Placement::TIGHT, &values);
    }
}

fn any_ggml_shape_matches_the_reference(backend: &Backend) {
    let shape = (1..4usize, 1..70usize, 1..20usize);
    let rest = (select(vec![Q4_0, Q8_0]), select(Float::ALL.to_vec()), select(Placement::ALL.to_vec()), any::<u64>());
    data::property(64, (shape, rest), |((experts, rows, blocks), (target, float, place, seed))| {
        check(backend, target, [rows, 32 * blocks], float, place, &varied(float, experts * rows * 32 * blocks, seed));
    });
}

fn any_group_and_shape_matches_the_reference(backend: &Backend) {
    let every =
        [0, 8, 24, 32, 96, 128, 1000].into_iter().flat_map(|group| Float::ALL.map(|scale| schemes(group, scale)));
    let odd_groups = [1, 7].into_iter().flat_map(|group| schemes(group, Float::BF16));
    let all: Vec<_> = every.flatten().chain(odd_groups.filter(|scheme| scheme.name == "ct_int8")).collect();
    let shape = (1..3usize, 1..30usize, prop_oneof![1..300usize, select(vec![16, 128, 400, 576])]);
    let rest = (select(all), select(Float::ALL.to_vec()), select(Placement::ALL.to_vec()), any::<u64>());
    data::property(256, (shape, rest), |((experts, rows, cols), (scheme, float, place, seed))| {
        check(backend, Target::Groups(scheme), [rows, cols], float, place, &varied(float, experts * rows * cols, seed));
    });
}

/// Groups of 1024 values, and of more than a warp holds. Each row's extremes are in its last columns.
fn long_groups_match_the_reference(backend: &Backend) {
    for (group, cols) in [(1024, 2064), (0, 4112), (4104, 8301)] {
        for (scheme, float) in schemes(group, Float::F16).into_iter().zip(Float::ALL.into_iter().cycle()) {
            let mut values = varied(float, 9 * cols, 2);
            values.chunks_mut(cols).for_each(|row| row[cols - 2..].copy_from_slice(&[-4.0, 5.0]));
            check(backend, Target::Groups(scheme), [9, cols], float, Placement::TIGHT, &values);
        }
    }
}

fn extreme_blocks_match_the_reference(backend: &Backend) {
    for float in Float::ALL {
        let values = data::extreme_blocks(float, 32);
        let groups = Float::ALL.into_iter().flat_map(|scale| schemes(32, scale)).map(Target::Groups);
        for target in groups.chain([Q4_0, Q8_0]) {
            let decoded = check(backend, target, [values.len() / 32, 32], float, Placement::TIGHT, &values);
            for (block, decoded) in values.chunks(32).zip(decoded.chunks(32)) {
                let is_finite = block.iter().all(|value| value.is_finite());
                assert!(is_finite || decoded.iter().all(|value| value.is_nan()), "{target:?}");
            }
        }
    }
}

/// Each block starts with the two values that set its scale, which is 1 or has an inexact reciprocal.
fn values_on_and_beside_each_tie(backend: &Backend) {
    let groups = schemes(32, Float::F32).into_iter().map(|scheme| {
        let most = (1 << scheme.bits) as f32 / 2.0 - 0.5;
        (Target::Groups(scheme), if scheme.zeros == Zeros::None { [-most, most] } else { [-3.0, 2.0 * most - 3.0] })
    });
    for (target, [low, high]) in groups.chain([(Q4_0, [-8.0, 8.0]), (Q8_0, [-127.0, 127.0])]) {
        let ties: Vec<f32> = (-256..256).map(|i| i as f32 + 0.5).filter(|&tie| low < tie && tie < high).collect();
        let mut values = Vec::new();
        for scale in [1.0, 0.3, 1.9999999, 1.7e-3] {
            for ties in ties.chunks(10) {
                values.extend([low * scale, high * scale]);
                values.extend(ties.iter().map(|tie| tie * scale).flat_map(|tie| [tie.next_down(), tie, tie.next_up()]));
                values.resize(values.len().next_multiple_of(32), 0.0);
            }
        }
        check(backend, target, [values.len() / 32, 32], Float::F32, Placement::TIGHT, &values);
    }
}

fn a_group_comes_back_within_half_a_step(backend: &Backend) {
    let values: Vec<f32> = data::values(Float::F32, 16 * 128, 3).iter().map(|value| value + 1.0).collect();
    for scheme in schemes(128, Float::F32) {
        let decoded = check(backend, Target::Groups(scheme), [4, 512], Float::F32, Placement::TIGHT, &values);
        for (group, decoded) in values.chunks(128).zip(decoded.chunks(128)) {
            let low = group.iter().copied().fold(0.0, f32::min);
            let high = group.iter().copied().fold(0.0, f32::max);
            let range = if scheme.zeros == Zeros::None { 2.0 * high.max(-low) } else { high - low };
            let bound = range / ((1 << scheme.bits) - 1) as f32 / 2.0 + 2.0 * range * f32::EPSILON;
            assert!(group.iter().zip(decoded).all(|(value, back)| (value - back).abs() <= bound), "{scheme:?}");
        }
    }
}

fn the_typed_forms_match_the_reference(backend: &Backend) {
    let values = varied(Float::BF16, 20 * 160, 4);
    let input = Buffer::new(backend, &Float::BF16.bytes(&values), 0);
    let typed = |scheme: &Scheme| scheme.name == "ct_int8" || scheme.zeros != Zeros::Bytes;
    for target in schemes(64, Float::F16).into_iter().filter(typed).map(Target::Groups).chain([Q4_0, Q8_0]) {
        let out = Output::new(backend, target, &[target.encode(&values, 160)], [20, 160], 0);
        let mxp_weight { format, rows: n, cols: k, data, scales, bits, blocksize, scale_dtype, .. } = out.weight;
        let zeros = if out.weight.zero_dtype == 0 { std::ptr::null_mut() } else { out.weight.zeros };
        let (x, stream) = (input.ptr(), backend.stream);
        ok(unsafe {
            match format {
                MXP_FORMAT_Q4_0 => mxp_quantize_bf16_q4_0(x, data, n, k, stream),
                MXP_FORMAT_Q8_0 => mxp_quantize_bf16_q8_0(x, data, n, k, stream),
                MXP_FORMAT_CT_INT8 => mxp_quantize_bf16_ct_int8(
                    x,
                    data.cast(),
                    scales,
                    zeros.cast(),
                    n,
                    k,
                    blocksize,
                    scale_dtype,
                    stream,
                ),
                _ => mxp_quantize_bf16_ct_packed(
                    x,
                    data.cast(),
                    scales,
                    zeros.cast(),
                    n,
                    k,
                    bits.into(),
                    blocksize,
                    scale_dtype,
                    stream,
                ),
            }
        });
        out.assert_written(&format!("{target:?}"));
    }
}

fn a_layout_that_cannot_be_encoded_is_refused(backend: &Backend) {
    let values = varied(Float::F32, 8 * 64, 5);
    let input = Grid::new(backend, Float::F32, [8, 64], Some(&values), 0, 0);
    let target = Target::Groups(schemes(32, Float::F16)[0]);
    let out = Output::new(backend, target, &[target.encode(&values, 64)], [8, 64], 0);
    let index = Buffer::of(backend, &[0i32; 64]);
    for (weight, words) in [
        (mxp_weight { bits: 3, ..out.weight }, "weight.bits is 3"),
        (mxp_weight { blocksize: 36, ..out.weight }, "weight.blocksize is 36"),
        (mxp_weight { block_rows: 2, ..out.weight }, "weight.block_rows is 2"),
        (mxp_weight { indexed_groups: 2, group_index: index.ptr(), ..out.weight }, "weight.indexed_groups is 2"),
    ] {
        let status = unsafe { mxp_quantize(&quantize_args(&weight, Float::F32, &input), backend.stream) };
        fails(status, MXP_UNSUPPORTED, &[words]);
    }
    let rounding = mxp_quantize_args { round_scales_up: 1, ..quantize_args(&out.weight, Float::F32, &input) };
    fails(unsafe { mxp_quantize(&rounding, backend.stream) }, MXP_INVALID_ARGUMENT, &["round_scales_up"]);
    assert!(out.buffers.iter().all(Buffer::is_untouched));
}
