//! bitsandbytes' 8-bit moments on the CPU. Each is an entry of a sorted table, times its block's absmax. Codes come and
//! go as floats, in their values' places.

/// The second moment's table: 0, 1, and for i in 0..7 the midpoints of 2^(i+1) equal parts of [0.1, 1], times 10^(i-6).
pub static UNSIGNED_TABLE: [f32; 256] = {
    let decades = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0];
    let mut table = [0.0; 256];
    let mut code: usize = 1;
    while code < 255 {
        let parts: usize = 1 << (code + 1).ilog2();
        let midpoint = 0.1 + 0.9 * ((code + 1 - parts) as f64 + 0.5) / parts as f64;
        table[code] = (midpoint * decades[parts.ilog2() as usize - 1]) as f32;
        code += 1;
    }
    table[255] = 1.0;
    table
};

pub fn decode(table: &[f32; 256], absmax: f32, block: &mut [f32]) {
    block.iter_mut().for_each(|code| *code = table[usize::from(*code as u8)] * absmax);
}

/// Returns the absmax. The codes are the nearest entries', but a negative m or a positive v never becomes 0.
pub fn encode(table: &[f32; 256], block: &mut [f32]) -> f32 {
    let absmax = block.iter().fold(0.0, |most: f32, value| most.max(value.abs()));
    let zero = table.partition_point(|&entry| entry < 0.0);
    for value in block {
        let unit = *value / absmax;
        let unit = if unit.is_nan() { 0.0 } else { unit };
        let above = table.partition_point(|&entry| entry < unit).clamp(1, 255);
        let nearest = above - usize::from(unit - table[above - 1] <= table[above] - unit);
        let code = match zero {
            0 if *value > 0.0 => nearest.max(1),
            1.. if *value < 0.0 => nearest.min(zero - 1),
            _ => nearest,
        };
        *value = code as f32;
    }
    absmax
}
