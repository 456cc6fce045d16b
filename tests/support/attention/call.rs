//! An attention problem in a back end's memory, with NaN wherever it has no value.

use super::{DROPOUT_KEY, Inputs, Layout, PageLayout, Paged, Setup};
use crate::reference::attention::Type;
use crate::support::memory::POISON;
use crate::support::{Backend, Buffer, made, solver_name};
use mixprec::*;
use std::ffi::{c_char, c_void};
use std::ptr::null;

pub fn tag(dtype: Type) -> mxp_dtype {
    [MXP_DTYPE_F32, MXP_DTYPE_F16, MXP_DTYPE_BF16, MXP_DTYPE_E4M3, MXP_DTYPE_E5M2, MXP_DTYPE_E4M3_FNUZ][dtype as usize]
}

/// Each is in the order of `[sequence, head, query]`.
pub struct Outcome {
    /// The one that was forced, or "default".
    pub solver: String,
    pub out: Vec<f64>,
    /// The log-sum-exp, M and ZInv.
    pub statistics: [Vec<f64>; 3],
    pub amax: Vec<f64>,
}

/// An output: `count` elements, of which runs of `run` at these places are written.
struct Written {
    buffer: Buffer,
    dtype: Type,
    count: usize,
    places: Vec<usize>,
    run: usize,
}

impl Written {
    fn new(backend: &Backend, dtype: Type, count: usize, places: Vec<usize>, run: usize, shift: usize) -> Self {
        Self {
            buffer: Buffer::poisoned(backend, count * dtype.size(), shift * dtype.size()),
            dtype,
            count,
            places,
            run,
        }
    }

    fn read(&self) -> Vec<f64> {
        let (mut bytes, size, mut values) = (self.buffer.read(), self.dtype.size(), Vec::new());
        for place in &self.places {
            let run = &mut bytes[place * size..][..self.run * size];
            values.extend(
                run.chunks(size)
                    .map(|bytes| self.dtype.value(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte)))),
            );
            run.fill(POISON);
        }
        assert!(bytes.iter().all(|&byte| byte == POISON), "something outside the result was written");
        values
    }
}

/// `count` elements of NaN, but for these.
fn filled(
    backend: &Backend,
    dtype: Type,
    count: usize,
    shift: usize,
    values: impl Iterator<Item = (usize, f64)>,
) -> Buffer {
    let size = dtype.size();
    let mut bytes = dtype.bits(f64::NAN).to_le_bytes()[..size].repeat(count);
    values.for_each(|(at, value)| bytes[at * size..][..size].copy_from_slice(&dtype.bits(value).to_le_bytes()[..size]));
    Buffer::new(backend, &bytes, shift * size)
}

/// Where q, k, v or out lies.
pub struct Placing {
    pub strides: [usize; 3],
    /// Each sequence's first token, and the end.
    pub starts: Vec<usize>,
    pub length: usize,
    count: usize,
}

impl Placing {
    pub fn of(setup: &Setup, tensor: usize) -> Self {
        let (side, dim) = ([0, 1, 1, 0][tensor], setup.dim_of(tensor));
        let (heads, batch, longest) = (setup.heads[side], setup.lengths.len(), setup.longest()[side]);
        let token = heads * dim + 48;
        let (strides, starts, length) = match setup.layout {
            Layout::Heads => ([heads * longest * dim, longest * dim, dim], vec![0; batch], longest),
            Layout::Sliced => ([longest * token, dim, token], vec![0; batch], longest),
            Layout::Packed { .. } => {
                let starts: Vec<_> = (0..=batch)
                    .map(|end| 1 + setup.lengths[..end].iter().map(|lengths| lengths[side]).sum::<usize>())
                    .collect();
                let length = setup.room.all[side].max(starts[batch] + 2);
                ([0, dim, token], starts, length)
            }
        };
        let count = [batch, heads, length]
            .iter()
            .zip(strides)
            .map(|(size, stride)| size.saturating_sub(1) * stride)
            .sum::<usize>()
            + dim;
        Self { strides, starts, length, count }
    }

    pub fn at(&self, [sequence, head, token]: [usize; 3]) -> usize {
        sequence * self.strides[0] + head * self.strides[1] + (self.starts[sequence] + token) * self.strides[2]
    }
}

fn tokens(setup: &Setup, side: usize) -> impl Iterator<Item = [usize; 3]> {
    let heads =
        (0..setup.lengths.len()).flat_map(move |sequence| (0..setup.heads[side]).map(move |head| (sequence, head)));
    heads.flat_map(move |(sequence, head)| (0..setup.lengths[sequence][side]).map(move |token| [sequence, head, token]))
}

pub struct Call<'a> {
    backend: &'a Backend,
    pub args: mxp_attention_args,
    /// Boxed, since `args` points to them.
    cache: Box<mxp_kv_cache>,
    scale: Box<f32>,
    kept: Vec<Buffer>,
    /// out, the three statistics, and the amax values.
    outputs: Vec<Written>,
    workspace: Buffer,
}

impl<'a> Call<'a> {
    fn keep<T, U>(&mut self, values: &[T]) -> *mut U
    where
        T: Copy,
    {
        self.hold(Buffer::of(self.backend, values))
    }

    fn hold<U>(&mut self, buffer: Buffer) -> *mut U {
        self.kept.push(buffer);
        self.kept[self.kept.len() - 1].ptr()
    }

    /// Puts q, k or v where `at(place, column)` says, if it has a place.
    fn put<U>(
        &mut self,
        setup: &Setup,
        inputs: &Inputs,
        tensor: usize,
        count: usize,
        at: impl Fn([usize; 3], usize) -> usize,
    ) -> *mut U {
        let present = tokens(setup, tensor.min(1)).filter(|place| tensor == 0 || !setup.is_missing(place[0], place[2]));
        let dim = setup.dim_of(tensor);
        let values = present.flat_map(|place| (0..dim).map(move |col| (place, col)));
        let values = values.map(|(place @ [sequence, head, token], col)| {
            (at(place, col), inputs.0[tensor][sequence][head][token * dim + col])
        });
        self.hold(filled(
            self.backend,
            if tensor == 0 { setup.dtype } else { setup.kv_type() },
            count,
            setup.shift,
            values,
        ))
    }

    /// The pages are in falling order, with the sequences' mixed. Past a sequence's length, the table names a page of
    /// NaN or none.
    fn put_pages(&mut self, setup: &Setup, inputs: &Inputs, Paged { dtype, page_size, layout, .. }: Paged) {
        let (batch, heads, dim, chunk) = (setup.lengths.len(), setup.heads[1], setup.dim, 16 / dtype.size());
        let entries = setup.longest()[1].div_ceil(page_size) + 1;
        let all_keys = setup.lengths.iter().map(|lengths| lengths[1]).sum::<usize>().max(setup.room.all[1]);
        let pages = all_keys / page_size + batch + 1;
        let (mut table, mut unused) = (vec![0; batch * entries], 1..pages as i32);
        for (entry, sequence) in (0..entries).flat_map(|entry| (0..batch).map(move |sequence| (entry, sequence))) {
            let (index, first) = (sequence * entries + entry, entry * page_size);
            let lacking = [-1, pages as i32, i32::MAX, 0];
            table[index] = match first < setup.lengths[sequence][1] {
                true if setup.is_missing(sequence, first) => lacking[index % 3],
                true => unused.next_back().unwrap(),
                false => lacking[index % 4],
            };
        }
        let strides_of = |dim: usize, layout| match layout {
            PageLayout::HeadsFirst => [page_size * heads * dim, page_size * dim, dim, chunk],
            PageLayout::SlotsFirst => [page_size * heads * dim, dim, heads * dim, chunk],
            PageLayout::ChunkedKeys => [page_size * heads * dim, page_size * dim, chunk, page_size * chunk],
        };
        let mut put = |tensor, layout| {
            let strides = strides_of(setup.dim_of(tensor), layout);
            let base = self.put(setup, inputs, tensor, pages * strides[0], |[sequence, head, key], col| {
                let page = table[sequence * entries + key / page_size] as usize;
                page * strides[0]
                    + head * strides[1]
                    + key % page_size * strides[2]
                    + col / chunk * strides[3]
                    + col % chunk
            });
            (base, strides)
        };
        let (k, keys) = put(1, layout);
        let values_layout = if layout == PageLayout::ChunkedKeys { PageLayout::HeadsFirst } else { layout };
        let (v, values) = if setup.values_in_keys { (k, keys) } else { put(2, values_layout) };
        let [k_scale, v_scale] = setup
            .cache_scales()
            .map_or([null(); 2], |scales| scales.map(|scale| self.keep::<_, f32>(&[scale]).cast_const()));
        *self.cache = mxp_kv_cache {
            dtype: tag(dtype),
            pages: pages as i64,
            page_size: page_size as i64,
            heads: heads as i64,
            head_dim: dim as i64,
            value_dim: self.args.value_dim,
            k,
            k_strides: [0, 1, 2].map(|i| keys[i] as i64),
            k_chunk_stride: if layout == PageLayout::ChunkedKeys { keys[3] as i64 } else { 0 },
            v,
            v_strides: [0, 1, 2].map(|i| values[i] as i64),
            k_scale,
            v_scale,
            ..*self.cache
        };
        (self.args.cache, self.args.block_table) = (&raw const *self.cache, self.keep(&table));
        (self.args.table_pages, self.args.block_table_stride) = (entries as i64, entries as i64);
    }

    /// `value(sequence, head)`, with these sizes and strides.
    fn put_table(&mut self, sizes: [usize; 2], strides: [usize; 2], value: impl Fn(usize, usize) -> f32) -> *const f32 {
        let at = |sequence: usize, head: usize| sequence * strides[0] + head * strides[1];
        let places = (0..sizes[0]).flat_map(|sequence| (0..sizes[1]).map(move |head| (sequence, head)));
        let values = places.map(|(sequence, head)| (at(sequence, head), value(sequence, head).into()));
        self.hold(filled(self.backend, Type::F32, at(sizes[0] - 1, sizes[1] - 1) + 1, 0, values))
    }

    /// Every bit that is to be ignored is set.
    fn put_tree(&mut self, setup: &Setup, words: usize) {
        let queries = Placing::of(setup, 0);
        let stride = if self.args.cu_seqlens_q.is_null() { queries.length } else { 0 };
        let mut bits = vec![u32::MAX; ((setup.lengths.len() - 1) * stride + queries.length) * words];
        for sequence in 0..setup.lengths.len() {
            for (query, row) in setup.tree_of(sequence).iter().flatten().enumerate() {
                let first = (sequence * stride + queries.starts[sequence] + query) * words;
                (0..row.len()).filter(|&key| !row[key]).for_each(|key| bits[first + key / 32] &= !(1 << (key % 32)));
            }
        }
        (self.args.tree_mask, self.args.tree_words) = (self.keep(&bits), words as i64);
    }

    fn put_options(&mut self, setup: &Setup) {
        let (batch, [heads, kv_heads]) = (setup.lengths.len(), setup.heads);
        if setup.alibi {
            let (sequences, stride) = if setup.by_sequence { (batch, heads + 1) } else { (1, 0) };
            self.args.alibi_slopes = self.put_table([sequences, heads], [stride, 1], |s, head| setup.slope(s, head));
            self.args.alibi_batch_stride = stride as i64;
        }
        if setup.sinks.is_some() {
            self.args.sinks = self.put_table([1, heads], [0, 1], |_, head| setup.sink(head));
        }
        if let Some(tree) = setup.tree {
            self.put_tree(setup, tree.words);
        }
        if setup.causal {
            self.args.dropout_state = self.keep(&DROPOUT_KEY);
        } else {
            [self.args.dropout_seed, self.args.dropout_offset] = DROPOUT_KEY;
        }
        if setup.mode != 0 {
            let [q, k, v, s, scale_s, scale_o] = setup.scales.map(|scale| self.keep::<_, f32>(&[scale]).cast_const());
            let amax = self.outputs[4].buffer.ptr::<f32>();
            let a = &mut self.args;
            (a.descale_q, a.descale_k, a.descale_v, a.descale_s, a.scale_s, a.scale_o) = (q, k, v, s, scale_s, scale_o);
            (a.amax_s, a.amax_o) = (amax, amax.wrapping_add(1));
        }
        if setup.mode != 0 && setup.by_sequence {
            let strides = [[kv_heads, 1], [1, batch], [kv_heads + 3, 1]];
            [self.args.descale_q, self.args.descale_k, self.args.descale_v] =
                [0, 1, 2].map(|i| self.put_table([batch, kv_heads], strides[i], |s, head| setup.descale(i, s, head)));
            [self.args.descale_q_strides, self.args.descale_k_strides, self.args.descale_v_strides] =
                strides.map(|strides| strides.map(|stride| stride as i64));
        }
        let Some((dtype, varies)) = setup.bias else { return };
        let ([queries, keys], mut count, mut strides) = (setup.longest(), 1, [0; 4]);
        let sizes = [batch, heads, queries, keys];
        for axis in (0..4).rev().filter(|&axis| varies[axis]) {
            (strides[axis], count) = (count, count * sizes[axis]);
        }
        let values = (0..count).map(|i| {
            setup.bias_at(std::array::from_fn(|axis| i.checked_div(strides[axis]).unwrap_or(0) % sizes[axis]))
        });
        self.args.bias = match dtype {
            Some(dtype) => self.hold(filled(self.backend, dtype, count, setup.shift, values.enumerate())),
            None => self.keep(&values.map(|value| u8::from(value == 0.0)).collect::<Vec<_>>()),
        };
        (self.args.bias_dtype, self.args.bias_strides) =
            (dtype.map_or(MXP_DTYPE_BOOL, tag), strides.map(|stride| stride as i64));
    }

    pub fn new(backend: &'a Backend, setup: &Setup, inputs: &Inputs) -> Self {
        let ([queries, keys, values, out], packed) =
            ([0, 1, 2, 3].map(|tensor| Placing::of(setup, tensor)), matches!(setup.layout, Layout::Packed { .. }));
        let (batch, [heads, kv_heads], wide) =
            (setup.lengths.len(), setup.heads, |values: [usize; 3]| values.map(|value| value as i64));
        let mut outputs = vec![Written::new(
            backend,
            setup.out,
            out.count,
            tokens(setup, 0).map(|place| out.at(place)).collect(),
            setup.value_dim,
            setup.shift,
        )];
        let rows = Placing {
            strides: [if packed { 0 } else { heads * queries.length }, queries.length, 1],
            starts: queries.starts.clone(),
            ..queries
        };
        let count = heads * queries.length * if packed { 1 } else { batch };
        outputs.extend([(); 3].map(|()| {
            Written::new(
                backend,
                Type::F32,
                count,
                tokens(setup, 0).map(|place| rows.at(place)).collect(),
                1,
                setup.shift,
            )
        }));
        outputs.push(Written::new(backend, Type::F32, 2, vec![0; usize::from(setup.mode != 0)], 2, 0));
        let args = mxp_attention_args {
            dtype: tag(setup.dtype),
            out_dtype: tag(setup.out),
            batch: batch as i64,
            q_heads: heads as i64,
            kv_heads: kv_heads as i64,
            q_length: queries.length as i64,
            head_dim: setup.dim as i64,
            value_dim: if setup.value_dim == setup.dim { 0 } else { setup.value_dim as i64 },
            q_strides: wide(queries.strides),
            out: outputs[0].buffer.ptr(),
            out_strides: wide(out.strides),
            log_sum_exp: outputs[1].buffer.ptr(),
            row_max: outputs[2].buffer.ptr(),
            row_inverse_sum: outputs[3].buffer.ptr(),
            causal: setup.causal.into(),
            softcap: setup.softcap,
            window_left: setup.window[0] as i64,
            window_right: setup.window[1] as i64,
            attention_chunk: setup.chunk as i64,
            alibi_symmetric: setup.symmetric.into(),
            batch_invariant: setup.invariant.into(),
            dropout: setup.dropout,
            fp8_mode: setup.mode,
            ..made(|args, size| unsafe { mxp_attention_args_init(args, size) })
        };
        let cache = Box::new(made(|cache, size| unsafe { mxp_kv_cache_init(cache, size) }));
        let (scale, workspace) = (Box::new(setup.scale.unwrap_or(0.0)), Buffer::raw(backend, 1));
        let mut call = Self { backend, args, cache, scale, kept: Vec::new(), outputs, workspace };
        call.args.scale = setup.scale.map_or(null(), |_| &raw const *call.scale);
        call.args.q = call.put(setup, inputs, 0, queries.count, |place, col| queries.at(place) + col);
        let narrow = |values: &[usize]| values.iter().map(|&value| value as i32).collect::<Vec<_>>();
        if let Some(paged) = setup.paged {
            call.put_pages(setup, inputs, paged);
        } else {
            let mut put = |tensor, placing: &Placing| {
                let base: *mut c_void =
                    call.put(setup, inputs, tensor, placing.count, |place, col| placing.at(place) + col);
                (base.cast_const(), wide(placing.strides))
            };
            let k = put(1, &keys);
            (call.args.v, call.args.v_strides) = if setup.values_in_keys { k } else { put(2, &values) };
            (call.args.k, call.args.k_strides, call.args.kv_length) = (k.0, k.1, keys.length as i64);
            call.args.cu_seqlens_kv = if packed { call.keep(&narrow(&keys.starts)) } else { null() };
        }
        let kv_lengths: Vec<_> = setup.lengths.iter().map(|lengths| lengths[1]).collect();
        if setup.paged.is_some() || (!packed && kv_lengths.iter().any(|&length| length != keys.length)) {
            call.args.kv_lengths = call.keep(&narrow(&kv_lengths));
        }
        call.args.cu_seqlens_q = if packed { call.keep(&narrow(&queries.starts)) } else { null() };
        if setup.layout != (Layout::Packed { bounded: false }) {
            [call.args.max_q_length, call.args.max_kv_length] = setup.longest().map(|length| length as i64);
        }
        call.put_options(setup);
        call.use_solver(null());
        call
    }

    /// With all the workspace that it wants.
    pub fn use_solver(&mut self, solver: *const c_char) {
        self.args.solver = solver;
        self.use_workspace(made(|bytes, _| unsafe { mxp_attention_workspace(&self.args, self.backend.stream, bytes) }));
    }

    /// At an odd address.
    pub fn use_workspace(&mut self, bytes: usize) {
        self.workspace = Buffer::poisoned(self.backend, bytes, 1);
        (self.args.workspace, self.args.workspace_bytes) = (self.workspace.ptr(), bytes);
    }

    /// Becomes another call of the same sizes, at its own addresses, with its outputs all NaN.
    pub fn refill(&mut self, other: &Call) {
        for (own, other) in self.kept.iter().zip(&other.kept) {
            let bytes = other.read();
            assert_eq!(own.read().len(), bytes.len());
            own.write(0, &bytes);
        }
        self.outputs.iter_mut().zip(&other.outputs).for_each(|(own, other)| own.places.clone_from(&other.places));
        self.poison_outputs();
    }

    fn poison_outputs(&self) {
        self.outputs
            .iter()
            .for_each(|output| output.buffer.write(0, &vec![POISON; output.count * output.dtype.size()]));
    }

    /// Fills the outputs with NaN first.
    pub fn run(&self) -> mxp_status {
        self.poison_outputs();
        unsafe { mxp_attention(&self.args, self.backend.stream) }
    }

    pub fn outcome(&self) -> Outcome {
        self.workspace.check_guards();
        let read = |i: usize| self.outputs[i].read();
        Outcome { solver: solver_name(self.args.solver), out: read(0), statistics: [1, 2, 3].map(read), amax: read(4) }
    }
}
