//! The random numbers of every operation. `cuda/tile/philox.cuh` gives the same words.

/// Philox 4x32 with ten rounds, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
pub fn philox(counter: [u64; 2], seed: u64) -> [u32; 4] {
    let mut words = [counter[0], counter[0] >> 32, counter[1], counter[1] >> 32].map(|word| word as u32);
    for round in 0..10u32 {
        let low = (seed as u32).wrapping_add(round.wrapping_mul(0x9E37_79B9));
        let high = ((seed >> 32) as u32).wrapping_add(round.wrapping_mul(0xBB67_AE85));
        let a = u64::from(words[0]) * 0xD251_1F53;
        let b = u64::from(words[2]) * 0xCD9E_8D57;
        words = [(b >> 32) as u32 ^ words[1] ^ low, b as u32, (a >> 32) as u32 ^ words[3] ^ high, a as u32];
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two of Random123's known answers.
    #[test]
    fn philox_gives_the_published_words() {
        assert_eq!(philox([0; 2], 0), [0x6627_E8D5, 0xE169_C58D, 0xBC57_AC4C, 0x9B00_DBD8]);
        assert_eq!(philox([u64::MAX; 2], u64::MAX), [0x408F_276D, 0x41C8_3B0E, 0xA20B_C7C6, 0x6D54_51FD]);
    }
}
