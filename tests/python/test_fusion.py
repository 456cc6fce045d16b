"""The matmul's forms that gather, normalize, gate or transpose, against NumPy."""

import numpy as np
from test_operations import close, ints, normal

import mixprec


def silu(x):
    return x / (1 + np.exp(-x))


def weight_and_values(rows):
    weight = mixprec.quantize(normal(rows, 64) / 8, "nf4")
    return weight, mixprec.dequantize(weight)


def test_gates_after_a_norm():
    (gate, g), (up, u), x, gain = weight_and_values(24), weight_and_values(24), normal(5, 64), normal(64)
    unit = x / np.sqrt((x**2).mean(-1, keepdims=True) + 0.5) * gain
    options = {"activation": "silu", "norm_weight": gain, "norm_eps": 0.5}
    close(mixprec.gated_matmul(x, gate, up, **options), silu(unit @ g.T) * (unit @ u.T))
    close(mixprec.interleaved_gated_matmul(x, gate, **options), silu(unit @ g[::2].T) * (unit @ g[1::2].T))


def test_gathered_rows():
    (gate, g), (up, u), x, rows = weight_and_values(24), weight_and_values(24), normal(5, 64), ints(4, 0, 4)
    close(mixprec.gathered_matmul(x, rows, gate), x[rows] @ g.T)
    close(mixprec.gathered_gated_matmul(x, rows, gate, up, activation="silu"), (silu(x @ g.T) * (x @ u.T))[rows])
    expected = silu(x @ g[::2].T) * (x @ g[1::2].T)
    close(mixprec.gathered_interleaved_gated_matmul(x, rows, gate, activation="silu"), expected[rows])


def test_the_transposed_weight():
    (weight, w), grad_y, c = weight_and_values(24), normal(5, 24), normal(5, 64)
    close(mixprec.transposed_matmul(grad_y, weight, c=c, beta=2), grad_y @ w + 2 * c)
