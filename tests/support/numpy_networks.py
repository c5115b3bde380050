"""The functions of proa.nn, from their definitions, in NumPy."""

import math

import numpy as np


def erf(x):
    return np.vectorize(math.erf, otypes=[float])(x)


def relu(x):
    return np.maximum(x, 0)


def leaky_relu(x):
    return np.maximum(x, 0.01 * x)


def silu(x):
    return x / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


def gelu(x, approximate=None):
    inner = (
        np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else erf(x / 2**0.5)
    )
    return x * (1 + inner) / 2


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def log_softmax(x, axis):
    return np.log(softmax(x, axis))


def linear(x, weight, bias):
    return x @ weight.T + bias


def embedding(ids, table):
    return table[np.array(ids)]


def rms_norm(x, scale, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * scale


def layer_norm(x, scale, bias):
    return rms_norm(x - x.mean(-1, keepdims=True), scale, 1e-5) + bias


def group_norm(x, groups, scale, bias):
    normal = layer_norm(x.reshape(len(x), groups, -1), 1, 0).reshape(x.shape)
    return normal * scale[:, None, None] + bias[:, None, None]


def taps(x, kernel, stride, padding, dilation=1, fill=0):
    """For each place in the kernel, what it meets in all windows."""
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * len(kernel), constant_values=fill)
    room = [size - dilation * (k - 1) for size, k in zip(x.shape[2:], kernel, strict=True)]
    for tap in np.ndindex(*kernel):
        runs = [
            slice(t * dilation, t * dilation + r, stride) for t, r in zip(tap, room, strict=True)
        ]
        yield (..., *tap), x[(..., *runs)]


def conv(x, weight, bias, stride, padding, dilation, groups):
    parts = [
        sum(
            np.einsum("bc...,oc->b...o", met, filters[tap])
            for tap, met in taps(part, weight.shape[2:], stride, padding, dilation)
        )
        for part, filters in zip(np.split(x, groups, 1), np.split(weight, groups), strict=True)
    ]
    return np.moveaxis(np.concatenate(parts, -1) + bias, -1, 1)


def conv_transpose(x, weight, bias, stride, padding):
    (rows, columns), (high, wide) = x.shape[2:], weight.shape[2:]
    y = np.zeros((len(x), len(bias), (rows - 1) * stride + high, (columns - 1) * stride + wide))
    for i, j in np.ndindex(rows, columns):
        y[:, :, i * stride : i * stride + high, j * stride : j * stride + wide] += np.tensordot(
            x[:, :, i, j], weight, 1
        )
    return y[:, :, padding:-padding, padding:-padding] + bias[:, None, None]


def max_pool(x, size, stride, padding):
    return np.max([met for _, met in taps(x, (size, size), stride, padding, fill=-np.inf)], 0)


def avg_pool(x, size, stride, padding):
    return np.mean([met for _, met in taps(x, (size, size), stride, padding)], 0)


def attention(q, k, v, mask=0, is_causal=False):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / math.sqrt(q.shape[3]) + mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[2:]), scores, -np.inf)
    return softmax(scores, 3) @ v


def mse_loss(x, target):
    return np.mean((x - target) ** 2)


def l1_loss(x, target):
    return np.mean(abs(x - target))


def huber_loss(x, target):
    size = abs(x - target)
    return np.mean(np.where(size < 1, size**2 / 2, size - 0.5))


def binary_cross_entropy_with_logits(logits, target):
    p = 1 / (1 + np.exp(-logits))
    return -np.mean(target * np.log(p) + (1 - target) * np.log(1 - p))


def cross_entropy(logits, labels, label_smoothing=0):
    labels, classes = np.array(labels), logits.shape[1]
    wanted = (
        np.eye(classes)[labels[labels >= 0]] * (1 - label_smoothing) + label_smoothing / classes
    )
    return -np.mean(np.sum(wanted * log_softmax(logits[labels >= 0], 1), 1))
