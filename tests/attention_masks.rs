//! Attention's tree masks, chunks and ALiBi options.

use crate::reference::attention::Type::{BF16, E4M3, F16, F32};
use crate::support::attention::{Call, Layout, Setup, Tree, mixed_lengths};
use crate::support::{Backend, Buffer, ran};
use mixprec::*;

cases! {
    trees_of_any_size,
    a_tree_sets_the_positions,
    a_tree_mask_may_have_any_bits,
    long_sequences_ignore_the_tree,
    a_small_tree_gives_its_paths_means,
    chunks_of_any_size,
    chunks_join_the_other_masks,
    alibi_may_be_symmetric_and_differ_by_sequence,
}

fn tree(words: usize) -> Option<Tree> {
    Some(Tree { words, arbitrary: false })
}

fn trees_of_any_size(backend: &Backend) {
    for (queries, heads, dim) in
        [(2, [4, 1], 128), (7, [2, 2], 64), (16, [8, 1], 128), (32, [2, 1], 256), (33, [5, 1], 64), (150, [1, 1], 128)]
    {
        // The first tree lies across the edge of a tile of keys, and the second is a whole sequence.
        let lengths = [[queries, 256 + queries / 2], [queries, queries], [queries, 900]];
        let step = Setup { tree: tree(usize::div_ceil(queries, 32)), ..Setup::step(BF16, &lengths, heads, dim) };
        Setup { layout: Layout::Sliced, paged: None, causal: false, ..step.clone() }.check(backend);
        step.check(backend);
    }
    let step = |dtype| Setup { tree: tree(2), ..Setup::step(dtype, &[[50, 140], [1, 9], [5, 300]], [4, 2], 64) };
    step(F32).check(backend);
    for mode in [MXP_FP8_MODE_STRICT, MXP_FP8_MODE_FAST] {
        step(E4M3).fp8(mode).check(backend);
        Setup { paged: None, ..step(E4M3).fp8(mode) }.check(backend);
    }
}

fn a_tree_sets_the_positions(backend: &Backend) {
    for (lengths, heads, dim) in [([[4, 300], [3, 64]], [4, 2], 128), ([[60, 440], [40, 42]], [4, 1], 64)] {
        let step = Setup { tree: tree(2), ..Setup::step(F16, &lengths, heads, dim) };
        for window in [[2, 0], [9, 1], [130, 0]] {
            Setup { window, causal: false, ..step.clone() }.check(backend);
        }
        for chunk in [3, 128] {
            Setup { chunk, ..step.clone() }.check(backend);
        }
        Setup { alibi: true, ..step.clone() }.check(backend);
        let bias = Some((Some(F16), [true; 4]));
        Setup { alibi: true, symmetric: true, window: [70, 0], chunk: 100, softcap: 3.0, bias, ..step }.check(backend);
    }
}

/// Some rows are empty, some see later keys, and some sequences have fewer keys than queries.
fn a_tree_mask_may_have_any_bits(backend: &Backend) {
    for lengths in [vec![[4, 130], [3, 3], [4, 2]], vec![[64, 150], [45, 45], [40, 6], [9, 0]], vec![[40, 3]]] {
        let tree = Some(Tree { words: 2, arbitrary: true });
        let step = Setup { tree, ..Setup::step(BF16, &lengths, [4, 1], 64) };
        step.check(backend);
        Setup { window: [5, 0], alibi: true, ..step.clone() }.check(backend);
        Setup { chunk: 7, paged: None, ..step }.check(backend);
    }
}

fn long_sequences_ignore_the_tree(backend: &Backend) {
    let lengths = [[5, 2500], [33, 200], [32, 200], [1, 50], [0, 9], [150, 260], [8, 8]];
    for (causal, window, dim) in [(true, [0, 0], 128), (false, [0, 0], 64), (false, [100, 20], 64)] {
        Setup { tree: tree(1), causal, window, ..Setup::step(BF16, &lengths, [4, 1], dim) }.check(backend);
    }
    Setup { tree: tree(1), ..Setup::step(F16, &mixed_lengths(0, 80, [50, 30]), [8, 4], 16) }.check(backend);
}

/// The scores are 0 and key j has the value 12 j. Keys 0 and 1 are the prefix, 2 is the root, 3 and 4 are its children,
/// and 5 is the child of 3. In a window of 3, a query sees the two keys above it on its path.
fn a_small_tree_gives_its_paths_means(backend: &Backend) {
    let bits = Buffer::of(backend, &[0b0001u32, 0b0011, 0b0101, 0b1011]);
    for (left, means) in [(0, [12.0, 18.0, 21.0, 26.4]), (3, [12.0, 24.0, 28.0, 40.0])] {
        let setup = Setup { window: [left, 0], ..Setup::new(F16, &[[4, 6]], [1, 1], 8) };
        let mut call =
            Call::new(backend, &setup, &setup.inputs(|tensor, key, _| [0.0, 1.0, 12.0 * key as f64][tensor]));
        (call.args.tree_mask, call.args.tree_words) = (bits.ptr(), 1);
        for solver in backend.solvers(c"attention") {
            call.use_solver(solver);
            if ran(c"attention", call.run(), solver) {
                assert_eq!(call.outcome().out, means.map(|mean| [F16.round(mean); 8]).concat());
            }
        }
    }
}

fn chunks_of_any_size(backend: &Backend) {
    for (chunk, dim) in [(1, 64), (7, 128), (64, 256), (100, 64), (128, 128), (300, 64), (1 << 40, 64)] {
        let step = Setup::step(BF16, &[[1, 1537], [150, 420], [1, 1280], [6, 131], [40, 30]], [2, 1], dim);
        Setup { chunk, ..step }.check(backend);
        Setup { chunk, ..Setup::new(F16, &[[260, 250]], [1, 1], dim) }.check(backend);
        Setup { chunk, causal: true, ..Setup::new(BF16, &[[2, 2401], [2, 70]], [4, 1], dim) }.check(backend);
    }
}

fn chunks_join_the_other_masks(backend: &Backend) {
    let plain = |dtype| Setup { chunk: 160, ..Setup::new(dtype, &[[200, 400]], [2, 1], 64) };
    Setup { window: [50, 30], sinks: Some(0.0), ..plain(F16) }.check(backend);
    Setup { alibi: true, dropout: 0.1, bias: Some((None, [true; 4])), ..plain(BF16) }.check(backend);
    Setup { causal: true, ..plain(F32) }.check(backend);
    for mode in [MXP_FP8_MODE_STRICT, MXP_FP8_MODE_FAST] {
        Setup { causal: true, ..plain(E4M3).fp8(mode) }.check(backend);
    }
}

fn alibi_may_be_symmetric_and_differ_by_sequence(backend: &Backend) {
    for (dtype, queries, dim) in [(F16, 135, 64), (BF16, 70, 128), (BF16, 3, 128), (F16, 40, 256), (F32, 35, 20)] {
        let plain = Setup::new(dtype, &[[queries, 200], [queries, 30], [queries, 141]], [4, 2], dim);
        for (symmetric, by_sequence) in [(true, false), (false, true), (true, true)] {
            Setup { alibi: true, symmetric, by_sequence, ..plain.clone() }.check(backend);
        }
    }
}
