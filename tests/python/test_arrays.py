"""What the package takes, and what it refuses."""

import threading

import ml_dtypes
import numpy as np
import pytest

import mixprec

X, ROWS = np.random.default_rng(0).standard_normal((4, 64), np.float32), np.arange(2, dtype=np.int32)
WEIGHT = mixprec.quantize(X, "nf4")
FROZEN = np.broadcast_to(np.float32(0), (4, 4))


class Foreign:
    """An array of a library that the package has never heard of."""

    def __init__(self, values):
        self.values = values

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class BeforeVersions(Foreign):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


class OnGpu(Foreign):
    def __dlpack_device__(self):
        return 10, 0


@pytest.mark.parametrize("kind", [Foreign, BeforeVersions])
def test_any_dlpack_array(kind):
    y = np.zeros((2, 8), np.float32)
    mixprec.matmul(kind(X[1::2]), WEIGHT, y=kind(y[:, 4:]))
    assert (y[:, 4:] == mixprec.matmul(X[1::2], WEIGHT)).all() and not y[:, :4].any()
    with pytest.raises(TypeError, match="give the output"):
        mixprec.matmul(kind(X), WEIGHT)


def test_bf16_through_ml_dtypes():
    y = mixprec.matmul(X.astype(ml_dtypes.bfloat16), WEIGHT)
    assert y.dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(y.astype(np.float32), mixprec.matmul(X, WEIGHT), atol=0.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mixprec.embedding(WEIGHT, ROWS.astype(np.int64)), "indices is i64; it must be i32"),
        (lambda: mixprec.gather(X, np.arange(4, dtype=np.int32)[::2]), "that of rows must be 1"),
        (lambda: mixprec.matmul(X[:, :32], WEIGHT), "where k is 32"),
        (lambda: mixprec.matmul(np.asfortranarray(X), WEIGHT), "that of k must be 1"),
        (lambda: mixprec.matmul(X[::-1], WEIGHT), "x_row_stride is -64"),
        (lambda: mixprec.matmul(np.zeros((3, 3, 64), np.float32)[:, :2], WEIGHT), "must step as one"),
        (lambda: mixprec.matmul(X, WEIGHT, y=np.zeros((4, 5), np.float32)), "where n is 4"),
        (lambda: mixprec.matmul(X, WEIGHT, y=FROZEN), "y is read-only"),
        (lambda: mixprec.matmul(X, WEIGHT, y=Foreign(FROZEN)), "y is read-only"),
        (lambda: mixprec.matmul(X, WEIGHT, bias=X[0]), "bias has the shape"),
        (lambda: mixprec.matmul(X, WEIGHT, row_ends=ROWS), "where experts is 1"),
        (lambda: mixprec.matmul(X, WEIGHT, activation="tanh"), "one of relu, gelu"),
        (lambda: mixprec.matmul(X, [WEIGHT, WEIGHT], bias=[None]), "lists of one length"),
        (lambda: mixprec.matmul(X.astype(">f4"), WEIGHT), "no such type"),
        (lambda: mixprec.matmul(Foreign(X.astype(np.complex64)), WEIGHT), "no such type"),
        (lambda: mixprec.matmul(OnGpu(X), WEIGHT), "device type 10"),
        (lambda: mixprec.gate(X, X.astype(np.float16)), "up is f16; it must be f32"),
        (lambda: mixprec.gpt_oss_gate(X[:, :7]), "gate has the shape"),
        (lambda: mixprec.gemm(X[::2, ::2], X[:2, :32].T), "one must be 1"),
        (lambda: mixprec.rope(X.reshape(4, 2, 32).copy(), X[:3, :16], X[:3, :16]), "where tokens is 4"),
        (lambda: mixprec.rope(X.reshape(4, 2, 32).copy(), X[:, :16], X[:, :16].copy()), "must be 64"),
        (lambda: mixprec.attention(X, X, X), r"must be \[batch, q_heads, q_length, head_dim\]"),
        (lambda: mixprec.route(X, k=-1), "would have the shape"),
        (lambda: mixprec.attention(*[X[None, None]] * 3, window_left=1 << 64), "out of range"),
        (lambda: mixprec.quantize(X[0], "nf4"), "a weight is"),
        (lambda: mixprec.quantize(X, "nf4", blocksize=48), "blocksize is 48"),
        (lambda: mixprec.quantize(X, "nf5"), "format is 'nf5'"),
    ],
)
def test_a_mistake_is_a_value_error(call, message):
    with pytest.raises(ValueError, match=message) as raised:
        call()
    assert isinstance(raised.value, mixprec.InvalidArgument)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mixprec.matmul(X.tolist()[0][0], WEIGHT), "a float is given"),
        (lambda: mixprec.matmul(X, X), "must be a Weight"),
        (lambda: mixprec.matmul(WEIGHT, WEIGHT), "must be an array"),
        (lambda: mixprec.matmul(None, WEIGHT), "x is required"),
        (lambda: mixprec.route(X), "needs `k`"),
        (lambda: mixprec.cast(X), "needs `y_dtype`"),
    ],
)
def test_a_wrong_kind_of_argument_is_a_type_error(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_what_the_library_cannot_serve_is_unsupported():
    with pytest.raises(mixprec.Unsupported, match="no encoder"):
        mixprec.quantize(X.reshape(1, 256), "q4_k")
    assert "simt" in mixprec.solvers("matmul")
    with pytest.raises(mixprec.Unsupported, match="simt"):
        mixprec.matmul(X, WEIGHT, solver="simt")
    assert mixprec.matmul(X, WEIGHT).shape == (4, 4)


def test_no_rows():
    assert mixprec.matmul(X[:0], WEIGHT).shape == (0, 4)


def test_threads_do_not_share_a_plan():
    expected, wrong = mixprec.matmul(X, WEIGHT), []

    def work(scale):
        x = scale * X
        wrong.extend(scale for _ in range(300) if (mixprec.matmul(x, WEIGHT) != scale * expected).any())

    threads = [threading.Thread(target=work, args=(2**power,)) for power in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []


def test_dense_weights_side_by_side_take_one_launch_for_one_row_too(capfd):
    dense, y = mixprec.Weight.dense(X), np.empty((1, 4), np.float32)
    mixprec.raw.call("set_logging", 1)
    for outputs in ([y[:, :1], y[:, 1:]], None):
        mixprec.matmul(X[:1], [dense[:1], dense[1:]], y=outputs)
        assert capfd.readouterr().err.count("solver") == (1 if outputs else 2)
    mixprec.raw.call("set_logging", 0)
