//! Random calls to scatter, fill and the elementwise arithmetic.

use super::draw::{Draw, FLOATS, NUMBERS};
use mixprec::*;

pub fn scatter(g: &mut Draw) -> *mut mxp_scatter_args {
    let (rows, cols, dtype) = (g.count(100), g.width(3000, 8), g.tag(&[NUMBERS, &[MXP_DTYPE_U8]].concat()));
    let mut a = mxp_scatter_args { dtype, rows, cols, table_rows: g.count(100), solver: g.solver(), ..g.blank() };
    (a.x, a.x_stride) = g.rows("x", dtype, rows, cols);
    (a.table, a.table_stride) = g.rows("table", dtype, if rows == 0 { 0 } else { a.table_rows }, cols);
    // Equal indices need not give the same result twice.
    a.indices = g.integers("indices", rows, |_, row| (row ^ 5) - 1);
    g.host(a)
}

pub fn fill(g: &mut Draw) -> *mut mxp_fill_args {
    let dtype = g.tag(&[NUMBERS, &[MXP_DTYPE_E5M2, MXP_DTYPE_I8, MXP_DTYPE_U16, MXP_DTYPE_I64]].concat());
    let mut a = mxp_fill_args { dtype, rows: g.count(100), cols: g.width(3000, 8), solver: g.solver(), ..g.blank() };
    ((a.out, a.out_stride), a.value) = (g.rows("out", dtype, a.rows, a.cols), g.float(3.0).into());
    g.host(a)
}

pub fn elementwise(g: &mut Draw) -> *mut mxp_elementwise_args {
    let (rows, cols) = (g.count(100), g.width(3000, 8));
    let mut a = mxp_elementwise_args { rows, cols, scale: g.float(0.5), solver: g.solver(), ..g.blank() };
    let input = |g: &mut Draw, name| {
        let (dtype, step) = (g.tag(FLOATS), g.pick(&[0, 1, 1]));
        let step = g.number(step);
        let (at, stride) = g.rows(name, dtype, rows, if step == 0 { cols.min(1) } else { cols });
        (at.cast_const(), [stride, step], dtype)
    };
    (a.x, a.x_strides, a.x_dtype) = input(g, "x");
    (a.factor, a.factor_strides, a.factor_dtype) = g.maybe(|g| input(g, "factor"));
    (a.addend, a.addend_strides, a.addend_dtype) = g.maybe(|g| input(g, "addend"));
    (a.activation, a.out_dtype) = (g.tag(&[0, MXP_ACTIVATION_GELU, MXP_ACTIVATION_SIGMOID]), g.tag(FLOATS));
    (a.out, a.out_stride) = g.rows("out", a.out_dtype, rows, cols);
    g.host(a)
}
