//! The 8-bit floats of the OCP specifications.

pub const E4M3_MAX: f32 = 448.0;
pub const E4M3_NAN: u8 = 0x7F;
pub const E8M0_NAN: u8 = 0xFF;

/// Every E4M3 value, by code.
pub static E4M3: [f32; 256] = {
    let mut table = [f32::NAN; 256];
    let mut code = 0;
    while code < E4M3_NAN as usize {
        // Aligned with f32's fields, the code is its value times 2^(7 - 127), subnormals included.
        table[code] = f32::from_bits((code as u32) << 20) * f32::from_bits((127 + 120) << 23);
        table[code | 0x80] = -table[code];
        code += 1;
    }
    table
};

/// Rounds to nearest even and saturates at ±448. Any NaN becomes [`E4M3_NAN`].
#[inline(always)]
pub fn to_e4m3(value: f32) -> u8 {
    let magnitude = value.abs().min(E4M3_MAX);
    let bits = magnitude.to_bits();
    let normal = (bits.wrapping_add(0x7_FFFF + (bits >> 20 & 1)) >> 20).wrapping_sub(120 << 3);
    // At 2^14 an f32's last place is 2^-9, E4M3's subnormal step, so the addition does the rounding.
    let subnormal = (magnitude + 16384.0).to_bits() & 0xF;
    let code = if magnitude < 1.0 / 64.0 { subnormal } else { normal };
    if value.is_nan() { E4M3_NAN } else { (code | value.to_bits() >> 24 & 0x80) as u8 }
}

/// Every E8M0 value, by code.
pub static E8M0: [f32; 256] = {
    let mut table = [0.0; 256];
    let mut code = 0;
    while code < table.len() {
        table[code] = from_e8m0(code as u8);
        code += 1;
    }
    table
};

/// 2^(code - 127).
#[inline(always)]
pub const fn from_e8m0(code: u8) -> f32 {
    match code {
        0 => f32::from_bits(1 << 22),
        E8M0_NAN => f32::NAN,
        _ => f32::from_bits((code as u32) << 23),
    }
}

/// The code of the smallest E8M0 value that is not below `value`, which is finite and not negative.
#[inline(always)]
pub fn to_e8m0_rounding_up(value: f32) -> u8 {
    if value <= from_e8m0(0) { 0 } else { (value.to_bits().wrapping_add(0x7F_FFFF) >> 23) as u8 }
}
