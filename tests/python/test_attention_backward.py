"""The forms of attention's backward pass, against differences of NumPy's forward pass."""

import numpy as np

import mixprec
from test_operations import attended, close, ints, normal, tokens_first


def like(*tensors):
    return {f"grad_{name}": normal(*x.shape) for name, x in zip("qkv", tensors, strict=True)}


def test_attention_backward():
    inputs, grad_out = [normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)], normal(2, 4, 3, 6)
    bias, lse = normal(4, 1, 5), np.empty((2, 4, 3), np.float32)

    def loss(index, step):
        moved = [x + step if i == index else x.astype(float) for i, x in enumerate(inputs)]
        return (grad_out * [attended(*each, bias) for each in zip(*moved, strict=True)]).sum()

    out = mixprec.attention(*inputs, bias=bias, log_sum_exp=lse)
    grads = like(*inputs)
    mixprec.attention_backward(*inputs, out, lse, grad_out, bias=bias, **grads)
    for index, grad in enumerate(grads.values()):
        way = normal(*grad.shape).astype(float)
        close((grad * way).sum(), (loss(index, 1e-5 * way) - loss(index, -1e-5 * way)) / 2e-5)

    out = mixprec.attention(*inputs, log_sum_exp=lse)
    mixprec.attention_backward(*inputs, out, lse, grad_out, **grads)
    q, k, v, out, grad_out = (tokens_first(*x) for x in (*inputs, out, grad_out))
    packed, lse = like(q, k, v), np.concatenate(lse, 1)
    mixprec.packed_attention_backward(q, k, v, ints(0, 3, 6), ints(0, 5, 10), out, lse, grad_out, **packed)
    for name, actual in packed.items():
        close(actual, tokens_first(*grads[name]))
