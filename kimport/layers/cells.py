"""Recurrent cells. Each runs a whole sequence, so that its input is projected once."""

from collections.abc import Sequence
from functools import partial

from kimport.errors import UnsupportedError
from kimport.graph import Shape, Tensor, TensorType, ops, require_rank
from kimport.graph.ops.recurrence import GATE_COUNTS, CellKind, lstm_update, scan_cell, scan_masked
from kimport.layers.activations import NATIVE, ActivationField, activate
from kimport.layers.base import DataFormat, Layer, Positive
from kimport.layers.convolution import Conv, kernel
from kimport.layers.lowering import Lowering
from kimport.layers.regularization import kept_values, report_noise
from kimport.layers.windows import ConvPadding, Window, channel_axis, conv_padding

States = Sequence[Tensor | None]  # None is zeros


class Cell(Layer, frozen=True):
    @property
    def state_count(self) -> int:
        raise NotImplementedError

    def run(self, graph: Lowering, x: Tensor, states: States, reverse: bool) -> list[Tensor]:
        """The output at each step, in the input's order, then the last states. A masked step repeats both."""
        raise NotImplementedError

    def state_shapes(self, step: Shape) -> list[Shape]:
        """The states' shapes for inputs of this shape at each step, the batch axis in both."""
        raise NotImplementedError


class DenseCell(Cell, frozen=True):
    """The cell of SimpleRNN, GRU and LSTM."""

    cell: CellKind
    units: Positive
    activation: ActivationField = "tanh"
    recurrent_activation: ActivationField = "sigmoid"
    use_bias: bool = True
    reset_after: bool = False
    dropout: float = 0.0
    recurrent_dropout: float = 0.0

    keras_classes = {
        "SimpleRNNCell": {"cell": "simple"},
        "GRUCell": {"cell": "gru"},
        "LSTMCell": {"cell": "lstm"},
    }
    keras_keys = dict.fromkeys(["implementation", "unit_forget_bias", "use_cudnn", "enable_caching_device"])

    @property
    def state_count(self) -> int:
        return 2 if self.cell == "lstm" else 1

    def state_shapes(self, step: Shape) -> list[Shape]:
        return [(step[0], self.units)] * self.state_count

    def run(self, graph: Lowering, x: Tensor, states: States, reverse: bool) -> list[Tensor]:
        require_rank(x, 3)
        width = GATE_COUNTS[self.cell] * self.units
        operands = ops.RecurrentOperands(
            x,
            graph.weight("kernel", (x.shape[2], width), "glorot"),
            graph.weight("recurrent_kernel", (self.units, width), "glorot"),
            graph.bias((2, width) if self.reset_after else (width,), self.use_bias),
            x.mask,
            *[*states, None][:2],
        )
        drop = None
        if graph.training and (self.dropout or self.recurrent_dropout):
            report_noise(graph)
            operands = operands._replace(x=x * _dropout_factors(graph, x, self.dropout, [1]))
            hidden = graph.full([graph.size(x, 0), self.units], 0, x.dtype)
            drop = _dropout_factors(graph, hidden, self.recurrent_dropout, [])
        functions = [self.activation, self.recurrent_activation]
        native = [NATIVE[name] for name in functions if isinstance(name, str) and name in NATIVE]
        if len(native) == 2 and drop is None:
            return list(
                graph.emit(
                    ops.Recurrent(self.cell, native[0], native[1], self.reset_after, reverse), *operands
                )
            )
        activation, gate = (partial(activate, graph, function) for function in functions)
        return scan_cell(graph, self.cell, operands, activation, gate, self.reset_after, reverse, drop)


def _dropout_factors(graph: Lowering, x: Tensor, rate: float, shared_axes: list[int]) -> Tensor:
    return graph.cast(kept_values(graph, x, rate, shared_axes), x.dtype) / (1 - rate)


class ConvLSTMCell(Cell, frozen=True):
    filters: Positive
    kernel_size: Window
    strides: Window = 1
    padding: ConvPadding = "valid"
    recurrent_padding: ConvPadding = "same"
    data_format: DataFormat = "channels_last"
    dilation_rate: Window = 1
    activation: ActivationField = "tanh"
    recurrent_activation: ActivationField = "sigmoid"
    use_bias: bool = True
    dropout: float = 0.0
    recurrent_dropout: float = 0.0

    keras_classes = {"ConvLSTM2DCell": {}, "ConvLSTMCell": {}}
    keras_keys = dict.fromkeys(["rank", "unit_forget_bias", "implementation"])
    state_count = 2

    @property
    def _conv(self) -> Conv:
        shared = ("kernel_size", "strides", "padding", "data_format", "dilation_rate")
        return Conv(self.filters, **{field: getattr(self, field) for field in shared})

    def state_shapes(self, step: Shape) -> list[Shape]:
        probe = Lowering()
        return [self._conv.lower(probe, probe.input("step", *TensorType(step, "float32"))).shape] * 2

    def run(self, graph: Lowering, x: Tensor, states: States, reverse: bool) -> list[Tensor]:
        if graph.training and (self.dropout or self.recurrent_dropout):
            raise UnsupportedError("its dropout is forced on with training=True")
        conv, (batch, steps, *frame) = self._conv, graph.sizes(x)
        frames = graph.reshape(x, [batch * steps, *frame])
        window, width = conv.window(frames), 4 * self.filters
        weights = kernel(graph, "kernel", window, conv.channels(frames), width)
        recurrent_weights = kernel(graph, "recurrent_kernel", window, self.filters, width)
        projected = graph.apply(conv.sliding(frames), frames, weights, graph.bias([width], self.use_bias))
        recurrent = conv.unstrided(frames, conv_padding(self.recurrent_padding, window))
        axis, sizes = channel_axis(frames.rank, self.data_format), [batch, *graph.sizes(projected)[1:]]
        activation, gate = (partial(activate, graph, f) for f in (self.activation, self.recurrent_activation))

        def step(given: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
            gates = given + graph.apply(recurrent, hidden, recurrent_weights, None)
            return lstm_update(graph.split(gates, 4, axis), memory, activation, gate)

        zeros = graph.full([*sizes[:axis], self.filters, *sizes[axis + 1 :]], 0, x.dtype)
        initial = [zeros if state is None else state for state in states]
        return scan_masked(
            graph, step, graph.reshape(projected, [batch, steps, *sizes[1:]]), x.mask, initial, reverse
        )


class StackedCells(Cell, frozen=True):
    """Cells one above the other. Running each over the whole sequence in turn gives the same result."""

    cells: tuple[Cell, ...]
    reverse_state_order: bool = False
    masked_from_first: bool = False  # whether a masked step outputs the first cell's state, not the last's

    @property
    def state_count(self) -> int:
        return sum(cell.state_count for cell in self.cells)

    def state_shapes(self, step: Shape) -> list[Shape]:
        return [shape for cell in self._in_state_order() for shape in cell.state_shapes(step)]

    def run(self, graph: Lowering, x: Tensor, states: States, reverse: bool) -> list[Tensor]:
        given = iter(states)
        own = {cell.name: [next(given) for _ in range(cell.state_count)] for cell in self._in_state_order()}
        last, mask, sequences = {}, x.mask, []
        for cell in self.cells:
            with graph.enter(cell):
                x, *last[cell.name] = cell.run(graph, x.with_mask(mask), own[cell.name], reverse)
            sequences.append(x)
        if self.masked_from_first and mask is not None and sequences[0].shape == x.shape:
            x = graph.where(graph.extend(mask, x.rank), x, sequences[0])
        return [x, *(state for cell in self._in_state_order() for state in last[cell.name])]

    def _in_state_order(self) -> tuple[Cell, ...]:
        return self.cells[::-1] if self.reverse_state_order else self.cells


class WrappedCell(Cell, frozen=True):
    """TensorFlow's cell wrappers. Only the residual one acts at inference."""

    cell: Cell
    residual: bool = False

    @property
    def state_count(self) -> int:
        return self.cell.state_count

    def state_shapes(self, step: Shape) -> list[Shape]:
        return self.cell.state_shapes(step)

    def run(self, graph: Lowering, x: Tensor, states: States, reverse: bool) -> list[Tensor]:
        with graph.enter(self.cell):
            y, *last = self.cell.run(graph, x, states, reverse)
        if self.residual:
            y = y + x
            if x.mask is not None:
                zeros = graph.full([graph.size(y, 0), graph.size(y, 2)], 0, y.dtype)
                y = scan_masked(graph, lambda now, _: [now], y, x.mask, [zeros], reverse)[0]
        return [y, *last]
