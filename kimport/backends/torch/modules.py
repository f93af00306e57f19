"""The table from operation to torch.nn module, for a channels-first graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kimport.backends.torch.code import Stored, as_tuple, call, per_axis
from kimport.backends.torch.shaping import pad_argument
from kimport.backends.torch.writer import Writer, dtype_argument, is_weight, literal, weight_of
from kimport.graph import Dim, Tensor, ops


def _role(kernel: Tensor, default: str) -> str:
    """`depthwise` for a depthwise_kernel, and `query` for query/kernel."""
    return weight_of(kernel).name.removesuffix("kernel").rstrip("_/") or default


def _present(out: Writer, **weights: Tensor | None) -> dict[str, Stored]:
    return {name: out.stored(x) for name, x in weights.items() if x is not None}


def _unless(values: Sequence[int], default: int) -> str | None:
    return None if set(values) == {default} else per_axis(values)


def _applied(
    out: Writer, role: str, stored: dict[str, Stored], x: Tensor, *made_by: Any, **options: Any
) -> str:
    """x through a module of its weights' dtype, or else its own. `made_by` is the class and its arguments."""
    dtype = next((entry.array.dtype.name for entry in stored.values()), x.dtype)
    constructor = call(*made_by, **options, dtype=dtype_argument(dtype))
    return call(out.module(role, constructor, stored), out.tensor(x))


def _linear(out: Writer, op: ops.Linear, x: Tensor, kernel: Tensor, bias: Tensor | None) -> str:
    weight = out.stored(kernel, "transposed")
    stored = {"weight": weight._replace(array=weight.array.T), **_present(out, bias=bias)}
    role = _role(kernel, "linear")
    return _applied(out, role, stored, x, "nn.Linear", *kernel.shape, bias=False if bias is None else None)


def _embedding(out: Writer, op: ops.Embedding, tokens: Tensor, table: Tensor) -> str:
    role = weight_of(table).name.removesuffix("/embeddings")
    return _applied(out, role, _present(out, weight=table), tokens, "nn.Embedding", *table.shape)


def _even_padding(
    pads: ops.Pads | None,
    space: Sequence[Dim],
    spans: Sequence[int],
    strides: Sequence[int],
    *,
    ceil_mode: bool = False,
) -> list[int] | None:
    """PyTorch's `padding`, the same at both ends, if that puts the same windows in the same places."""
    if pads is None:
        return None
    for (before, after), size, span, stride in zip(pads, space, spans, strides, strict=True):
        if size is None:
            if before != after or ceil_mode:
                return None
            continue
        room = size + 2 * before - span
        count = (-(-room // stride) if ceil_mode else room // stride) + 1
        if room < 0 or count != (size + before + after - span) // stride + 1:
            return None
    return [before for before, _ in pads]


def _pads_source(x: str, pads: ops.Pads | None, spans: Sequence[int], strides: Sequence[int]) -> str:
    return call("same_padding", x, as_tuple(spans), as_tuple(strides)) if pads is None else pad_argument(pads)


def _convolve(
    out: Writer,
    kind: str,
    x: str,
    kernel: Tensor,
    bias: Tensor | None,
    channels: Sequence[Dim],
    **options: Any,
) -> str:
    rank = kernel.rank - 2
    if not is_weight(kernel, bias):
        function = {"Conv": "F.conv", "ConvTranspose": "F.conv_transpose"}[kind]
        return call(
            f"{function}{rank}d", x, *(out.tensor(w) for w in (kernel, bias) if w is not None), **options
        )
    constructor = call(
        f"nn.{kind}{rank}d",
        *channels,
        per_axis(kernel.known_shape[2:]),
        **options,
        bias=False if bias is None else None,
        dtype=dtype_argument(kernel.dtype),
    )
    return call(out.module(_role(kernel, "conv"), constructor, _present(out, weight=kernel, bias=bias)), x)


def _conv(out: Writer, op: ops.Conv, x: Tensor, kernel: Tensor, bias: Tensor | None) -> str:
    source, pads, spans = out.tensor(x), op.pads(x, kernel), op.spans(kernel)
    padding = _even_padding(pads, op.space(x), spans, op.strides)
    if padding is None:
        source = out.assign(call("F.pad", source, _pads_source(source, pads, spans, op.strides)))
    return _convolve(
        out,
        "Conv",
        *(source, kernel, bias),
        [(kernel.shape[1] or 0) * op.groups, kernel.shape[0]],
        stride=_unless(op.strides, 1),
        padding=_unless(padding or [0], 0),
        dilation=_unless(op.dilations, 1),
        groups=_unless([op.groups], 1),
    )


def _conv_transpose(
    out: Writer, op: ops.ConvTranspose, x: Tensor, kernel: Tensor, bias: Tensor | None
) -> str:
    """`padding` crops both ends, `output_padding` gives cells back, and slices take the rest."""
    padding = [
        min(before, after + stride - 1) for (before, after), stride in zip(op.crops, op.strides, strict=True)
    ]
    extra = [max(both - after, 0) for both, (_, after) in zip(padding, op.crops, strict=True)]
    y = _convolve(
        out,
        "ConvTranspose",
        *(out.tensor(x), kernel, bias),
        kernel.shape[:2],
        stride=_unless(op.strides, 1),
        padding=_unless(padding, 0),
        output_padding=_unless(extra, 0),
        dilation=_unless(op.dilations, 1),
    )
    slices = [
        f"{before - both or ''}:{min(both - after, 0) or ''}"
        for both, (before, after) in zip(padding, op.crops, strict=True)
    ]
    return y if set(slices) == {":"} else f"{y}[..., {', '.join(slices)}]"


def _pool(out: Writer, op: ops.Pool, x: Tensor) -> str:
    source, pads, is_max = out.tensor(x), op.pads(x), op.reduction == "max"
    padding, ceil_mode = _pool_padding(op, x)
    skips_padding = not is_max and padding is not None and any(padding)
    constructor = call(
        f"nn.{'Max' if is_max else 'Avg'}Pool{len(op.window)}d",
        per_axis(op.window),
        stride=None if op.strides == op.window else per_axis(op.strides),
        padding=_unless(padding or [0], 0),
        ceil_mode=ceil_mode or None,
        count_include_pad=False if skips_padding else None,
    )
    pool = out.module("pool", constructor)
    if padding is not None:
        return call(pool, source)
    amounts = _pads_source(source, pads, op.window, op.strides)
    if is_max:
        return call(pool, out.assign(call("F.pad", source, amounts, value="-torch.inf")))
    return call("average_without_padding", pool, source, amounts)


def _pool_padding(op: ops.Pool, x: Tensor) -> tuple[list[int] | None, bool]:
    """The `padding` and `ceil_mode` with which PyTorch pools as `op` does, if there are any."""
    pads, space = op.pads(x), op.space(x)
    if op.reduction == "average" and len(space) == 3 and op.padding != ((0, 0),) * 3:
        return None, False  # AvgPool3d refuses an input smaller than its window, whatever the padding
    if pads is None and op.strides == op.window and max(op.window) <= 2:
        return [0], True
    for ceil_mode in (False, True):
        padding = _even_padding(pads, space, op.window, op.strides, ceil_mode=ceil_mode)
        if padding is not None and all(2 * pad <= size for pad, size in zip(padding, op.window, strict=True)):
            return padding, ceil_mode
    return None, False


def _affine(out: Writer, gamma: Tensor | None, beta: Tensor | None) -> dict[str, Stored]:
    """A module has both or neither, so one that Keras leaves out is frozen at the value that does nothing."""
    given = _present(out, weight=gamma, bias=beta)
    if len(given) == 1:
        like = next(iter(given.values())).array
        given.setdefault("weight", Stored(np.ones_like(like), is_frozen=True))
        given.setdefault("bias", Stored(np.zeros_like(like), is_frozen=True))
    return given


def _batch_norm(
    out: Writer, op: ops.BatchNorm, x: Tensor, mean: Tensor, variance: Tensor, *weights: Tensor | None
) -> str:
    affine = _affine(out, *weights)
    statistics = _present(out, running_mean=mean, running_var=variance)
    stored = {name: entry._replace(is_frozen=False) for name, entry in statistics.items()}
    stored["num_batches_tracked"] = Stored(np.zeros((), np.int64))
    kind = f"{'Frozen' if op.is_fixed else 'nn.'}BatchNorm{max(x.rank - 2, 1)}d"
    momentum = literal(round(1 - op.momentum, 7))
    options = {"eps": literal(op.epsilon), "momentum": momentum, "affine": None if affine else False}
    return _applied(out, "norm", affine | stored, x, kind, mean.shape[0], **options)


def _layer_norm(out: Writer, op: ops.LayerNorm, x: Tensor, *weights: Tensor | None) -> str:
    affine, shape = _affine(out, *weights), x.shape[op.first_axis :]
    sizes = as_tuple(shape) if len(shape) > 1 else shape[0]
    options = {"eps": literal(op.epsilon), "elementwise_affine": None if affine else False}
    return _applied(out, "norm", affine, x, "nn.LayerNorm", sizes, **options)


def _group_norm(out: Writer, op: ops.GroupNorm, x: Tensor, *weights: Tensor | None) -> str:
    affine = _affine(out, *weights)
    options = {"eps": literal(op.epsilon), "affine": None if affine else False}
    return _applied(out, "norm", affine, x, "nn.GroupNorm", op.groups, x.shape[1], **options)


def _prelu(out: Writer, op: ops.PRelu, x: Tensor, slope: Tensor) -> str:
    is_per_channel = slope.rank > 1 and all(size == 1 for axis, size in enumerate(slope.shape) if axis != 1)
    if not (is_per_channel and is_weight(slope)):
        return f"torch.where({out.tensor(x)} >= 0, {out.tensor(x)}, {out.tensor(slope)} * {out.tensor(x)})"
    stored = out.stored(slope, "flat")
    flat = stored._replace(array=stored.array.ravel())
    return _applied(out, "prelu", {"weight": flat}, x, "nn.PReLU", flat.array.size)


def _dropout(out: Writer, op: ops.Dropout, x: Tensor) -> str:
    source, shared = out.tensor(x), op.shared_axes

    def dropped(kind: str, values: str) -> str:
        return call(out.module("dropout", call(kind, literal(op.rate, "float32"))), values)

    if op.kind == "alpha" or not shared:
        return dropped("nn.AlphaDropout" if op.kind == "alpha" else "nn.Dropout", source)
    if shared == tuple(range(2, x.rank)) and x.rank <= 5:
        return dropped(f"nn.Dropout{x.rank - 2}d", source)
    corner = ", ".join(":1" if axis in shared else ":" for axis in range(shared[-1] + 1))
    return f"{source} * " + dropped("nn.Dropout", f"torch.ones_like({source}[{corner}])")


RULES: dict[type[ops.Op], Callable[..., str]] = {
    ops.BatchNorm: _batch_norm,
    ops.Conv: _conv,
    ops.ConvTranspose: _conv_transpose,
    ops.Dropout: _dropout,
    ops.Embedding: _embedding,
    ops.GroupNorm: _group_norm,
    ops.LayerNorm: _layer_norm,
    ops.Linear: _linear,
    ops.Pool: _pool,
    ops.PRelu: _prelu,
}
