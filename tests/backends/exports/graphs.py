"""Small seeded graphs that hold every operation in each of its forms."""

import itertools
import math

import numpy as np

from kimport.graph import ops
from kimport.graph.ops.elementwise import ACTIVATIONS, ARITHMETIC, COMPARISONS, FLOAT_FUNCTIONS, LOGICAL
from kimport.graph.ops.recurrence import GATE_COUNTS

TANH, SIGMOID = ops.Activation("tanh"), ops.Activation("sigmoid")
GRAPHS = {}


def graph(function):
    GRAPHS[function.__name__] = function
    return function


@graph
def float_functions(s):
    x, positive = s.floats(3, 7, low=-0.95, high=0.95), s.floats(3, 7, low=1, high=9)
    for name in sorted(FLOAT_FUNCTIONS - {"divide"}):
        yield s.math(name, positive if name in ("sqrt", "log", "arccosh") else x)
    for name in ("erf", "arctan", "arcsinh", "round", "floor", "ceil"):
        yield s.math(name, 8 * x)
    yield from (s.math(name, x / 1024) * 1024 for name in ("expm1", "log1p", "sinh", "arctanh"))


@graph
def arithmetic(s):
    floats = s.floats(3, 7, low=0.5, high=4), s.floats(3, 1, low=0.5, high=2)
    integers = [
        s.feed(s.rng.choice([-7, -3, -2, 1, 2, 5], (3, 7)).astype(t)) for t in ("int32", "int64", "int8")
    ]
    pairs = [floats, (floats[0], -2.0), (3.0, floats[1]), (integers[0], 2), integers[:2], (integers[2], -3)]
    for name, (a, b) in itertools.product(sorted(ARITHMETIC | COMPARISONS), pairs):
        if name in ("negative", "abs", "sign"):
            yield s.math(name, b if isinstance(a, float) else a)
        else:
            yield s.math(
                name,
                a,
                2
                if name == "power" and b is integers[1]
                else abs(b)
                if name == "power" and isinstance(b, int)
                else b,
            )
    yes, no = floats[0] > 2, integers[0] > 0
    yield from (s.math(name, yes, no) for name in sorted(LOGICAL - {"logical_not"}))
    yield from (
        ~yes,
        floats[0] / floats[1],
        s.where(yes, 1.5, -1),
        s.where(yes, no, ~no),
        s.where(no, integers[2], 0),
    )
    yield from (
        s.cast(-floats[0], "int32"),
        s.cast(floats[0], "uint8"),
        s.cast(integers[0], "bool"),
        s.cast(yes, s.float_dtype),
    )


@graph
def activations(s):
    x = s.floats(2, 5, 4, 3, low=-7, high=7)
    yield from (s.activate(name, x, 0.3) for name in ACTIVATIONS)
    yield from (s.activate("hard_sigmoid", x, slope) for slope in (0.2, 1 / 6))
    yield from (
        s.apply(ops.Clip(low, high), x)
        for low, high in [(0, 6), (-1.5, math.inf), (-1e300, 0.1), (0, float(np.finfo(np.float32).max))]
    )
    yield from (
        s.apply(ops.Dropout(0.5, *options), x)
        for options in [(), ("alpha",), ("plain", (1,)), ("plain", (2, 3))]
    )
    yield s.apply(ops.PRelu(), x, s.along(s.weight(3), 3, 4))
    yield s.apply(ops.PRelu(), s.move_axis(x, 3, 1), s.along(s.weight(3), 1, 4))
    yield from (s.softmax(x, axes, log=log) for axes in (1, -1, (1, 2)) for log in (False, True))


@graph
def products(s):
    flat, x, y = s.floats(2, 4), s.floats(2, 5, 4), s.floats(2, 3, 4)
    heads = s.einsum("abc,cde->abde", x, s.weight(4, 2, 3))
    scores = s.einsum("aecd,abcd->acbe", heads, s.einsum("abc,cde->abde", y, s.weight(4, 2, 3)))
    yield s.einsum("abcd,cde->abe", s.einsum("acbe,aecd->abcd", scores, heads), s.weight(2, 3, 4))
    yield from (s.linear(z, s.weight(4, 3), bias) for z in (flat, x) for bias in (None, s.weight(3)))
    yield from (s.matmul(x, s.move_axis(y, 1, 2)), s.linear(flat, 2 * s.weight(4, 3), s.weight(3)))
    yield from (s.einsum("abc,abc->a", x, x), s.einsum("abc->cb", x), s.einsum("ab,acb,adb->adc", flat, x, y))
    tokens, table = s.feed(s.rng.integers(0, 6, (2, 5)), ()), s.weight(6, 4)
    yield s.matmul(s.apply(ops.Embedding(), tokens, table), s.transpose(table, (1, 0)))


@graph
def flattening(s):
    x, shared = s.floats(2, 4, 3, 2, known=(1, 2, 3)), s.weight(24, 5)

    def flat():
        y = s.apply(ops.Pool("max", (2, 2), (1, 1), "same", channels_last=True), x)
        return s.reshape(y, [s.size(y, 0), 24])

    yield s.linear(s.activate("relu", s.apply(ops.Dropout(0.5), flat())), s.weight(24, 5), s.weight(5))
    yield from (s.linear(y, shared) for y in (flat(), s.reshape(x, [s.size(x, 0), 24])))
    yield from (y := flat(), s.linear(y, s.weight(24, 5)), s.linear(flat(), s.weight(24, 5)))


@graph
def normalization(s):
    for x in (
        s.floats(2, 4),
        s.floats(2, 5, 4),
        s.floats(2, 5, 3, 4),
        s.floats(2, 2, 3, 2, 4),
        s.floats(2, 2, 1, 3, 2, 4),
    ):
        for has_gamma, has_beta in itertools.product((True, False), repeat=2):
            weights = [s.weight(4) if wanted else None for wanted in (has_gamma, has_beta)]
            op = ops.BatchNorm(1e-3, is_fixed=has_beta, channels_last=True)
            yield s.apply(op, x, s.weight(4), s.weight(4, low=1, high=2), *weights)
            if x.rank in (2, 4):
                yield s.apply(ops.LayerNorm(x.rank - 1, 0.1), x, *weights)
                yield from (
                    s.apply(ops.GroupNorm(groups, 0.1, channels_last=True), x, *weights) for groups in (2, 4)
                )
        yield s.apply(ops.LayerNorm(1, 0.1), x, None, None)


@graph
def reductions(s):
    x = s.floats(2, 3, 5, 4)
    whole = s.feed(s.rng.integers(-2, 3, (2, 3, 5)).astype("int32"))
    for axes, keepdims in [((1,), False), ((2, 3), False), ((2, 3), True), ((0, 1, 2, 3), False)]:
        yield from (
            s.reduce(name, x, axes, keepdims=keepdims) for name in ("sum", "mean", "max", "min", "prod")
        )
    yield from (s.reduce(name, whole, (0, 2)) for name in ("sum", "max", "min", "prod", "any", "all"))
    for values in (x, whole):
        yield from (s.apply(ops.ArgExtreme(1, largest), values) for largest in (True, False))
        yield from (s.squeeze(s.apply(ops.ArgExtreme(2), values), 2), s.apply(ops.CumSum(1), values))
        yield from s.emit(ops.TopK(), values, s.extent(3))
    yield s.apply(ops.ArgExtreme(1), whole > 0)


@graph
def shaping(s):
    x = s.floats(2, 6, 5, 4)
    batch, height, width, _ = s.sizes(x)
    shapes = [
        [batch, -1],
        [batch * height, width, 4],
        [batch, height, width, 2, 2],
        [batch, width, height, 4],
        [-1],
        [batch, -1, 4],
    ]
    yield from (s.reshape(x, shape) for shape in shapes)
    for values in (x, x > 0):
        yield from (s.transpose(values, (0, 2, 1, 3)), s.transpose(values, (3, 0, 1, 2)), s.flip(values, 2))
        yield from (
            s.slice(values, 1, *ends)
            for ends in [(1, -1), (None, 99, 2), (-4,), (height // 2,), (4, 1, -1), (3, 2)]
        )
        yield from (
            s.concat([values, values], 2),
            s.stack([values, values], 1),
            s.expand_dims(values, (0, 3)),
        )
        yield from (
            s.apply(ops.Repeat(counts), values) for counts in [(1, 2, 3, 1), (1, 1, 2, 4), (2, 1, 1, 7)]
        )
        yield from (s.gather(values, index, 1) for index in (-1, np.array([[0, 5], [2, -2]]), height - 2))
        for mode, pads in itertools.product(
            ("constant", "reflect", "symmetric", "edge"), ([0, 1, 2, 0], [0, 0, 2, 1])
        ):
            yield s.pad(values, [(n, 2 * n % 3) for n in pads], mode, 1)
    yield from (s.full([batch, 3], value, s.float_dtype) for value in (0, 1, -2.5))
    yield from (
        s.broadcast_to(s.slice(x, 1, 0, 1), [batch, 3, width, 4]),
        s.range(height * 2) % 5,
        s.tensor(width),
    )
    yield from (
        s.cast(s.tensor(height), s.float_dtype) * x,
        s.math("maximum", height, width) > 5,
        x,
        x,
        s.constant(np.arange(3)),
    )
    yield s.apply(ops.TakeAlong(3), x, s.apply(ops.ArgExtreme(3), x))
    yield s.apply(
        ops.TakeAlong(3), x, s.in_range(-s.apply(ops.ArgExtreme(3), x), s.size(x, 3), from_end=True)
    )


@graph
def convolutions(s):
    line, image, volume = s.floats(2, 11, 4), s.floats(2, 9, 8, 4), s.floats(2, 5, 4, 6, 4)
    for x, window, strides, dilations, padding, groups in [
        (line, (3,), (1,), (2,), ((4, 0),), 1),
        (line, (4,), (3,), (1,), "same", 2),
        (line, (2,), (4,), (1,), "same", 1),
        (line, (3,), (2,), (2,), "same", 1),
        (image, (3, 2), (1, 1), (1, 1), "same", 1),
        (image, (3, 3), (2, 2), (1, 1), "same", 4),
        (image, (1, 3), (2, 2), (1, 1), "same", 1),
        (image, (2, 3), (2, 1), (1, 2), ((0, 0), (2, 2)), 1),
        (s.pad(image, [(0, 0), (0, 1), (2, 1), (0, 0)]), (3, 3), (2, 2), (1, 1), ((1, 0), (0, 0)), 1),
        (volume, (2, 3, 2), (2, 1, 2), (1, 1, 1), "same", 1),
    ]:
        op, kernel = (
            ops.Conv(strides, dilations, padding, groups, channels_last=True),
            s.weight(8, 4 // groups, *window),
        )
        yield from (s.apply(op, x, kernel, s.weight(8)), s.apply(op, x, 2 * kernel, None))


@graph
def line_network(s):
    x = s.floats(2, 13, 4)
    y = s.apply(ops.Conv((1,), (2,), ((4, 0),), channels_last=True), x, s.weight(4, 4, 3), s.weight(4))
    statistics = s.weight(4), s.weight(4, low=1, high=2)
    y = s.activate("relu", s.apply(ops.BatchNorm(1e-3, channels_last=True), y, *statistics, None, None))
    y = s.concat([s.where(x > 0.25, y, 0) + x * s.weight(4), y], 2)
    for kind, padding in [("max", "same"), ("average", ((1, 0),))]:
        y = s.apply(ops.Pool(kind, (2,), (2,), padding, channels_last=True), y)
    yield from (y, s.reduce("mean", y, 1), s.reduce("max", y, 1, keepdims=True), s.reduce("any", y > 0, 1))


@graph
def transposed_convolutions(s):
    line, image, volume = s.floats(2, 5, 3), s.floats(2, 4, 5, 3), s.floats(2, 2, 3, 2, 3)
    for x, window, strides, dilations, crops in [
        (line, (3,), (2,), (1,), ((0, 1),)),
        (line, (2,), (3,), (1,), ((0, -1),)),
        (line, (2,), (2,), (1,), ((1, -3),)),
        (line, (5,), (2,), (1,), ((3, 0),)),
        (image, (3, 4), (2, 2), (1, 1), ((1, 0), (1, 1))),
        (image, (3, 2), (1, 1), (2, 3), ((2, 2), (0, 2))),
        (volume, (2, 3, 2), (2, 1, 3), (1, 1, 1), ((0, 0), (1, 1), (0, -1))),
    ]:
        op, kernel = ops.ConvTranspose(strides, dilations, crops, channels_last=True), s.weight(3, 2, *window)
        yield from (s.apply(op, x, kernel, s.weight(2)), s.apply(op, x, 2 * kernel, None))


@graph
def pooling(s):
    line, image, volume = s.floats(2, 11, 3), s.floats(2, 9, 8, 3), s.floats(2, 5, 2, 6, 3)
    border, unpadded = [(0, 0), (1, 1), (1, 1), (0, 0)], ((0, 0), (0, 0))
    for x, window, strides, padding in [
        *((line, (size,), (stride,), "same") for size in (1, 2, 3, 4) for stride in (1, 2, 3, 4)),
        (line, (3,), (2,), ((2, 1),)),
        (image, (2, 2), (2, 2), "same"),
        (image, (3, 3), (2, 2), "same"),
        (image, (2, 3), (2, 1), unpadded),
        (s.pad(image, border), (3, 3), (2, 2), unpadded),
        (s.pad(image - 2, border), (3, 3), (2, 2), ((1, 1), (1, 1))),
        (s.pad(s.activate("relu", image), border), (3, 3), (2, 2), unpadded),
        (volume, (2, 3, 3), (2, 1, 2), "same"),
    ]:
        yield from (
            s.apply(ops.Pool(kind, window, strides, padding, channels_last=True), x)
            for kind in ("max", "average")
        )


@graph
def resizing(s):
    line, image, volume = s.floats(2, 6, 3), s.floats(2, 6, 14, 3), s.floats(2, 2, 3, 4, 3)
    twice = [2 * s.size(image, 1), 2 * s.size(image, 2)]
    targets = [
        (line, [9]),
        (image, twice),
        (image, [3, 46]),
        (image, [7, 5]),
        (image, [1, 42]),
        (volume, [4, 5, 2]),
    ]
    for method, grid, (x, sizes) in itertools.product(
        ("nearest", "linear"), ("half_pixel", "asymmetric", "align_corners"), targets
    ):
        yield s.apply(ops.Resize(method, grid, channels_last=True), x, *map(s.extent, sizes))


def recur(s, op, x, mask=None, states=(), *, has_bias=True):
    width = GATE_COUNTS[op.cell] * 3
    bias = s.weight(*[2] * op.reset_after, width) if has_bias else None
    first = [*states[: 2 if op.cell == "lstm" else 1], None, None][:2]
    return s.emit(op, x, s.weight(4, width), s.weight(3, width), bias, mask, *first)


def masked_sequences(s):
    """Rows that are whole, padded at the end, padded at the start, full of holes, and empty."""
    mask = np.array([[1] * 6, [1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 0], [0] * 6], bool)
    return s.floats(5, 6, 4), s.feed(mask, ()), [s.floats(5, 3), s.floats(5, 3)]


CELLS = [("simple", False), ("gru", False), ("gru", True), ("lstm", False)]


@graph
def recurrent(s):
    x, mask, states = masked_sequences(s)
    for (cell, reset_after), reverse in itertools.product(CELLS, (False, True)):
        op = ops.Recurrent(cell, TANH, SIGMOID, reset_after, reverse)
        yield from (
            *recur(s, op, x, None, states if reverse else ()),
            *recur(s, op, x, mask, has_bias=reverse),
        )
        yield from recur(s, op, x, mask, states)


@graph
def recurrent_activations(s):
    x = s.floats(2, 4, 4)
    gates = [ops.Activation("hard_sigmoid", slope) for slope in (0.2, 1 / 6, 0.3)]
    for index, name in enumerate(["linear", "relu", "leaky_relu", "elu", "softsign", "sigmoid", "gelu_tanh"]):
        activation = ops.Activation(name, 0.4 if name in ("leaky_relu", "elu") else 0)
        for cell in GATE_COUNTS:
            yield recur(s, ops.Recurrent(cell, activation, gates[index % 3], cell == "gru" and index > 3), x)[
                0
            ]


@graph
def bidirectional(s):
    x, mask, states = masked_sequences(s)
    gate = ops.Activation("hard_sigmoid", 0.2)
    for index, ((cell, reset_after), valid) in enumerate(itertools.product(CELLS, (None, mask))):
        for given, gating in [((), SIGMOID), (states, gate)]:
            with s.layer(f"both_{index}", "Bidirectional"):
                sides = []
                for reverse in (False, True):
                    with s.layer("backward" if reverse else "forward"):
                        op = ops.Recurrent(cell, TANH, gating, reset_after, reverse)
                        sequence, *last = recur(s, op, x, valid, [state * (1 + reverse) for state in given])
                        sides.append(s.where(s.extend(mask, 3), sequence, 0) if given else sequence)
                    yield from last
                yield s.concat(sides, 2)


@graph
def loops(s):
    x, mask, (first, second) = masked_sequences(s)
    kernel, frames, filters = s.weight(4, 3), s.floats(5, 3, 4, 5, 2), s.weight(2, 2, 3, 3)

    same = ops.Conv((1, 1), (1, 1), "same", channels_last=True)

    def swap(carries, steps):
        a, b = carries
        mixed = s.where(s.extend(steps[1], 2), s.linear(steps[0], kernel) + a * second, b)
        return [b, mixed, mixed, mixed * 2, a, steps[0]]

    def convolve(carries, steps):
        state = s.math("tanh", s.apply(same, carries[0], filters, None) + steps[0])
        return [state, state]

    yield from (
        y for reverse in (False, True) for y in s.scan(swap, [first, second], [x, mask], reverse=reverse)
    )
    yield s.scan(lambda carries, steps: [carries[0] + steps[0]], [s.gather(x, 0, 1)], [x])[0]
    yield from s.scan(lambda carries, steps: [carries[0], steps[0] * 2], [first], [x])
    yield from s.scan(convolve, [s.gather(frames, 0, 1)], [frames])
    batch, time, *frame = s.sizes(frames)
    each = s.apply(same, s.reshape(frames, [batch * time, *frame]), filters, None)
    projected = s.reshape(each, [batch, time, *s.sizes(each)[1:]])
    yield from s.scan(convolve, [s.full([batch, *frame], 0.5, s.float_dtype)], [projected], reverse=True)
