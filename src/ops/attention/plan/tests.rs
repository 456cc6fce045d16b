use super::*;
use crate::ops::attention::problem::{Access, Mode, Tokens};

fn problem(dtype: DType, [sequences, kv_heads, group, queries, keys, head_dim]: [i64; 6]) -> Problem {
    let tokens = |longest| Tokens { all: sequences * longest, longest, packed: false };
    let access = Access { in_vectors: head_dim % 8 == 0, tma_compatible: head_dim % 16 == 0 };
    Problem {
        dtype,
        kv_dtype: dtype,
        mode: (dtype.size() == 1).then_some(Mode::Fast),
        sequences,
        kv_heads,
        group,
        head_dim,
        value_dim: head_dim,
        values_in_keys: false,
        queries: tokens(queries),
        keys: tokens(keys),
        paged: false,
        page_size: 0,
        ragged: false,
        visible_keys: keys,
        triangular: false,
        has_options: false,
        batch_invariant: false,
        q: access,
        k: access,
        v: access,
        out: access,
        workspace: 1 << 50,
    }
}

fn paged(page_size: i64, problem: Problem) -> Problem {
    Problem { paged: true, page_size, ragged: true, ..problem }
}

fn chosen(problem: &Problem, device: Device) -> Plan {
    Problem::SOLVERS.on_gpu(problem, &device, None).unwrap().1
}

#[test]
fn each_kind_of_call_gets_its_kernel() {
    let prefill = [4, 8, 4, 4096, 4096, 128];
    let step = [1, 8, 4, 1, 32768, 128];
    let halves = problem(DType::BF16, prefill);
    let fp8 = problem(DType::E4M3, prefill);
    let kernels =
        |problem| [Device::H100, Device::RTX_4090, Device::T4].map(|device| chosen(&problem, device).choice.kernel);
    assert_eq!(kernels(halves), [Kernel::Plain, Kernel::MmaPlain, Kernel::Simt]);
    assert_eq!(kernels(paged(16, halves)), [Kernel::Plain, Kernel::MmaOptions, Kernel::Simt]);
    assert_eq!(kernels(paged(1, halves))[0], Kernel::Options);
    let latent = Problem { value_dim: 512, values_in_keys: true, ..problem(DType::BF16, [8, 1, 128, 1, 4096, 576]) };
    assert_eq!(kernels(paged(64, latent)), [Kernel::Wide, Kernel::MmaWide, Kernel::Simt]);
    assert_eq!(kernels(fp8), [Kernel::Fast, Kernel::MmaOptions, Kernel::Simt]);
    assert_eq!(kernels(Problem { mode: Some(Mode::Strict), ..fp8 })[0], Kernel::Strict);
    assert_eq!(kernels(Problem { workspace: 0, ..paged(16, fp8) })[0], Kernel::Fast);
    assert_eq!(kernels(Problem { mode: Some(Mode::Strict), workspace: 0, ..fp8 })[0], Kernel::MmaOptions);
    assert_eq!(kernels(problem(DType::F16, step)), [Kernel::Decode, Kernel::Decode, Kernel::Simt]);
    assert_eq!(kernels(problem(DType::F32, prefill)), [Kernel::Simt; 3]);
}

#[test]
fn a_decode_gives_each_multiprocessor_eight_warps_if_it_has_keys_for_them() {
    let warps_and_splits = |sequences, keys| {
        let plan = chosen(&problem(DType::F16, [sequences, 8, 4, 1, keys, 128]), Device::H100);
        (plan.choice.block.threads / 32, plan.splits)
    };
    assert_eq!([1024, 1100, 32768].map(|keys| warps_and_splits(1, keys)), [(4, 8), (8, 8), (8, 16)]);
    assert_eq!([9, 16, 32].map(|sequences| warps_and_splits(sequences, 32768)), [(4, 3), (8, 1), (4, 1)]);
}

#[test]
fn an_fp8_decode_fills_three_ctas_on_each_multiprocessor_or_leaves_no_room_for_the_third() {
    let plan = |sequences, keys, device| {
        chosen(&Problem { kv_dtype: DType::E4M3, ..problem(DType::BF16, [sequences, 8, 4, 1, keys, 128]) }, device)
    };
    let fit = |plan: Plan| (228 << 10) / (plan.choice.block.shared_bytes + 1024);
    let split = plan(20, 8192, Device::H100);
    assert_eq!((split.choice.resident, split.splits), (3 * Device::H100.multiprocessors, 2));
    assert!(fit(split) >= 3);
    assert_eq!(fit(plan(32, 1024, Device::H100)), 2);
    assert_eq!(plan(32, 8192, Device::A100).choice.resident, 2 * Device::A100.multiprocessors);
}

#[test]
fn a_mixed_step_is_scheduled_and_copies_no_page() {
    let step = |keys| {
        let queries = Tokens { all: 2048 + 63, longest: 2048, packed: true };
        paged(16, Problem { queries, ..problem(DType::BF16, [64, 8, 4, 1, keys, 128]) })
    };
    let plan = chosen(&step(8192), Device::H100);
    assert!(plan.schedule.is_some() && plan.slots > 0);
    assert_eq!((plan.choice.tiling.pack, plan.choice.box_keys, plan.workspace.copies), (4, 16, [0; 3]));
    let wanted = |keys| workspace_bytes(&step(keys), &Device::H100, None);
    assert_eq!(wanted(8192), wanted(1 << 24));
    assert!(chosen(&Problem { workspace: 0, ..step(8192) }, Device::H100).schedule.is_none());
}

#[test]
fn a_short_decode_merges_in_a_cluster() {
    let step = paged(16, problem(DType::BF16, [1, 8, 4, 1, 1024, 128]));
    let plan = chosen(&step, Device::H100);
    assert_eq!((plan.splits, plan.choice.block.cluster, plan.workspace.total()), (8, 8, 0));
    assert_eq!(chosen(&step, Device::RTX_4090).choice.block.cluster, 1);
}

#[test]
fn an_invariant_call_has_one_kernel_and_no_splits() {
    for device in Device::ALL {
        let plan = |problem| chosen(&Problem { batch_invariant: true, ..problem }, device);
        let prefill = plan(problem(DType::F16, [1, 8, 4, 4096, 4096, 128]));
        let step = plan(paged(16, problem(DType::F16, [3, 8, 4, 1, 32768, 128])));
        assert_eq!((step.choice.kernel, step.splits, step.slots), (prefill.choice.kernel, 1, 0));
    }
}

#[test]
fn the_workspace_serves_smaller_calls_and_plans_fit_their_gpus() {
    let shapes = [1, 7].into_iter().flat_map(|batch| [1, 5, 100, 3000].map(|queries| (batch, queries)));
    let shapes: Vec<_> =
        shapes.flat_map(|(batch, queries)| [1, 700, 50000].map(|keys| [batch, queries, keys])).collect();
    for (device, dtype) in
        Device::ALL.into_iter().flat_map(|device| [DType::F32, DType::BF16, DType::E4M3].map(|dtype| (device, dtype)))
    {
        for (dim, is_paged) in [8, 64, 91, 128, 256, 512, 2048].into_iter().flat_map(|dim| [(dim, false), (dim, true)])
        {
            let sized = |[batch, queries, keys]: [i64; 3]| {
                let plain = problem(dtype, [batch, 2, 4, queries, keys, dim]);
                if is_paged { paged(16, plain) } else { plain }
            };
            for (large, small) in shapes.iter().flat_map(|large| shapes.iter().map(move |small| (large, small))) {
                let given = workspace_bytes(&sized(*large), &device, None) - Workspace::ALIGNMENT as i64;
                let best = chosen(&sized(*small), device);
                let limited = chosen(&Problem { workspace: given.max(0), ..sized(*small) }, device);
                assert!(
                    i64::from(limited.choice.block.shared_bytes) <= device.shared_bytes
                        && limited.workspace.total() <= given.max(0)
                );
                assert!(
                    best == limited || small.iter().zip(large).any(|(a, b)| a > b),
                    "{best:?}, {limited:?} for {large:?}"
                );
            }
        }
    }
}

#[test]
fn the_workspace_grows_no_faster_than_the_length() {
    for mode in [Mode::Fast, Mode::Strict] {
        let wanted = |length| {
            let problem = Problem { mode: Some(mode), ..problem(DType::E4M3, [1, 8, 1, length, length, 128]) };
            workspace_bytes(&problem, &Device::H100, None)
        };
        assert!(wanted(1 << 20) <= 16 * wanted(1 << 16));
    }
}
