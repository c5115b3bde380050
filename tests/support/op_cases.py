"""Expressions of a, b and c that Proa, NumPy and PyTorch each evaluate, and inputs for them."""

import zlib
from dataclasses import dataclass

import numpy as np

ANY = [[()], [(0,)], [(5,)], [(2, 0, 3)], [(3, 2, 4)]]
PAIRS = [[(), ()], [(3,), ()], [(2, 0), (1,)], [(4, 1, 3), (2, 1)]]
CUBES = [[(3, 2, 4)], [(2, 0, 3)], [(1, 5, 1)]]
FULL_CUBES = [[(3, 2, 4)], [(1, 5, 1)]]
PRODUCTS = [
    [(3, 4), (4, 2)],
    [(4,), (4,)],
    [(2, 3, 4), (4,)],
    [(4,), (2, 4, 3)],
    [(2, 1, 3, 4), (3, 4, 2)],
    [(3, 0), (0, 2)],
    [(0, 4), (4, 2)],
]
IMAGES = [[(2, 4, 6, 5)], [(0, 4, 6, 5)]]
HEADS = [[(2, 4, 5, 3), (2, 2, 5, 3), (2, 2, 5, 2)], [(0, 2, 3, 2)] * 3]

REAL, COMPLEX, WHOLE = ("float32", "float64"), ("complex64", "complex128"), ("int32", "uint8")
SMOOTH, ORDERED, ALL = REAL + COMPLEX, REAL + WHOLE, REAL + COMPLEX + WHOLE


@dataclass
class Case:
    proa: str
    shapes: list
    dtypes: tuple = REAL
    numpy: str = ""  # Where it is spelled otherwise.
    torch: str = ""
    bounds: tuple = (-2, 2)
    compiles: bool = True

    def __str__(self):
        return self.proa

    def function(self, library, names):
        return eval(f"lambda a, b=None, c=None: {getattr(self, library) or self.proa}", names)

    def inputs(self, dtype):
        """Each set of shapes, in turn dense, reversed and transposed in memory."""
        rng = np.random.default_rng(zlib.crc32(self.proa.encode()))
        for turn, shapes in enumerate(self.shapes):
            yield [
                scattered(draw(rng, shape, dtype, self.bounds), turn + i)
                for i, shape in enumerate(shapes)
            ]


def draw(rng, shape, dtype, bounds=(-1, 1)):
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return rng.integers(1 if kind == "u" or bounds[0] > 0 else -6, 7, shape).astype(dtype)
    values = rng.uniform(*bounds, shape) + (1j * rng.uniform(-1, 1, shape) if kind == "c" else 0)
    return np.asarray(values, dtype)


def scattered(x, turn):
    if x.ndim == 0 or turn % 3 == 0:
        return x
    return np.flip(np.flip(x).copy()) if turn % 3 == 1 else np.repeat(x.T, 2, axis=0)[::2].T


def each(expressions, *args, **keys):
    return [Case(expression, *args, **keys) for expression in expressions.split(";")]


POSITIVE, UNIT = (0.3, 2), (-0.9, 0.9)
ELEMENTWISE = [
    *each("exp(a);sin(a);cos(a);sinh(a);cosh(a);angle(a);a**3;2**a;1.5 - a", ANY, SMOOTH),
    *each("tan(a);tanh(a)", ANY, SMOOTH, bounds=UNIT),
    *each("log(a);log2(a);log10(a);sqrt(a);reciprocal(a);a**-1.5", ANY, SMOOTH, bounds=POSITIVE),
    *each("-a;abs(a);square(a);conj(a);real(a);a * 2;a == 3", ANY, ALL),
    *each("expm1(a);arctan(a);arcsinh(a);floor(a);ceil(a);trunc(a);round(a)", ANY),
    *each(
        "sign(a);signbit(a);isnan(a);isinf(a);isfinite(a);logical_not(a);clip(a, 0, 1)",
        ANY,
        ORDERED,
    ),
    *each("arcsin(a);arccos(a);arctanh(a);log1p(a)", ANY, bounds=UNIT),
    Case("arccosh(a)", ANY, bounds=(1.1, 3)),
    Case("imag(a)", ANY, COMPLEX),
    Case("sign(a)", ANY, COMPLEX, "a / abs(a)", "sgn(a)"),
    Case("sigmoid(a)", ANY, SMOOTH, "1 / (1 + exp(-a))"),
    Case("erf(a)", ANY),
    Case("~a", ANY, WHOLE),
    *each("a + b;a - b;a * b;a != b;where(real(a) > 1, a, b)", PAIRS, ALL),
    *each("a / b;a**b", PAIRS, SMOOTH, bounds=POSITIVE),
    *each("a < b;a <= b;a > b;a >= b;maximum(a, b);minimum(a, b)", PAIRS, ORDERED),
    *each("logical_and(a, b);logical_or(a, b);logical_xor(a, b)", PAIRS, ORDERED),
    *each("arctan2(a, b);hypot(a, b);copysign(a, b);logaddexp(a, b);a % b", PAIRS),
    Case("(a - 1) // b", PAIRS, torch="(a - 1).detach() // b.detach()", bounds=POSITIVE),
    *each(
        "(a - 4) // b;(a - 4) % b;a & b;a | b;a ^ b;a << b;a >> b;a**b",
        PAIRS,
        WHOLE,
        bounds=POSITIVE,
    ),
    Case(
        "make_complex(a, b)",
        PAIRS,
        REAL,
        "a + b * ones((), 'F' if a.dtype == 'f' else 'D') * 1j",
        "complex(a, b)",
    ),
]
ALONG_AXES = [
    *each("sum(a);prod(a)", ANY, ALL),
    *each(
        "sum(a, (0, 2));sum(a, -2, keepdims=True);prod(a, 1);cumsum(a, 1);cumprod(a, 2)", CUBES, ALL
    ),
    *each("any(a > 1, 1);all(a < 2, 1);count_nonzero(a, 1);diff(a, axis=1)", CUBES, ORDERED),
    *each("mean(a);mean(a, (0, 1))", FULL_CUBES, SMOOTH),
    Case("var(a, 1)", FULL_CUBES, SMOOTH, torch="var(a, 1, correction=0)"),
    Case("std(a, 1, correction=1)", FULL_CUBES, SMOOTH, "std(a, 1, ddof=1)"),
    Case("max(a, (0, 2))", CUBES, ORDERED, "amax(a, (0, 2))", "amax(a, (0, 2))"),
    Case("min(a, 0)", CUBES, ORDERED, "amin(a, 0)", "amin(a, 0)"),
    *each("argmax(a, 2);argmin(a, 0)", CUBES, ORDERED),
    Case("argmax(a)", FULL_CUBES, ORDERED),
    Case("sort(a, 1)", CUBES, ORDERED, torch="sort(a, 1).values"),
    Case(
        "argsort(a, 0)",
        CUBES,
        ORDERED,
        "argsort(a, 0, kind='stable')",
        "argsort(a, dim=0, stable=True)",
    ),
    Case("logsumexp(a, 2)", CUBES, REAL, "log(sum(exp(a), 2))"),
    Case(
        "vector_norm(a, 1)",
        FULL_CUBES,
        SMOOTH,
        "linalg.norm(a, axis=1)",
        "linalg.vector_norm(a, dim=1)",
    ),
    Case(
        "tensordot(a, b, ([2, 0], [0, 1]))",
        [[(2, 3, 4), (4, 2, 5)], [(0, 3, 4), (4, 0, 5)]],
        SMOOTH,
    ),
    *each("tensordot(a, b, 1);dot(a, b)", [[(3,), (3,)]], SMOOTH),
    *each("diagonal(a);trace(a);swapaxes(a, 0, -1)", [[(3, 4)], [(0, 2)]], SMOOTH),
    Case("isclose(a, b, 0.3, 0.5)", PAIRS, SMOOTH),
    Case("a @ b", PRODUCTS, ALL),
    Case("outer(a, b)", [[(3,), (2,)], [(0,), (2,)]], ALL),
    Case("vecdot(a, b)", [[(2, 3), (3,)]], SMOOTH, "sum(conj(a) * b, -1)", "linalg.vecdot(a, b)"),
    Case(
        "einsum('bij,bkj,k->ib', a, b, c)",
        [[(2, 3, 4), (2, 5, 4), (5,)], [(0, 3, 4), (0, 5, 4), (5,)]],
        SMOOTH,
    ),
    Case("einsum('...ii,...j', a, b)", [[(2, 1, 3, 3), (4, 5)], [(3, 3), (2,)]], SMOOTH),
    *each(
        "fft.fft(a, 7, 1);fft.ifft(a, norm='ortho');fft.irfft(a, 6, 1);fft.irfft(a, 5)",
        FULL_CUBES,
        SMOOTH,
    ),
    *each(
        "fft.fftn(a);fft.ifftn(a, norm='forward');fft.irfftn(a, (3, 6), (1, 2))",
        FULL_CUBES,
        COMPLEX,
    ),
    *each("fft.rfft(a, None, 1);fft.rfftn(a)", FULL_CUBES),
]
REARRANGING = [
    *each(
        "a.reshape(-1);a[None, ...];tile(a, (2, 1));roll(a, 2);broadcast_to(a, (2, *a.shape))",
        ANY,
        ALL,
    ),
    *each(
        "moveaxis(a, 0, 2);flip(a, (0, 2));roll(a, -1, 2);tril(a);triu(a, 1);squeeze(a)", CUBES, ALL
    ),
    *each(
        "stack([a, a * a], 1);concatenate([a, a * a], 2);a[-1];a[:, 1:, ::2];a[..., None, -1]",
        CUBES,
        ALL,
    ),
    *each("a[[0, -1, 0]];a[:, :, [[0], [-1]]];a[[0, -1], :, [-1, 0]];a[5:1]", CUBES, ALL),
    Case("a[::-2, :, 3:0:-1]", CUBES, ALL, torch="a.flip(0)[::2, :, 1:4].flip(2)"),
    Case("a[real(a) > 1]", CUBES, ALL, compiles=False),
    Case("a[0, :, [0, 0, -1]]", CUBES, ALL, torch="a[0][:, [0, 0, -1]].T"),
    Case("transpose(a, (2, 0, 1))", CUBES, ALL, torch="permute(a, (2, 0, 1))"),
    Case("repeat(a, 2, 1)", CUBES, ALL, torch="repeat_interleave(a, 2, 1)"),
    Case("split(a, [1, 3], 2)[1]", CUBES, ALL, torch="tensor_split(a, [1, 3], 2)[1]"),
    Case("pad(a, [(0, 1), (2, 0), (1, 1)])", CUBES, ALL, torch="nn.pad(a, (1, 1, 2, 0, 0, 1))"),
    Case("take(a, [[0, -1]], 2)", CUBES, ALL, torch="a[:, :, tensor([[0, -1]])]"),
    Case(
        "take_along_axis(a, argsort(b, 1), 1)",
        [[(3, 4), (3, 2)]],
        REAL,
        torch="take_along_dim(a, argsort(b, 1), 1)",
    ),
    Case(
        "a.at[[2, 0], 1:].set(b)",
        [[(3, 4), (3,)]],
        ALL,
        "changed(a, s_[[2, 0], 1:], b)",
        "changed(a.clone(), ([2, 0], slice(1, None)), b)",
    ),
    Case(
        "a.at[[1, 1, 0]].add(b)",
        [[(3, 4), (3, 4)]],
        ALL,
        "a + stack([b[2], b[0] + b[1], 0 * b[0]])",
        "a.index_add(0, tensor([1, 1, 0]), b)",
    ),
]
NETWORKS = [
    *each("nn.relu(a);nn.leaky_relu(a);nn.silu(a);nn.softplus(a)", ANY),
    *each(
        "nn.gelu(a);nn.gelu(a, approximate='tanh')",
        ANY,
    ),
    *each("nn.softmax(a, 1);nn.log_softmax(a, 0)", CUBES),
    Case(
        "nn.linear(a, b, c)",
        [[(2, 3, 4), (5, 4), (5,)], [(4,), (5, 4), (5,)], [(0, 4), (5, 4), (5,)]],
        SMOOTH,
    ),
    Case("nn.embedding([[2, 0, 2]], a)", [[(3, 4)]], torch="nn.embedding(tensor([[2, 0, 2]]), a)"),
    Case(
        "nn.layer_norm(a, b, c)",
        [[(2, 3, 5), (5,), (5,)], [(0, 5), (5,), (5,)]],
        torch="nn.layer_norm(a, (5,), b, c)",
    ),
    Case(
        "nn.rms_norm(a, b)",
        [[(2, 3, 5), (5,)], [(0, 5), (5,)]],
        torch="nn.rms_norm(a, (5,), b, 1e-6)",
    ),
    Case("nn.group_norm(a, 2, b, c)", [[(2, 4, 3, 2), (4,), (4,)]]),
    Case(
        "nn.conv(a, b, c, 2, 1, 1, 2)",
        [[(2, 4, 6, 5), (6, 2, 3, 2), (6,)], [(0, 4, 6, 5), (6, 2, 3, 2), (6,)]],
        SMOOTH,
        torch="nn.conv2d(a, b, c, 2, 1, 1, 2)",
    ),
    Case(
        "nn.conv(a, b, c, 1, 2, 3, 1)",
        [[(2, 3, 9), (2, 3, 3), (2,)]],
        torch="nn.conv1d(a, b, c, 1, 2, 3)",
    ),
    Case(
        "nn.conv_transpose(a, b, c, 2, 1)",
        [[(2, 3, 4, 3), (3, 2, 3, 4), (2,)]],
        torch="nn.conv_transpose2d(a, b, c, 2, 1)",
    ),
    Case("nn.max_pool(a, 3, 2, 1)", IMAGES, torch="nn.max_pool2d(a, 3, 2, 1)"),
    Case("nn.avg_pool(a, 3, 2, 1)", IMAGES, torch="nn.avg_pool2d(a, 3, 2, 1)"),
    Case("nn.attention(a, b, c)", HEADS, torch="attention(a, b, c)"),
    Case(
        "nn.attention(a[:, :, 1:], b, c, is_causal=True)",
        HEADS,
        torch="attention(a[:, :, 1:], b, c, is_causal=True)",
    ),
    Case(
        "nn.attention(a, b, c, a[..., :1] * c[:, :1, None, :, 0])",
        HEADS,
        torch="attention(a, b, c, a[..., :1] * c[:, :1, None, :, 0])",
    ),
    *each(
        "nn.mse_loss(a, b);nn.l1_loss(a, b);nn.huber_loss(a, b);"
        "nn.binary_cross_entropy_with_logits(a, b)",
        [[(3, 4), (3, 4)], [(), ()]],
    ),
    Case(
        "nn.cross_entropy(a, [2, -100, 0], label_smoothing=0.1)",
        [[(3, 4)]],
        torch="nn.cross_entropy(a, tensor([2, -100, 0]), label_smoothing=0.1)",
    ),
]
CASES = ELEMENTWISE + ALONG_AXES + REARRANGING + NETWORKS


def changed(x, places, values):
    x = x.copy() if isinstance(x, np.ndarray) else x
    x[places] = values
    return x


def assert_close(found, wanted, tolerance):
    found, wanted = np.asarray(found), np.asarray(wanted)
    assert found.shape == wanted.shape
    scale = np.abs(wanted.astype(complex)).max(initial=1)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale)


def tolerance_of(dtype):
    return {"float32": 1e-5, "complex64": 1e-5, "float64": 1e-12, "complex128": 1e-12}.get(dtype, 0)
