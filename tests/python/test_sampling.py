"""The forms of sampling, cross-entropy, softmax and the elementwise operations, against NumPy."""

import numpy as np
from test_operations import close, ints, normal

import mixprec


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def test_sampling():
    logits, bias, probs, logprobs = normal(2, 40), normal(2, 40), normal(2, 40), normal(2)
    mask, offsets = np.array([[-1, 0], [0, -1]], np.int32), np.zeros(2, np.uint64)
    options = {"bias": bias, "mask": mask, "offsets": offsets, "advance": True, "top_k": ints(1, 0)}
    tokens = mixprec.sample(logits, probs=probs, logprobs=logprobs, **options)
    assert tokens[0] == (logits + bias)[0, :32].argmax()
    close(probs[1, 32:], softmax((logits + bias)[1, 32:]))
    close(logprobs, np.log(softmax(logits))[[0, 1], tokens])
    close(offsets, [1, 1])
    indices, values = mixprec.top_k(logits, k=3)
    close(indices, np.argsort(-logits)[:, :3], 0)
    close(values, -np.sort(-logits)[:, :3], 0)


def test_verifying_drafts():
    logits, mask = normal(2, 3, 40).copy(), np.tile(ints(-1, 0), (2, 3, 1))
    best = logits[..., :32].argmax(-1).astype(np.int32)
    drafts = np.stack([best[0, :2], ints(best[1, 0], 39)])
    options = {"temperature": np.zeros(2, np.float32), "draft_probs": softmax(normal(2, 2, 40))}
    tokens, accepted = mixprec.verify_drafts(logits, drafts, mask=mask, **options)
    close(tokens, [best[0], [*best[1, :2], -1]], 0)
    close(accepted, [2, 1], 0)


def test_cross_entropy():
    logits, labels, loss, factors = normal(3, 10), np.array([4, -100, 9]), normal(1), normal(3)
    probs, onehot = softmax(logits), np.eye(10)[[4, 0, 9]]
    losses = mixprec.cross_entropy(logits, labels, loss=loss, mean=True, grad_logits=logits, grad_loss=factors)
    close(losses, [-np.log(probs[0, 4]), 0, -np.log(probs[2, 9])])
    close(loss, [losses.sum() / 2])
    close(logits, (probs - onehot) * (factors * [0.5, 0, 0.5])[:, None])


def test_the_scaled_softmax():
    x, grad_y, mask = normal(2, 3, 4, 5).copy(), normal(2, 3, 4, 5).copy(), (normal(2, 1, 4, 5) > 0).astype(np.uint8)
    mask[..., 0] = 0
    y = mixprec.scaled_softmax(x, mask=mask, scale=0.5)
    close(y, softmax(np.where(mask, -1e4, 0.5 * x)))
    close(mixprec.scaled_softmax_backward(y, grad_y, scale=0.5), 0.5 * y * (grad_y - (grad_y * y).sum(-1)[..., None]))
    close(mixprec.scaled_softmax(x[0], causal=True), softmax(np.where(np.tri(4, 5, 1), x[0], -np.inf)))


def test_elementwise_scatter_and_fill():
    x, factor, addend, table = normal(3, 6), normal(3, 1), normal(6), normal(4, 6)
    result = mixprec.elementwise(x, factor=factor, addend=addend, scale=2, activation="relu")
    close(result, 2 * np.maximum(x, 0) * factor + addend)
    mixprec.fill(table, value=7)
    mixprec.scatter(x, ints(2, -1, 0), table)
    close(table, [x[2], [7] * 6, x[0], [7] * 6])
