//! Views, copies and shards of a weight.

use crate::reference::{Float, Format, Options, Spec, Stored, Window};
use crate::support::convert::{Placement, check_decoding, quantize_args};
use crate::support::{Backend, Buffer, Grid, Uploaded, data, describe, fails, made, ok, tag};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;

cases! {
    any_view_decodes_to_its_part_of_the_whole,
    a_copy_from_the_host_decodes_as_its_source,
    shards_keep_every_bit,
    a_shard_inside_a_block_is_refused,
    a_placed_weight_is_ready_to_quantize_into,
    some_experts_and_shared_buffers,
    dense_weights_convert_and_shard,
}

/// A weight of any kind, and a rectangle of it that is often aligned.
fn weights_and_windows() -> impl Strategy<Value = (Stored, Window)> {
    let shapes = (1..300usize, select(vec![7, 96, 200, 256, 576]), 1..3usize, any::<prop::sample::Index>());
    (shapes, any::<[u16; 4]>(), select(vec![1, 8, 32])).prop_map(|((rows, cols, experts, kind), picks, unit)| {
        let spec = Spec { experts, ..*kind.get(&Spec::every_kind(rows, cols)) };
        let [a, b, c, d] = picks.map(usize::from);
        let (row, col) = (a % rows, b % cols / unit * unit);
        let width = (1 + d % (cols - col)).next_multiple_of(unit).min(cols - col);
        (data::weight(spec, a as u64), Window { row, rows: 1 + c % (rows - row), col, cols: width })
    })
}

fn any_view_decodes_to_its_part_of_the_whole(backend: &Backend) {
    data::property(
        120,
        (weights_and_windows(), select(Float::ALL.to_vec()), select(Placement::ALL.to_vec())),
        |((stored, window), float, place)| {
            let uploaded = Uploaded::new(backend, &stored, place.shift);
            check_decoding(backend, &uploaded.view(window), float, place, &stored.values(window));
        },
    );
}

fn a_copy_from_the_host_decodes_as_its_source(backend: &Backend) {
    data::property(80, weights_and_windows(), |(stored, window)| {
        let host = Uploaded::new(&Backend::CPU, &stored, 1);
        for window in [stored.whole(), window] {
            let source = host.view(window);
            let bytes = made(|bytes, _| unsafe { mxp_weight_size(&source, bytes) });
            let memory = Buffer::poisoned(backend, bytes, 0);
            let copy =
                made(|copy, size| unsafe { mxp_weight_copy(&source, memory.ptr(), bytes, copy, size, backend.stream) });
            check_decoding(backend, &copy, Float::F32, Placement::TIGHT, &stored.values(window));
            memory.read();
        }
    });
}

fn shard_of(backend: &Backend, view: &mxp_weight) -> (mxp_weight, Buffer) {
    let bytes = made(|bytes, _| unsafe { mxp_weight_shard_size(view, bytes) });
    let memory = Buffer::poisoned(backend, bytes, 0);
    let shard: mxp_weight =
        made(|shard, size| unsafe { mxp_weight_shard(view, memory.ptr(), bytes, shard, size, backend.stream) });
    assert_eq!((shard.row_offset, shard.col_offset, shard.stored_cols), (0, 0, view.cols));
    memory.read();
    (shard, memory)
}

fn shards_keep_every_bit(backend: &Backend) {
    for spec in Spec::every_kind(300, 768) {
        let stored = data::weight(Spec { experts: 2, ..spec }, 9);
        let uploaded = Uploaded::new(backend, &stored, 0);
        for [row, rows, col, cols] in
            [[0, 300, 0, 768], [256, 44, 0, 768], [128, 131, 0, 768], [0, 300, 256, 512], [128, 1, 512, 256]]
        {
            let window = Window { row, rows, col, cols };
            let (shard, _memory) = shard_of(backend, &uploaded.view(window));
            let starts_a_nested_block = cols == 768 && row * 768 % (256 * spec.blocksize) == 0;
            assert_eq!(shard.nested_blocksize != 0, spec.nested && starts_a_nested_block, "{spec:?} {window:?}");
            check_decoding(backend, &shard, Float::F32, Placement::TIGHT, &stored.values(window));
        }
    }
}

fn a_shard_inside_a_block_is_refused(backend: &Backend) {
    let cuts = [
        (Format::Nf4, [0, 4, 32, 64], "weight.col_offset is 32"),
        (Format::Nf4, [0, 4, 0, 96], "weight.cols is 96"),
        (Format::Fp8, [1, 2, 0, 256], "weight.row_offset is 1"),
    ];
    for (format, [row, rows, col, cols], words) in cuts {
        let (uploaded, memory) = (
            Uploaded::new(backend, &data::weight(Spec::new(format, 4, 256), 1), 0),
            Buffer::poisoned(backend, 4096, 0),
        );
        let mut view = uploaded.view(Window { row, rows, col, cols });
        fails(
            unsafe { mxp_weight_shard(&view, memory.ptr(), 4096, &raw mut view, size_of_val(&view), backend.stream) },
            MXP_INVALID_ARGUMENT,
            &[words],
        );
        assert!(memory.is_untouched());
    }
}

fn a_placed_weight_is_ready_to_quantize_into(backend: &Backend) {
    for spec in Spec::every_kind(33, 160).into_iter().map(|spec| Spec { experts: 3, ..spec }) {
        let (values, shape) = (data::values(Float::F16, 3 * spec.count(), 10), describe(&spec));
        let bytes = made(|bytes, _| unsafe { mxp_weight_size(&shape, bytes) });
        let (memory, workspace) = (Buffer::poisoned(backend, bytes, 0), Buffer::poisoned(backend, 4096, 0));
        let place = |bytes, placed, size| unsafe {
            mxp_weight_place(&shape, memory.ptr(), bytes, placed, size, backend.stream)
        };
        fails(
            place(bytes - 1, &mut { shape }, size_of_val(&shape)),
            MXP_INVALID_ARGUMENT,
            &[&format!("needs {bytes}")],
        );
        let (weight, input) = (
            made(|placed, size| place(bytes, placed, size)),
            Grid::new(backend, Float::F16, [99, 160], Some(&values), 0, 0),
        );
        let args = mxp_quantize_args {
            workspace: workspace.ptr(),
            workspace_bytes: 4096,
            ..quantize_args(&weight, Float::F16, &input)
        };
        ok(unsafe { mxp_quantize(&args, backend.stream) });
        let expected = Stored::encode(spec, &values, &data::default_table(), Options::default());
        check_decoding(backend, &weight, Float::F32, Placement::TIGHT, &expected.values(expected.whole()));
        memory.read();
    }
}

fn some_experts_and_shared_buffers(backend: &Backend) {
    let stored = data::weight(Spec { experts: 4, ..Spec::new(Format::Nvfp4, 5, 64) }, 11);
    let uploaded = Uploaded::new(backend, &stored, 0);
    let middle = made(|view, size| unsafe { mxp_weight_experts(&uploaded.weight, 1, 2, view, size) });
    check_decoding(backend, &middle, Float::F32, Placement::TIGHT, &stored.values(stored.whole())[320..960]);
    let mut shared = stored.clone();
    shared.matrices.iter_mut().for_each(|matrix| matrix.scalar = stored.matrices[0].scalar);
    let weight = mxp_weight { tensor_scale_expert_stride: 0, ..uploaded.weight };
    check_decoding(backend, &weight, Float::F32, Placement::TIGHT, &shared.values(shared.whole()));
}

fn dense_weights_convert_and_shard(backend: &Backend) {
    for from in Float::ALL {
        let values = data::values(from, 9 * 50, 12);
        let buffer = Buffer::new(backend, &from.bytes(&values), 0);
        let weight = mxp_weight {
            format: MXP_FORMAT_DENSE,
            dtype: tag(from),
            blocksize: 0,
            data: buffer.ptr(),
            ..describe(&Spec::new(Format::Nf4, 9, 50))
        };
        Float::ALL.into_iter().for_each(|to| check_decoding(backend, &weight, to, Placement::TIGHT, &values));
        let (shard, _memory) =
            shard_of(backend, &made(|view, size| unsafe { mxp_weight_view(&weight, 2, 3, 7, 11, view, size) }));
        let expected: Vec<f32> = (2..5).flat_map(|row| values[row * 50 + 7..][..11].to_vec()).collect();
        check_decoding(backend, &shard, from, Placement::TIGHT, &expected);
    }
}
