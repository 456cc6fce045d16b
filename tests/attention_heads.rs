//! Attention whose values have a size of their own: DeepSeek's MLA, wide heads and odd ones.

use crate::reference::attention::Type::{BF16, E4M3, F16, F32};
use crate::support::Backend;
use crate::support::attention::PageLayout::{ChunkedKeys, HeadsFirst, SlotsFirst};
use crate::support::attention::{Layout, Paged, Setup, Tree, mixed_lengths, pages};
use mixprec::*;

cases! {
    values_may_be_narrower_or_wider_than_keys,
    deepseeks_prefill,
    heads_of_512,
    latent_decoding,
    latent_attention_in_any_layout,
    latent_attention_takes_the_options,
    latent_decoding_splits_long_contexts: heavy,
    fp8_values_of_their_own_size,
}

fn values_may_be_narrower_or_wider_than_keys(backend: &Backend) {
    let sizes = [(96, 64), (64, 128), (128, 256), (256, 64), (40, 24), (37, 5), (8, 301), (320, 136), (1, 2048)];
    for (i, (dim, value_dim)) in sizes.into_iter().enumerate() {
        let dtype = [BF16, F16, BF16, F32][i % 4];
        let lengths = if value_dim > 1000 { [9, 40] } else { [135, 170] };
        Setup { value_dim, causal: i % 2 == 0, ..Setup::new(dtype, &[lengths], [2, 1], dim) }.check(backend);
        let step = Setup::step(dtype, &[[1, 600], [lengths[0] / 2, 80], [3, 30]], [2, 1], dim);
        let paged = pages(dtype, 16, [ChunkedKeys, SlotsFirst][i.min(1)]);
        Setup { value_dim, values_in_keys: i > 0 && value_dim < dim, paged, ..step }.check(backend);
        Setup { value_dim, ..Setup::new(dtype, &[[1, 300]; 2], [4, 2], dim) }.check(backend);
    }
}

fn deepseeks_prefill(backend: &Backend) {
    let plain = |dtype, lengths: &[[usize; 2]]| Setup { value_dim: 128, ..Setup::new(dtype, lengths, [2, 2], 192) };
    Setup { causal: true, ..plain(BF16, &[[300, 300]]) }.check(backend);
    Setup { layout: Layout::Sliced, ..plain(F16, &[[129, 260], [129, 17]]) }.check(backend);
    Setup { softcap: 2.0, window: [70, 9], shift: 1, ..plain(F16, &[[70, 200]]) }.check(backend);
    let step = Setup { value_dim: 128, ..Setup::step(BF16, &mixed_lengths(0, 7, [140, 200]), [2, 2], 192) };
    step.check(backend);
    Setup { paged: None, ..step }.check(backend);
}

fn heads_of_512(backend: &Backend) {
    Setup { causal: true, ..Setup::new(BF16, &[[200, 200]], [2, 1], 512) }.check(backend);
    Setup { layout: Layout::Sliced, ..Setup::new(F16, &[[65, 130], [65, 9]], [2, 2], 512) }.check(backend);
    Setup { window: [90, 0], softcap: 2.0, ..Setup::step(F16, &mixed_lengths(1, 6, [40, 200]), [4, 1], 512) }
        .check(backend);
    Setup::step(BF16, &[[1, 1500], [1, 70]], [8, 2], 512).check(backend);
    Setup { value_dim: 384, ..Setup::new(BF16, &[[70, 100]], [1, 1], 448) }.check(backend);
}

fn latent_decoding(backend: &Backend) {
    for (heads, queries, keys) in
        [(16, 1, 700), (16, 2, 300), (16, 3, 129), (16, 4, 200), (64, 1, 260), (64, 3, 70), (128, 1, 193), (128, 2, 65)]
    {
        let step = Setup::latent([F16, BF16][queries % 2], &[[queries, keys], [queries, 5]], heads);
        Setup { layout: Layout::Sliced, ..step }.check(backend);
    }
    Setup::latent(BF16, &[[4, 66], [0, 9], [1, 1], [1, 0], [1, 64]], 128).check(backend);
}

fn latent_attention_in_any_layout(backend: &Backend) {
    let step = Setup::latent(BF16, &[[1, 270], [0, 0], [2, 64], [9, 30], [1, 7]], 16);
    for (dtype, page_size, layout) in [
        (BF16, 1, SlotsFirst),
        (BF16, 16, HeadsFirst),
        (BF16, 48, SlotsFirst),
        (BF16, 256, HeadsFirst),
        (E4M3, 64, SlotsFirst),
    ] {
        Setup { paged: pages(dtype, page_size, layout), ..step.clone() }.check(backend);
    }
    Setup { paged: Some(Paged { gaps: true, ..step.paged.unwrap() }), ..step.clone() }.check(backend);
    Setup { paged: None, ..step.clone() }.check(backend);
    Setup { shift: 1, ..step.clone() }.check(backend);
    Setup { heads: [10, 2], ..step.clone() }.check(backend);
    Setup { values_in_keys: false, ..step.clone() }.check(backend);
    Setup { values_in_keys: false, paged: None, ..step }.check(backend);
    Setup::latent(F32, &[[1, 100], [2, 9]], 4).check(backend);
}

fn latent_attention_takes_the_options(backend: &Backend) {
    let step = Setup::latent(F16, &[[1, 270], [4, 130], [2, 2]], 16);
    Setup { causal: false, sinks: Some(1.0), ..step.clone() }.check(backend);
    Setup { tree: Some(Tree { words: 1, arbitrary: false }), window: [100, 0], ..step.clone() }.check(backend);
    Setup { softcap: 2.0, alibi: true, chunk: 128, bias: Some((None, [true; 4])), ..step }.check(backend);
}

fn latent_decoding_splits_long_contexts(backend: &Backend) {
    Setup::latent(BF16, &[[1, 4100]], 16).check(backend);
    Setup::latent(BF16, &[[1, 30], [1, 1500], [2, 100]], 72).check(backend);
    Setup::latent(F16, &(0..300).map(|i| [1, i * 29 % 70]).collect::<Vec<_>>(), 4).check(backend);
}

fn fp8_values_of_their_own_size(backend: &Backend) {
    for mode in [MXP_FP8_MODE_STRICT, MXP_FP8_MODE_FAST] {
        for (dim, value_dim) in [(192, 128), (64, 128), (128, 48)] {
            Setup { value_dim, causal: true, ..Setup::new(E4M3, &[[135, 170]], [2, 1], dim).fp8(mode) }.check(backend);
        }
        Setup { by_sequence: true, ..Setup::latent(E4M3, &[[1, 270], [2, 64]], 16).fp8(mode) }.check(backend);
    }
}
