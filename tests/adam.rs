//! Adam, AdamW and the gradients' norm.

use crate::reference::Float;
use crate::support::convert::Placement;
use crate::support::driver::Graph;
use crate::support::optimizer::{Entry, entries};
use crate::support::rows::{assert_close, integers};
use crate::support::{Alone, Backend, Buffer, data, made, ok};
use mixprec::*;
use std::ptr::null_mut;

cases! {
    every_combination_in_one_list,
    a_hundred_steps_track_torch,
    a_second_moment_that_underflows_makes_no_huge_step,
    an_empty_tensor_at_each_position,
    a_whole_step_clips_skips_and_counts,
}

impl Entry {
    #[track_caller]
    pub fn check(&self, args: &mxp_adam_args, scale: f64) {
        let [lr, beta1, beta2, eps, decay] =
            [args.lr, args.beta1, args.beta2, args.eps, args.weight_decay].map(f64::from);
        let (coupled, mut expected) = (f64::from(args.decay == MXP_DECAY_COUPLED), [vec![], vec![], vec![]]);
        for i in 0..self.values[0][0].len() {
            let [g, p, m, v] = [0, 1, 2, 3].map(|which| self.values[which][0][i]);
            let (g, g_size) = (g / scale + coupled * decay * p, (g / scale).abs() + (coupled * decay * p).abs());
            let (m, m_size) = (beta1 * m + (1.0 - beta1) * g, beta1 * m.abs() + (1.0 - beta1) * g_size);
            let (v, v_size) = (beta2 * v + (1.0 - beta2) * g * g, beta2 * v + (1.0 - beta2) * g_size * g_size);
            let rate =
                lr / (1.0 - beta1.powi(args.step as i32)) / ((v / (1.0 - beta2.powi(args.step as i32))).sqrt() + eps);
            expected[0].push((p - rate * m - lr * (1.0 - coupled) * decay * p, p.abs() + rate * m_size * v_size / v));
            expected[1].push((m, m_size));
            expected[2].push((v, v_size));
        }
        (1..4).for_each(|i| {
            assert_close(
                self.floats[i],
                &self.tensors[i].read(),
                &expected[i - 1],
                1,
                &format!("buffer {i} of {:?}", self.floats),
            )
        });
        let copied: Vec<f64> = self.tensors[1].read().iter().map(|&p| self.floats[4].wide_round(p)).collect();
        assert!(self.floats[4] == Float::F32 || self.tensors[4].read() == copied);
    }
}

fn adam_args(list: &[mxp_adam_tensor]) -> mxp_adam_args {
    args!(
        mxp_adam_args,
        mxp_adam_args_init {
            tensors: list.as_ptr(),
            tensor_count: list.len() as i64,
            tensor_size: size_of::<mxp_adam_tensor>()
        }
    )
}

fn every_combination_in_one_list(backend: &Backend) {
    let scale = Buffer::floats(backend, &[3.0]);
    for (length, decay) in [(11, MXP_DECAY_COUPLED), (22, MXP_DECAY_DECOUPLED), (570, MXP_DECAY_COUPLED)] {
        let counts: Vec<usize> =
            (0..length).map(|i| if i < 22 { [4099, 2048, 7, 40_000, 1][i % 5] } else { 1 + i % 9 }).collect();
        let entries = entries(backend, &counts);
        let list: Vec<_> = entries.iter().map(Entry::describe).collect();
        let args = mxp_adam_args {
            decay,
            weight_decay: 0.1,
            lr: 0.05,
            step: length as i64,
            grad_scale: scale.ptr(),
            ..adam_args(&list)
        };
        ok(unsafe { mxp_adam(&args, backend.stream) });
        entries.iter().for_each(|entry| entry.check(&args, 3.0));
    }
}

fn a_second_moment_that_underflows_makes_no_huge_step(backend: &Backend) {
    let half = |value: f64| Placement::TIGHT.input(backend, Float::F16, &vec![vec![value; 5]]);
    for first_gradient in [1e-5, 1e-3, 5e-3] {
        let [param, m, v] = [1.0, 0.0, 0.0].map(half);
        for (step, gradient) in [(1, first_gradient), (2, 0.0)] {
            let grad = half(gradient);
            let tensor = args!(
                mxp_adam_tensor,
                mxp_adam_tensor_init {
                    grad_dtype: MXP_DTYPE_F16,
                    param_dtype: MXP_DTYPE_F16,
                    moment_dtype: MXP_DTYPE_F16,
                    count: 5,
                    grad: grad.ptr(),
                    param: param.ptr(),
                    m: m.ptr(),
                    v: v.ptr()
                }
            );
            let list = [tensor];
            let args = mxp_adam_args { lr: 1e-3, weight_decay: 0.0, step, ..adam_args(&list) };
            ok(unsafe { mxp_adam(&args, backend.stream) });
            ok(unsafe { mxp_stream_synchronize(backend.stream) });
        }
        // Exact Adam gives 0.99833.
        let after = param.read();
        assert!(after.iter().all(|p| (p - 0.99833).abs() < 5e-4), "{first_gradient}: {after:?}");
    }
}

fn a_hundred_steps_track_torch(backend: &Backend) {
    let tensors = data::tensors("torch");
    let [grads, param] = ["adamw.grads", "adamw.first"].map(|name| Buffer::new(backend, &tensors[name], 0));
    let [m, v] = [(); 2].map(|()| Buffer::floats(backend, &[0.0; 64]));
    for step in 0..100 {
        let grad = grads.ptr::<f32>().wrapping_add(64 * step as usize);
        ok(unsafe {
            mxp_adamw_f32_f32(
                grad,
                param.ptr(),
                m.ptr(),
                v.ptr(),
                64,
                0.01,
                0.9,
                0.999,
                1e-8,
                0.1,
                step + 1,
                backend.stream,
            )
        });
    }
    let expected: Vec<_> =
        Float::F32.wide_values(&tensors["adamw.last"]).iter().map(|&p| (p, p.abs() + 100.0 * 0.01)).collect();
    assert_close(Float::F32, &Float::F32.wide_values(&param.read()), &expected, 100, "against torch");
}

fn an_empty_tensor_at_each_position(backend: &Backend) {
    for empty in 0..100 {
        let all = Buffer::floats(backend, &[1.0, 1.0, 0.0, 0.0].repeat(100));
        let tensor = |i: usize| {
            let [grad, param, m, v] = [0, 1, 2, 3]
                .map(|which| if i == empty { null_mut() } else { all.ptr::<f32>().wrapping_add(4 * i + which).cast() });
            args!(
                mxp_adam_tensor,
                mxp_adam_tensor_init {
                    grad_dtype: MXP_DTYPE_F32,
                    param_dtype: MXP_DTYPE_F32,
                    moment_dtype: MXP_DTYPE_F32,
                    count: (i != empty).into(),
                    grad,
                    param,
                    m,
                    v
                }
            )
        };
        let list: Vec<_> = (0..100).map(tensor).collect();
        ok(unsafe { mxp_adam(&mxp_adam_args { lr: 0.1, ..adam_args(&list) }, backend.stream) });
        let params: Vec<f64> = Float::F32.wide_values(&all.read()).into_iter().skip(1).step_by(4).collect();
        assert_close(
            Float::F32,
            &params,
            &(0..100).map(|i| (if i == empty { 1.0 } else { 0.9 }, 0.1)).collect::<Vec<_>>(),
            1,
            "p",
        );
    }
}

/// On a GPU, as one graph.
fn a_whole_step_clips_skips_and_counts(backend: &Alone) {
    let counts: Vec<usize> = [2_200_000 / if crate::support::under_sanitizer() { 100 } else { 1 }]
        .into_iter()
        .chain((0..570).map(|i| i % 30))
        .collect();
    let entries = entries(backend, &counts);
    let list: Vec<_> = entries.iter().map(Entry::describe).collect();
    let (inputs, outputs, skip) =
        (Buffer::floats(backend, &[8.0, 0.05]), Buffer::poisoned(backend, 8, 0), Buffer::poisoned(backend, 4, 0));
    let (steps, second) = (Buffer::of(backend, &[4i64]), |buffer: &Buffer| buffer.ptr::<f32>().wrapping_add(1));
    let adam = mxp_adam_args {
        lr_in_stream: second(&inputs),
        steps_taken: steps.ptr(),
        grad_scale: second(&outputs),
        skip: skip.ptr(),
        ..adam_args(&list)
    };
    let mut norm = args!(
        mxp_grad_norm_args,
        mxp_grad_norm_args_init {
            tensors: adam.tensors,
            tensor_count: adam.tensor_count,
            tensor_size: adam.tensor_size,
            max_norm: &2.0,
            loss_scale: inputs.ptr(),
            norm: outputs.ptr(),
            grad_scale: second(&outputs),
            skip: skip.ptr()
        }
    );
    norm.workspace_bytes = made(|bytes, _| unsafe { mxp_grad_norm_workspace(&norm, backend.stream, bytes) });
    let workspace = Buffer::poisoned(backend, norm.workspace_bytes, 1);
    norm.workspace = workspace.ptr();
    let enqueue =
        || unsafe { [mxp_grad_norm(&norm, backend.stream), mxp_adam(&adam, backend.stream)].into_iter().for_each(ok) };
    let graph = backend.is_gpu().then(|| {
        backend.use_primary_context();
        Graph::capture(backend, enqueue)
    });
    assert!(graph.as_ref().is_none_or(|graph| graph.nodes <= 6));
    let run = || graph.as_ref().map_or_else(enqueue, |graph| graph.replay(backend.stream));

    let last = &entries[569];
    for bad in [f64::INFINITY, f64::NAN] {
        last.tensors[0].buffer.write(0, &last.floats[0].wide_bytes(&[bad]));
        run();
        assert_eq!((integers(&skip), integers(&steps)), (vec![1], vec![4, 0]));
    }
    last.tensors[0].buffer.write(0, &last.floats[0].wide_bytes(&last.values[0][0]));
    run();
    let size = entries.iter().flat_map(|entry| &entry.values[0][0]).map(|g| g * g).sum::<f64>().sqrt() / 8.0;
    let found = Float::F32.wide_values(&outputs.read());
    assert_close(Float::F32, &found, &[(size, 0.0), (8.0 * (size + 1e-6) / 2.0, 0.0)], 1, "the norm and the scale");
    assert_eq!((integers(&skip), integers(&steps)), (vec![0], vec![5, 0]));
    entries.iter().for_each(|entry| entry.check(&mxp_adam_args { lr: 0.05, step: 5, ..adam }, found[1]));

    // Finite gradients whose squares are not finite in f32.
    entries[0].tensors[0].buffer.write(0, &1e30f32.to_le_bytes());
    run();
    assert_eq!((integers(&skip), Float::F32.values(&outputs.read())[0]), (vec![0], 1e30 / 8.0));
    workspace.check_guards();
}
