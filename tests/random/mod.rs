//! Seeded random calls to every general entry point. Extents are worked out here from the header's words alone.

/// Keeps an argument struct, whose workspace is filled in once the library has said how much it wants.
macro_rules! with_workspace {
    ($draw:expr, $args:expr) => {{
        let args = $args;
        let args = $draw.host(args);
        $draw.workspace =
            unsafe { Some(("workspace", 1, &raw mut (*args).workspace, &raw mut (*args).workspace_bytes)) };
        args
    }};
}

mod attention_backward;
mod delta;
mod draw;
mod elementwise;
mod formats;
mod logits;
mod matmul;
mod memory;
mod rows;
mod sequences;
mod weights;

pub use draw::{Draw, Fault, Manner};
pub use memory::Slots;

use mixprec::*;
use rand::Rng;
use std::ffi::{CStr, c_void};
use std::fmt::Write;

type Arguments = *const c_void;

pub struct Entry {
    pub name: &'static CStr,
    draw: fn(&mut Draw) -> Arguments,
    run: unsafe fn(Arguments, mxp_stream) -> mxp_status,
    solver: unsafe fn(Arguments, mxp_stream) -> mxp_status,
    workspace: unsafe fn(Arguments, mxp_stream, *mut usize) -> mxp_status,
}

macro_rules! entries {
    ($($name:literal: $draw:path, $run:path, $solver:path, $workspace:path;)+) => {
        &[$(Entry {
            name: $name,
            draw: |draw| $draw(draw).cast_const().cast(),
            run: |args, stream| unsafe { $run(args.cast(), stream) },
            solver: |args, stream| unsafe { $solver(args.cast(), stream, &mut std::ptr::null()) },
            workspace: |args, stream, bytes| unsafe { $workspace(args.cast(), stream, bytes) },
        }),+]
    };
}

pub static ENTRIES: &[Entry] = entries! {
    c"dequantize": weights::dequantize, mxp_dequantize, mxp_dequantize_solver, mxp_dequantize_workspace;
    c"quantize": weights::quantize, mxp_quantize, mxp_quantize_solver, mxp_quantize_workspace;
    c"weight_copy": weights::to_copy, weights::copy, weights::view, weights::copy_size;
    c"weight_place": weights::to_place, weights::place, weights::experts, weights::copy_size;
    c"weight_shard": weights::to_shard, weights::shard, weights::view, weights::shard_size;
    c"weight_repack": weights::to_copy, weights::repack, weights::view, weights::repack_size;
    c"matmul": matmul::matmul, mxp_matmul, mxp_matmul_solver, mxp_matmul_workspace;
    c"gemm": matmul::gemm, mxp_gemm, mxp_gemm_solver, mxp_gemm_workspace;
    c"grouped_gemm": matmul::grouped, mxp_grouped_gemm, mxp_grouped_gemm_solver, mxp_grouped_gemm_workspace;
    c"causal_dot_product": sequences::causal,
        mxp_causal_dot_product, mxp_causal_dot_product_solver, mxp_causal_dot_product_workspace;
    c"causal_dot_product_backward": sequences::causal_backward, mxp_causal_dot_product_backward,
        mxp_causal_dot_product_backward_solver, mxp_causal_dot_product_backward_workspace;
    c"gated_delta_rule": delta::rule, mxp_gated_delta_rule, mxp_gated_delta_rule_solver, mxp_gated_delta_rule_workspace;
    c"causal_conv1d": delta::conv, mxp_causal_conv1d, mxp_causal_conv1d_solver, mxp_causal_conv1d_workspace;
    c"attention": sequences::attention, mxp_attention, mxp_attention_solver, mxp_attention_workspace;
    c"attention_backward": attention_backward::attention_backward, mxp_attention_backward,
        mxp_attention_backward_solver, mxp_attention_backward_workspace;
    c"attention_merge": sequences::attention_merge,
        mxp_attention_merge, mxp_attention_merge_solver, mxp_attention_merge_workspace;
    c"cache_copy": sequences::cache_copy, mxp_cache_copy, mxp_cache_copy_solver, mxp_cache_copy_workspace;
    c"rope": sequences::rope, mxp_rope, mxp_rope_solver, mxp_rope_workspace;
    c"cache_write": sequences::cache_write, mxp_cache_write, mxp_cache_write_solver, mxp_cache_write_workspace;
    c"rms_norm": rows::rms_norm, mxp_rms_norm, mxp_rms_norm_solver, mxp_rms_norm_workspace;
    c"rms_norm_backward": rows::rms_norm_backward,
        mxp_rms_norm_backward, mxp_rms_norm_backward_solver, mxp_rms_norm_backward_workspace;
    c"layer_norm": rows::layer_norm, mxp_layer_norm, mxp_layer_norm_solver, mxp_layer_norm_workspace;
    c"layer_norm_backward": rows::layer_norm_backward,
        mxp_layer_norm_backward, mxp_layer_norm_backward_solver, mxp_layer_norm_backward_workspace;
    c"gate": rows::gate, mxp_gate, mxp_gate_solver, mxp_gate_workspace;
    c"gate_backward": rows::gate_backward, mxp_gate_backward, mxp_gate_backward_solver, mxp_gate_backward_workspace;
    c"gather": rows::gather, mxp_gather, mxp_gather_solver, mxp_gather_workspace;
    c"cast": rows::cast, mxp_cast, mxp_cast_solver, mxp_cast_workspace;
    c"argmax": rows::argmax, mxp_argmax, mxp_argmax_solver, mxp_argmax_workspace;
    c"route": logits::route, mxp_route, mxp_route_solver, mxp_route_workspace;
    c"expert_sort": rows::expert_sort, mxp_expert_sort, mxp_expert_sort_solver, mxp_expert_sort_workspace;
    c"combine": rows::combine, mxp_combine, mxp_combine_solver, mxp_combine_workspace;
    c"scatter": elementwise::scatter, mxp_scatter, mxp_scatter_solver, mxp_scatter_workspace;
    c"fill": elementwise::fill, mxp_fill, mxp_fill_solver, mxp_fill_workspace;
    c"elementwise": elementwise::elementwise, mxp_elementwise, mxp_elementwise_solver, mxp_elementwise_workspace;
    c"sample": logits::sample, mxp_sample, mxp_sample_solver, mxp_sample_workspace;
    c"top_k": logits::top_k, mxp_top_k, mxp_top_k_solver, mxp_top_k_workspace;
    c"cross_entropy": logits::cross_entropy,
        mxp_cross_entropy, mxp_cross_entropy_solver, mxp_cross_entropy_workspace;
    c"scaled_softmax": logits::scaled_softmax,
        mxp_scaled_softmax, mxp_scaled_softmax_solver, mxp_scaled_softmax_workspace;
    c"scaled_softmax_backward": logits::scaled_softmax_backward,
        mxp_scaled_softmax_backward, mxp_scaled_softmax_backward_solver, mxp_scaled_softmax_backward_workspace;
    c"adam": rows::adam, mxp_adam, mxp_adam_solver, mxp_adam_workspace;
    c"sgd": rows::sgd, mxp_sgd, mxp_sgd_solver, mxp_sgd_workspace;
    c"lamb": rows::lamb, mxp_lamb, mxp_lamb_solver, mxp_lamb_workspace;
    c"grad_norm": rows::grad_norm, mxp_grad_norm, mxp_grad_norm_solver, mxp_grad_norm_workspace;
};

/// One call, with its buffers filled.
pub struct Call<'a, 'b> {
    pub draw: Draw<'a, 'b>,
    entry: &'static Entry,
    args: Arguments,
}

impl Entry {
    /// The same seed and manner give the same call. It has no workspace yet.
    pub fn call<'a, 'b>(&'static self, slots: &'a mut Slots<'b>, seed: u64, manner: Manner) -> Call<'a, 'b> {
        let mut draw = Draw::new(slots, self.name, seed, manner);
        Call { args: (self.draw)(&mut draw), draw, entry: self }
    }
}

impl Call<'_, '_> {
    pub fn run(&self) -> mxp_status {
        unsafe { (self.entry.run)(self.args, self.draw.slots.backend.stream) }
    }

    pub fn ask_solver(&self) -> mxp_status {
        unsafe { (self.entry.solver)(self.args, self.draw.slots.backend.stream) }
    }

    /// Asks for the workspace's size, and gives the call that much, as far as a slot has it, or if wild any amount.
    pub fn add_workspace(&mut self) -> mxp_status {
        let (draw, mut bytes) = (&mut self.draw, 0);
        let status = unsafe { (self.entry.workspace)(self.args, draw.slots.backend.stream, &mut bytes) };
        let Some((name, alignment, pointer, size)) = draw.workspace else { return status };
        bytes = bytes.min(memory::SLOT_BYTES - 256);
        if draw.is_wild() {
            bytes = draw.rng.random_range(0..=bytes + 200);
        }
        if bytes >= alignment {
            let at = draw.place(name, alignment, &memory::contents(0)[..bytes]);
            draw.placed
                .iter_mut()
                .filter(|placed| placed.at == at)
                .for_each(|placed| placed.repeatable = name != "workspace");
            writeln!(draw.notes, "{name}: {bytes} bytes at {at:?}").unwrap();
            unsafe { (*pointer, *size) = (at.cast(), bytes) };
        }
        status
    }

    /// The first `count` seeds from which an entry draws a call that succeeds.
    pub fn valid_seeds(entry: &'static Entry, slots: &mut Slots, count: usize) -> Vec<u64> {
        let succeeds = |&seed: &u64| {
            let mut call = entry.call(slots, seed, Manner::default());
            call.add_workspace() == MXP_OK && call.run() == MXP_OK
        };
        let seeds: Vec<u64> = (0..4 * count as u64 + 20).filter(succeeds).take(count).collect();
        assert_eq!(seeds.len(), count, "{:?}: {}", entry.name, crate::support::last_error());
        seeds
    }
}
