//! The sampling kernels' arguments. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::call::rows::params::Rows;

pub const SAMPLE_THREADS: i32 = 512;
/// The adjacent logits that a thread loads at once.
pub const GROUP_TOKENS: i32 = 8;
/// Below this temperature a row is greedy, as in vLLM.
pub const GREEDY_BELOW: f32 = 1e-5;
/// A larger temperature counts as this, so that its reciprocal is not 0.
pub const MAX_TEMPERATURE: f32 = 1e30;
/// Stands in `tokens` for an accepted draft, until the row's first refusal is known.
pub const ACCEPTED: i32 = -2;

/// Rows over a vocabulary. On a GPU, a cluster of `blocks` takes each.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Logits {
    pub rows: Rows,
    pub vocab: i64,
    pub dtype: DType,
    pub blocks: i32,
}

/// What `mxp_sample_args` has for each slot. Any may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SampleSettings {
    pub soft_cap: *const f32,
    pub bias: Rows,
    pub counts: Rows,
    pub repetition_penalty: *const f32,
    pub frequency_penalty: *const f32,
    pub presence_penalty: *const f32,
    pub temperature: *const f32,
    pub top_k: *const i32,
    pub top_p: *const f32,
    pub min_p: *const f32,
    pub seeds: *const u64,
    pub offsets: *mut u64,
}

/// Each row has `drafts + 1` positions, and each of those its logits, its mask and its outputs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SampleParams {
    pub logits: Logits,
    pub rows: i64,
    pub mask: Rows,
    pub slots: *const i32,
    pub slot_count: i64,
    pub settings: SampleSettings,
    pub drafts: i64,
    pub draft_tokens: *const i32,
    pub draft_probs: Rows,
    pub tokens: *mut i32,
    pub accepted: *mut i32,
    pub logprobs: *mut f32,
    pub probs: Rows,
    pub processed_logprobs: bool,
    pub advance: bool,
}

/// The outputs are `[rows, k]`. `values` and `logprobs` may be NULL, and `soft_cap` 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TopKParams {
    pub logits: Logits,
    pub rows: i64,
    pub k: i64,
    pub indices: *mut i32,
    pub values: *mut u8,
    pub logprobs: *mut f32,
    pub soft_cap: f32,
}
