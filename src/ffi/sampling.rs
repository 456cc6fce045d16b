//! Sampling.
//!
//! From a model's logits to its next token, with nothing read by the host. docs/sampling.md defines each step.

use super::arguments::{Arguments, call};
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::reserved;
use crate::base::Result;
use crate::call::Call;
use crate::call::rows::params::Rows;
use crate::ops::sampling::params::{Logits, SampleParams, SampleSettings, TopKParams};
use crate::ops::sampling::{Sample, TopK};
use std::ffi::{c_char, c_void};

/// For `mxp_sample`. A row is a sequence, and has `drafts + 1` positions: one, unless drafts are to be verified.
///
/// The settings, from `soft_cap` to `offsets` but for `mask`, have an entry for each slot, and apply in the order in which
/// they stand. All are in the stream's memory, and NULL turns one off.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_sample_args {
    pub struct_size: usize,
    /// Of the logits: f32, f16 or bf16.
    pub dtype: mxp_dtype,
    /// Non-zero adds the number of a row's tokens to its entry in `offsets`, and counts them in `counts`, so that the next
    /// step is the same call. No two rows may then share a slot.
    pub advance: i32,
    pub rows: i64,
    pub vocab: i64,
    /// `vocab` for each position. NaN counts as minus infinity.
    pub logits: *const c_void,
    pub logits_stride: i64,
    /// For each position: its token, or -1 if nothing could be drawn or an earlier draft was refused.
    pub tokens: *mut i32,
    /// NULL, or for each position its token's log-probability under the soft-capped logits.
    pub logprobs: *mut f32,
    /// Non-zero takes `logprobs` from the distribution that was drawn from, after every setting.
    pub processed_logprobs: i32,
    /// Must be 0.
    pub reserved: i32,
    /// NULL, or `vocab` for each position: the distribution after every setting, as a drafter gives it to `draft_probs`.
    pub probs: *mut f32,
    pub probs_stride: i64,
    /// For each row: the slot that has its settings. One outside `slot_count` gives -1. NULL gives row i slot i.
    pub slots: *const i32,
    /// Without `slots`, 0 means `rows`.
    pub slot_count: i64,
    /// A logit z becomes `soft_cap * tanh(z / soft_cap)`. 0 is off.
    pub soft_cap: *const f32,
    /// `vocab` for each slot, added to the logits.
    pub bias: *const f32,
    pub bias_stride: i64,
    /// `ceil(vocab / 32)` words for each position. Token i is allowed if bit `i % 32` of word `i / 32` is set.
    pub mask: *const i32,
    pub mask_stride: i64,
    /// `vocab` for each slot: how often the output has the token, or -1 if only the prompt has it. The penalties need it.
    pub counts: *mut i32,
    pub counts_stride: i64,
    /// Divides the positive logits of the tokens whose count is not 0, and multiplies their negative ones. 1 or 0 is off.
    pub repetition_penalty: *const f32,
    /// Is subtracted for each time that the output has the token.
    pub frequency_penalty: *const f32,
    /// Is subtracted once if the output has the token.
    pub presence_penalty: *const f32,
    /// Divides the logits. Below 1e-5 the row is greedy: it takes the first of its largest logits.
    pub temperature: *const f32,
    /// Keeps the k largest logits, and all that equal the last. 0 or less is off.
    pub top_k: *const i32,
    /// Keeps a token if the likelier ones hold less than p of what top-k left. 1 or more is off.
    pub top_p: *const f32,
    /// Keeps the tokens that have at least this share of the likeliest one's probability. 0 is off.
    pub min_p: *const f32,
    /// Philox's key. NULL means 0.
    pub seeds: *const u64,
    /// Half of Philox's counter. Each draw under one seed needs its own, and position j takes `offset + j`. NULL means 0.
    pub offsets: *mut u64,
    /// The number of draft tokens in each row.
    pub drafts: i64,
    /// `[rows, drafts]`. Pad a row that has fewer with -1.
    pub draft_tokens: *const i32,
    /// `vocab` for each draft: the distribution that it was drawn from, under another seed. NULL means that it was certain.
    pub draft_probs: *const f32,
    pub draft_probs_stride: i64,
    /// NULL, or for each row the number of its accepted drafts. It has one token more.
    pub accepted: *mut i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_sample_args, oldest_size = 280);

/// Draws each row's next token from its logits, under its own penalties, temperature, top-k, top-p and min-p, or verifies its
/// draft tokens. A row's result depends on no other row. No output may overlap anything.
impl Arguments for mxp_sample_args {
    type Operation = Sample;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        reserved(self.reserved)?;
        let settings = SampleSettings {
            soft_cap: self.soft_cap,
            bias: Rows::new(self.bias, self.bias_stride),
            counts: Rows::new(self.counts, self.counts_stride),
            repetition_penalty: self.repetition_penalty,
            frequency_penalty: self.frequency_penalty,
            presence_penalty: self.presence_penalty,
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            min_p: self.min_p,
            seeds: self.seeds,
            offsets: self.offsets,
        };
        let params = SampleParams {
            logits: logits(Rows::new(self.logits, self.logits_stride), self.vocab, self.dtype)?,
            rows: self.rows,
            mask: Rows::new(self.mask, self.mask_stride),
            slots: self.slots,
            slot_count: if self.slots.is_null() && self.slot_count == 0 { self.rows } else { self.slot_count },
            settings,
            drafts: self.drafts,
            draft_tokens: self.draft_tokens,
            draft_probs: Rows::new(self.draft_probs, self.draft_probs_stride),
            tokens: self.tokens,
            accepted: self.accepted,
            logprobs: self.logprobs,
            probs: Rows::new(self.probs, self.probs_stride),
            processed_logprobs: self.processed_logprobs != 0,
            advance: self.advance != 0,
        };
        Ok((Sample(params), call(stream, self.solver)))
    }
}

fn logits(rows: Rows, vocab: i64, dtype: mxp_dtype) -> Result<Logits> {
    Ok(Logits { rows, vocab, dtype: DTYPES.parse("dtype", dtype)?, blocks: 1 })
}

/// For `mxp_top_k`: exactly k of each row, largest first. Ties go to the lowest index, and NaN comes last.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_top_k_args {
    pub struct_size: usize,
    /// f32, f16 or bf16.
    pub dtype: mxp_dtype,
    /// Unless it is 0, `logprobs` are those of `soft_cap * tanh(x / soft_cap)`.
    pub soft_cap: f32,
    pub rows: i64,
    pub cols: i64,
    pub k: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    /// `[rows, k]`.
    pub indices: *mut i32,
    /// `[rows, k]` in x's type, or NULL.
    pub values: *mut c_void,
    /// `[rows, k]`, or NULL: the chosen entries of the row's log-softmax, in which NaN counts as minus infinity.
    pub logprobs: *mut f32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_top_k_args, oldest_size = 88);

/// Finds the k largest values of each row of a vocabulary's length, with their indices and log-probabilities. No output may
/// overlap anything.
impl Arguments for mxp_top_k_args {
    type Operation = TopK;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let Self { rows, k, indices, values, logprobs, soft_cap, .. } = *self;
        let logits = logits(Rows::new(self.x, self.x_stride), self.cols, self.dtype)?;
        let params = TopKParams { logits, rows, k, indices, values: values.cast(), logprobs, soft_cap };
        Ok((TopK(params), call(stream, self.solver)))
    }
}
