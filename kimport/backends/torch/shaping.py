"""The table from operation to a PyTorch expression, for operations that move values."""

from collections.abc import Callable

from kimport.backends.torch.code import as_tuple, call, per_axis
from kimport.backends.torch.writer import Writer, dtype_argument, literal
from kimport.graph import FLOATS, Tensor, ops


def _subscript(source: str, rank: int, axis: int, index: str) -> str:
    before = ["..."] if axis == rank - 1 > 1 else [":"] * axis
    return f"{source}[{', '.join([*before, index])}]"


def _slice(out: Writer, op: ops.Slice, x: Tensor, *ends: Tensor | None) -> str:
    bounds = ["" if end is None else out.size(end) for end in ends]
    return _subscript(out.tensor(x), x.rank, op.axis, ":".join(bounds + [str(op.step)] * (op.step > 1)))


def _expand_dims(out: Writer, op: ops.ExpandDims, x: Tensor) -> str:
    if len(op.axes) == 1:
        return f"{out.tensor(x)}.unsqueeze({op.axes[0]})"
    return (
        f"{out.tensor(x)}[{', '.join('None' if axis in op.axes else ':' for axis in range(op.axes[-1] + 1))}]"
    )


def _transpose(out: Writer, op: ops.Transpose, x: Tensor) -> str:
    moved = [axis for axis, source in enumerate(op.order) if axis != source]
    return (
        call(f"{out.tensor(x)}.transpose", *moved)
        if len(moved) == 2
        else call(f"{out.tensor(x)}.permute", *op.order)
    )


def _reshape(out: Writer, op: ops.Reshape, x: Tensor, *sizes: Tensor) -> str:
    old = out.origins.of_shape(x)
    new = [
        out.origins.of_size(size) if known is None else known
        for size, known in zip(sizes, op.infer(x, *sizes).shape, strict=True)
    ]
    shared = min(len(old), len(new)) - 1
    if shared >= 0 and len(old) != len(new):
        for axis in range(shared + 1):
            after = shared - axis
            if old[:axis] == new[:axis] and old[len(old) - after :] == new[len(new) - after :]:
                if len(old) > len(new):
                    return call(f"{out.tensor(x)}.flatten", axis, *[x.rank - 1 - after] * bool(after))
                return call(
                    f"{out.tensor(x)}.unflatten",
                    axis,
                    as_tuple(map(out.size, sizes[axis : len(new) - after])),
                )
    return call(f"{out.tensor(x)}.reshape", *map(out.size, sizes) if sizes else ["()"])


def _broadcast_to(out: Writer, op: ops.BroadcastTo, x: Tensor, *sizes: Tensor) -> str:
    shape = as_tuple(map(out.size, sizes))
    if not out.is_number(x):
        return call(f"{out.tensor(x)}.expand", *map(out.size, sizes) if sizes else [shape])
    if x.value is not None and x.value in (0, 1):
        return call(
            "torch.ones" if x.value else "torch.zeros",
            shape,
            dtype=dtype_argument(x.dtype),
            device=out.device(sizes),
        )
    return call("torch.full", shape, out.operand(x), dtype=f"torch.{x.dtype}", device=out.device(sizes))


def _concat(out: Writer, op: ops.Concat, *parts: Tensor) -> str:
    function = "torch.cat"
    if all(x.node.op == ops.ExpandDims((op.axis,)) for x in parts):
        function, parts = "torch.stack", tuple(x.node.operands[0] for x in parts)
    return call(function, f"[{', '.join(map(out.tensor, parts))}]", dim=op.axis)


def pad_argument(pads: ops.Pads) -> str:
    """As F.pad takes them: the last axis first."""
    return as_tuple(size for pair in reversed(pads) for size in pair)


def _pad(out: Writer, op: ops.Pad, x: Tensor) -> str:
    if op.mode != "constant":
        mode = '"replicate"' if op.mode == "edge" else '"reflect"'
        return call("F.pad", out.tensor(x), pad_argument(op.pads[2:]), mode=mode)
    first = next((axis for axis, pair in enumerate(op.pads) if any(pair)), 0)
    return call(
        "F.pad",
        out.tensor(x),
        pad_argument(op.pads[first:]),
        value=literal(op.value, x.dtype) if op.value else None,
    )


def _repeat(out: Writer, op: ops.Repeat, x: Tensor) -> str:
    source, factors = out.tensor(x), op.counts[2:]
    # With other factors, rounding in F.interpolate can pick the wrong cell.
    if (
        x.dtype in FLOATS
        and 3 <= x.rank <= 5
        and op.counts[:2] == (1, 1)
        and all(n.bit_count() == 1 for n in factors)
    ):
        return call("F.interpolate", source, scale_factor=per_axis(factors))
    return source + "".join(
        f".repeat_interleave({n}, dim={axis})" for axis, n in enumerate(op.counts) if n > 1
    )


def _resize(out: Writer, op: ops.Resize, x: Tensor, *sizes: Tensor) -> str:
    size = as_tuple(map(out.size, sizes))
    if not (op.nearest_is_unambiguous(x, sizes) if op.method == "nearest" else op.grid != "asymmetric"):
        return call("resize", out.tensor(x), size, repr(op.method), repr(op.grid))
    mode = ("linear", "bilinear", "trilinear")[len(sizes) - 1]
    if op.method == "nearest":
        mode = "nearest-exact" if op.grid == "half_pixel" else "nearest"
    corners = op.grid == "align_corners" or None
    return call(
        "F.interpolate",
        out.tensor(x),
        size=size,
        mode=f'"{mode}"',
        align_corners=corners,
    )


RULES: dict[type[ops.Op], Callable[..., str]] = {
    ops.BroadcastTo: _broadcast_to,
    ops.Concat: _concat,
    ops.ExpandDims: _expand_dims,
    ops.Flip: lambda out, op, x: f"{out.tensor(x)}.flip({op.axis})",
    ops.Gather: lambda out, op, x, indices: _subscript(out.tensor(x), x.rank, op.axis, out.operand(indices)),
    ops.Pad: _pad,
    ops.Repeat: _repeat,
    ops.Reshape: _reshape,
    ops.Resize: _resize,
    ops.Slice: _slice,
    ops.TakeAlong: lambda out, op, x, indices: call(f"{out.tensor(x)}.gather", op.axis, out.tensor(indices)),
    ops.Transpose: _transpose,
}
