"""The forms of RMSNorm, the gates, their gradients and the optimizers, against NumPy."""

import numpy as np
from test_operations import close, normal

import mixprec


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def unit(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 0.5)


def gradient(function, x, grad):
    """By complex steps."""
    steps = 1e-20j * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + step) * grad).sum().imag * 1e20 for step in steps], x.shape)


def test_rms_norm_and_its_gradients():
    x, residual, grad, later, gain, grad_gain = *(normal(4, 10) for _ in range(4)), normal(10), normal(10)
    y, total = mixprec.add_rms_norm(x, residual, weight=gain, weight_offset=1, eps=0.5)
    close(total, x + residual)
    close(y, unit(total) * (1 + gain))
    grad_x = gradient(lambda x: unit(x) * gain, total, grad)
    close(mixprec.rms_norm_backward(total, grad, weight=gain, grad_weight=grad_gain, eps=0.5), grad_x)
    close(grad_gain, (grad * unit(total)).sum(0))
    close(mixprec.add_rms_norm_backward(total, grad, weight=gain, grad_sum=later, eps=0.5), grad_x + later)

    x, gate, grad, grad_gate = (normal(2, 3, 10) for _ in range(4))
    options = {"gate": gate, "gate_activation": "sigmoid", "eps": 0.5}
    close(mixprec.head_rms_norm(x, **options), unit(x) * sigmoid(gate))
    grad_x = mixprec.head_rms_norm_backward(x, grad, grad_gate=grad_gate, **options)
    close(grad_x, gradient(lambda x: unit(x) * sigmoid(gate), x, grad))
    close(grad_gate, gradient(lambda gate: unit(x) * sigmoid(gate), gate, grad))


def test_gates_and_their_gradients():
    x, up, grad, grad_up, pairs = *(normal(4, 5) for _ in range(4)), normal(4, 10)
    close(mixprec.general_gate(x, up=up, activation="sigmoid"), sigmoid(x) * up)
    close(mixprec.general_gate(x, activation="relu_squared", limit=1), x.clip(0, 1) ** 2)
    close(mixprec.general_gate_backward(x, grad, up=up, grad_up=grad_up), grad * up)
    close(grad_up, grad * x)
    grad_x, grad_up = mixprec.gate_backward(x, up, grad)
    close(grad_x, gradient(lambda x: x * sigmoid(x) * up, x, grad))
    close(grad_up, grad * x * sigmoid(x))

    def gpt_oss(pairs):
        return pairs[:, ::2] * sigmoid(1.702 * pairs[:, ::2]) * (pairs[:, 1::2] + 1)

    options = {"activation": "silu", "alpha": 1.702, "offset": 1}
    close(mixprec.interleaved_gate(pairs, **options), gpt_oss(pairs))
    close(mixprec.interleaved_gate_backward(pairs, grad, **options), gradient(gpt_oss, pairs, grad))
    close(mixprec.gpt_oss_gate_backward(pairs, grad), gradient(gpt_oss, pairs, grad))


def test_optimizers():
    grad, start = normal(300), normal(300)
    param = start.copy()
    mixprec.sgd(grad, param, lr=0.5)
    close(param, start - 0.5 * grad)

    param, (m, v) = start.copy(), np.zeros((2, 300), np.float32)
    mixprec.lamb([grad], [param], [m], [v], lr=0.5, eps=0, weight_decay=0, always_adapt=True)
    close(param, start - 0.5 * np.sign(grad) * np.sqrt((start**2).mean()))

    (m, v), (m_absmax, v_absmax) = np.zeros((2, 300), np.uint8), np.zeros((2, 2), np.float32)
    mixprec.adam(grad, param, m, v, m_absmax=m_absmax, v_absmax=v_absmax, beta1=0, beta2=0)
    close(m_absmax, [abs(grad[:256]).max(), abs(grad[256:]).max()])
    close(v_absmax, m_absmax**2)
