//! Random calls to matmul, GEMM and grouped GEMM.

use super::draw::{Draw, FLOATS, blocks};
use super::formats::{any_format, columns, describe, fill};
use super::weights::widen;
use mixprec::*;
use std::ffi::c_void;
use std::ptr::null;

const ACTIVATIONS: &[i32] =
    &[0, 0, 0, MXP_ACTIVATION_RELU, MXP_ACTIVATION_GELU, MXP_ACTIVATION_GELU_TANH, MXP_ACTIVATION_SILU];

pub fn matmul(g: &mut Draw) -> *mut mxp_matmul_args {
    let mut a: mxp_matmul_args = g.blank();
    let (format, experts, most_rows) = (any_format(g), g.maybe(|g| g.count(4)), g.pick(&[4, 32, 300]));
    let k = columns(g, format);
    (a.m, a.activation, a.batch_invariant, a.solver) = (g.count(most_rows), g.tag(ACTIVATIONS), g.flag(), g.solver());
    [a.x_dtype, a.y_dtype, a.c_dtype, a.bias_dtype] = [(); 4].map(|()| g.tag(FLOATS));
    let gathers = g.chance(0.2);
    if gathers {
        a.x_row_count = g.count(40);
        a.x_rows = g.indices("x_rows", a.m, a.x_row_count);
    }
    (a.x, a.x_row_stride) = g.rows("x", a.x_dtype, if gathers { a.x_row_count } else { a.m }, k);
    if g.chance(0.2) {
        (a.norm_dtype, a.norm_eps) = (g.tag(&[a.x_dtype, MXP_DTYPE_F32]), g.float(1e-5));
        a.norm_weight = g.given(0.8, |g| g.array::<c_void>("norm_weight", a.norm_dtype, k));
        a.norm_weight_offset = g.pick(&[0.0, 1.0]);
    }
    let (is_gated, is_transposed) =
        g.pick(&[(false, false), (false, false), (false, false), (true, false), (false, true)]);
    if is_gated {
        (a.gate, a.gate_limit) = (g.pick(&[MXP_GATE_SILU, MXP_GATE_GPT_OSS, MXP_GATE_GENERAL]), g.float(3.0));
    }
    a.transpose = is_transposed.into();
    a.scalars_in_stream_memory = g.flag();
    [a.alpha, a.beta] = ["alpha", "beta"].map(|name| g.scalar(name, a.scalars_in_stream_memory));
    a.row_ends = g.given(experts != 0, |g| g.ends("row_ends", experts, a.m));
    let mut products = [g.blank::<mxp_matmul_product>(); 5];
    let count = if is_gated { 1 } else { g.pick(&[1, 1, 1, 2, 5]) };
    for p in &mut products[..count] {
        let own_format = if g.chance(0.1) { MXP_FORMAT_NF4 } else { format };
        let n = if is_transposed { columns(g, own_format) } else { g.count(200) };
        let weight = |g: &mut Draw| {
            let whole = describe(g, own_format, if is_transposed { [experts, k, n] } else { [experts, n, k] });
            let view = mxp_weight { dtype: g.tag(&[a.x_dtype]), ..widen(g, whole) };
            fill(g, view)
        };
        p.weight = weight(g);
        if is_gated && a.gate != MXP_GATE_GPT_OSS && g.chance(0.5) {
            p.up_weight = weight(g);
        }
        (p.y, p.y_row_stride) =
            g.rows("y", a.y_dtype, a.m, if is_gated && p.up_weight.is_null() && n > 0 { n / 2 } else { n });
        (p.c, p.c_row_stride) = g.given(if is_gated { 0.0 } else { 0.5 }, |g| g.rows("c", a.c_dtype, a.m, n));
        (p.bias, p.bias_expert_stride) = g.maybe(|g| g.rows("bias", a.bias_dtype, experts.max(1), n));
    }
    a.product_count = if g.is_wild() { g.pick(&[0, -1, 65]) } else { count as i64 };
    (a.products, a.product_size) = (g.host(products).cast(), g.number(size_of::<mxp_matmul_product>() as i64) as usize);
    with_workspace!(g, a)
}

/// The sizes, tags and scalars.
fn options(g: &mut Draw) -> mxp_gemm_args {
    let mut a: mxp_gemm_args = g.blank();
    let [most_m, most_n, most_k] = g.pick(&[[300, 300, 200], [300, 300, 200], [16, 64, 4096]]);
    (a.m, a.n, a.k, a.batch) = (g.count(most_m), g.width(most_n, 8), g.width(most_k, 16), g.count(4));
    a.a_dtype = g.tag(&[FLOATS, &[MXP_DTYPE_E4M3]].concat());
    a.b_dtype = g.tag(&[a.a_dtype]);
    [a.c_dtype, a.d_dtype, a.bias_dtype] = [(); 3].map(|()| g.tag(FLOATS));
    let layouts = [MXP_LAYOUT_ROW_MAJOR, MXP_LAYOUT_COLUMN_MAJOR];
    (a.a_layout, a.b_layout) = (g.tag(&layouts[..if g.round { 1 } else { 2 }]), g.tag(&layouts));
    a.scaling = g.tag(if a.a_dtype == MXP_DTYPE_E4M3 { &[0, MXP_SCALING_TENSOR, MXP_SCALING_BLOCK] } else { &[0] });
    (a.activation, a.allow_tf32, a.batch_invariant, a.solver) =
        (g.tag(ACTIVATIONS), g.flag(), g.tag(&[0, 0, 1]), g.solver());
    a.scalars_in_stream_memory = g.flag();
    let mut scalar = |name| match a.scalars_in_stream_memory {
        0 => (g.scalar(name, 0).cast_mut(), [g.number(0)]),
        _ => g.maybe(|g| g.tensor(name, MXP_DTYPE_F32, 1, [a.batch])),
    };
    ((a.alpha, [a.alpha_batch_stride]), (a.beta, [a.beta_batch_stride])) = (scalar("alpha"), scalar("beta"));
    a
}

/// Gives it buffers. `batches` are the lengths of the batch axes of A, of B, and of C and D.
fn with_buffers(g: &mut Draw, mut a: mxp_gemm_args, batches: [i64; 3]) -> mxp_gemm_args {
    let mxp_gemm_args { m, n, k, batch, .. } = a;
    let mut operand = |name, layout, [rows, cols]: [i64; 2], batch| match layout {
        MXP_LAYOUT_ROW_MAJOR => g.tensor(name, a.a_dtype, cols, [rows, batch]),
        _ => g.tensor(name, a.a_dtype, rows, [cols, batch]),
    };
    (a.a, [a.a_stride, a.a_batch_stride]) = operand("a", a.a_layout, [m, k], batches[0]);
    (a.b, [a.b_stride, a.b_batch_stride]) = operand("b", a.b_layout, [k, n], batches[1]);
    (a.d, [a.d_stride, a.d_batch_stride]) = g.tensor("d", a.d_dtype, n, [m, batches[2]]);
    (a.c, [a.c_stride, a.c_batch_stride]) = g.maybe(|g| g.tensor("c", a.c_dtype, n, [m, batches[2]]));
    (a.bias, a.bias_batch_stride) = g.given(0.3, |g| g.rows("bias", a.bias_dtype, batch, n));
    let mut scales = |name, lines| {
        let lengths = if a.scaling == MXP_SCALING_BLOCK { [lines, blocks(k, 128), batch] } else { [1, 1, batch] };
        g.given(if a.scaling == 0 { 0.0 } else { 0.8 }, |g| g.tensor(name, MXP_DTYPE_F32, 1, lengths))
    };
    (a.a_scales, [a.a_scales_row_stride, a.a_scales_k_stride, a.a_scales_batch_stride]) = scales("a_scales", m);
    (a.b_scales, [a.b_scales_col_stride, a.b_scales_k_stride, a.b_scales_batch_stride]) =
        scales("b_scales", blocks(n, 128));
    a
}

pub fn gemm(g: &mut Draw) -> *mut mxp_gemm_args {
    let a = options(g);
    with_workspace!(g, with_buffers(g, a, [a.batch; 3]))
}

/// The pointers and strides in a list are trusted, so they are never wild. Sizes beyond their bounds are.
fn list(g: &mut Draw, bounds: &mxp_gemm_args, args: &mut mxp_grouped_gemm_args) {
    if !(0..=4).contains(&bounds.batch) || [bounds.m, bounds.n, bounds.k].iter().any(|&size| size > 1 << 16) {
        return;
    }
    let (mut sizes, mut groups) = (Vec::new(), Vec::new());
    for _ in 0..bounds.batch {
        let given = [bounds.m, bounds.n, bounds.k].map(|bound| {
            let step = g.pick(&[0, 0, 16]);
            g.number(if bound > step { bound - step } else { bound })
        });
        let [m, n, k] = [(given[0], bounds.m), (given[1], bounds.n), (given[2], bounds.k)]
            .map(|(size, bound)| size.min(bound).max(0));
        sizes.push(given);
        groups.push(g.tamely(|g| with_buffers(g, mxp_gemm_args { m, n, k, batch: 1, ..*bounds }, [1; 3])));
    }
    if groups.iter().any(|group| group.a.is_null() || group.b.is_null() || group.d.is_null()) {
        return;
    }
    args.sizes = g.list("sizes", &sizes);
    let strides = groups.iter().map(|p| [p.a_stride, p.b_stride, p.c_stride, p.d_stride]);
    args.strides = g.tamely(|g| g.list("strides", &strides.collect::<Vec<_>>()));
    if bounds.scaling == MXP_SCALING_BLOCK {
        let strides = groups
            .iter()
            .map(|p| [p.a_scales_row_stride, p.a_scales_k_stride, p.b_scales_col_stride, p.b_scales_k_stride]);
        args.scale_strides = g.tamely(|g| g.list("scale_strides", &strides.collect::<Vec<_>>()));
    }
    let mut pointers = |name, of: fn(&mxp_gemm_args) -> usize| {
        let pointers: Vec<_> = groups.iter().map(of).collect();
        if pointers.iter().all(|&at| at == 0) { null() } else { g.list::<_, u8>(name, &pointers) }
    };
    (args.a, args.b) = (pointers("a", |p| p.a.addr()).cast(), pointers("b", |p| p.b.addr()).cast());
    (args.c, args.d) = (pointers("c", |p| p.c.addr()).cast(), pointers("d", |p| p.d.addr()).cast());
    args.bias = pointers("bias", |p| p.bias.addr()).cast();
    args.a_scales = pointers("a_scales", |p| p.a_scales.addr()).cast();
    args.b_scales = pointers("b_scales", |p| p.b_scales.addr()).cast();
}

pub fn grouped(g: &mut Draw) -> *mut mxp_grouped_gemm_args {
    let (mut a, mut args) = (options(g), g.blank::<mxp_grouped_gemm_args>());
    args.grouping = g.tag(&[MXP_GROUPING_ROWS, MXP_GROUPING_K, MXP_GROUPING_LIST]);
    match args.grouping {
        MXP_GROUPING_LIST => {
            list(g, &a, &mut args);
            // Groups below the bound use only part of a bias that they share, so it cannot be made too short.
            let shared = args.bias.is_null() && g.manner.wildness > 0.0;
            (a.bias, a.bias_batch_stride) = g.given(shared, |g| g.rows("bias", a.bias_dtype, a.batch, a.n));
        }
        MXP_GROUPING_K => (a, args.ends) = (with_buffers(g, a, [1, 1, a.batch]), g.ends("ends", a.batch, a.k)),
        _ => (a, args.ends) = (with_buffers(g, a, [1, a.batch, 1]), g.ends("ends", a.batch, a.m)),
    }
    args.gemm = with_workspace!(g, a);
    g.host(args)
}
