//! Quantizing.

use super::*;

const NAN: f32 = f32::from_bits(0x7FFF_FFFF);

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub round_up: bool,
    pub tensor_scale: Option<f32>,
}

fn power_of_two_at_least(value: f32) -> u8 {
    (0..255).find(|&code| e8m0(code) >= value).unwrap()
}

fn block_maxima(spec: &Spec, values: &[f32]) -> Vec<f32> {
    let mut maxima = vec![0f32; spec.blocks()];
    for (index, value) in values.iter().enumerate() {
        let most = &mut maxima[spec.block_of(index)];
        *most = if value.is_nan() || most.is_nan() { NAN } else { most.max(value.abs()) };
    }
    maxima
}

fn absmax_code(format: Format, table: &[f32], value: f32, absmax: f32) -> u8 {
    let boost = if (1.0 / absmax).is_finite() { 1.0 } else { 2f32.powi(64) };
    let y = value * boost * (1.0 / (absmax * boost));
    let y = if y.is_nan() { 0.0 } else { y };
    match format {
        Format::Nf4 => NF4.windows(2).filter(|pair| (((pair[0] + pair[1]) / 2.0) as f32) < y).count() as u8,
        Format::Fp4 => {
            FP4_STEPS.iter().rfind(|step| step.0 < y.abs()).map_or(0, |step| step.1) | u8::from(y < 0.0) << 3
        }
        _ => nearest(y, 256, |code| table[usize::from(code)]),
    }
}

fn scale_bytes(format: Format, absmax: f32, tensor_scale: f32, round_up: bool) -> Vec<u8> {
    match format {
        Format::Fp8 if !absmax.is_finite() => NAN.to_le_bytes().into(),
        Format::Fp8 if round_up => e8m0(power_of_two_at_least(absmax.max(1e-4) / 448.0)).to_le_bytes().into(),
        Format::Fp8 => (absmax.max(1e-4) / 448.0).to_le_bytes().into(),
        Format::Mxfp4 if !absmax.is_finite() => vec![255],
        Format::Mxfp4 if round_up => vec![power_of_two_at_least(absmax / 6.0)],
        Format::Mxfp4 => vec![(f64::from(absmax).log2().floor() - 2.0 + 127.0).max(0.0) as u8],
        Format::Nvfp4 if !absmax.is_finite() => vec![0x7F],
        Format::Nvfp4 => match absmax / (6.0 * tensor_scale) {
            scale if scale > 0.0 => vec![to_e4m3(scale.clamp(1.0 / 512.0, 448.0))],
            _ => vec![to_e4m3(1.0)],
        },
        _ => absmax.to_le_bytes().into(),
    }
}

fn encode_matrix(spec: Spec, values: &[f32], table: &[f32], options: Options) -> Matrix {
    let (format, maxima) = (spec.format, block_maxima(&spec, values));
    let largest = values.iter().filter(|value| value.is_finite()).fold(0f32, |most, value| most.max(value.abs()));
    let scalar = if format == Format::Nvfp4 { options.tensor_scale.unwrap_or(largest / (6.0 * 448.0)) } else { 0.0 };
    let scales = maxima.iter().flat_map(|&absmax| scale_bytes(format, absmax, scalar, options.round_up)).collect();
    let matrices = vec![Matrix { scales, scalar, ..Matrix::default() }];
    let mut plain = Stored { spec: Spec { nested: false, ..spec }, matrices, table: Vec::new() };
    let code = |index: usize| {
        let (value, scale) = (values.get(index).copied().unwrap_or(0.0), plain.scale(0, spec.block_of(index)));
        match format {
            Format::Fp8 => to_e4m3(value / scale),
            Format::Mxfp4 | Format::Nvfp4 if (value / scale).is_nan() => u8::from(value < 0.0) << 3,
            Format::Mxfp4 | Format::Nvfp4 => {
                nearest((value / scale).abs().min(6.0), 8, e2m1) | u8::from(value < 0.0) << 3
            }
            _ => absmax_code(format, table, value, scale),
        }
    };
    let pair = |index| code(index) << spec.nibble_shift(index) | code(index + 1) << spec.nibble_shift(index + 1);
    let data = if spec.is_4bit() {
        (0..values.len()).step_by(2).map(pair).collect()
    } else {
        (0..values.len()).map(code).collect()
    };
    let matrix = Matrix { data, ..plain.matrices.remove(0) };
    if !spec.nested {
        return matrix;
    }
    let mean = (maxima.iter().copied().map(f64::from).sum::<f64>() / maxima.len() as f64) as f32;
    let centred: Vec<f32> = maxima.iter().map(|absmax| absmax - mean).collect();
    let second =
        encode_matrix(Spec { blocksize: 256, ..Spec::new(Format::Int8, 1, maxima.len()) }, &centred, table, options);
    let scalar = if mean.is_nan() { NAN } else { mean };
    Matrix { scales: second.data, nested_scales: Float::F32.values(&second.scales), scalar, ..matrix }
}

impl Stored {
    pub fn encode(spec: Spec, values: &[f32], table: &[f32], options: Options) -> Self {
        let matrices = values.chunks(spec.count()).map(|values| encode_matrix(spec, values, table, options)).collect();
        Self { spec, matrices, table: table.to_vec() }
    }
}
