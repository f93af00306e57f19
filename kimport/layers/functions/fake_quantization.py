"""TensorFlow's `fake_quant` functions: floats rounded to the levels that integers could hold."""

from kimport.graph import Tensor
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context
from kimport.layers.functions.table import Table
from kimport.layers.optimized import fake_quantize, quantization_grid

TABLE = Table()
offer = TABLE.offer


@offer(
    "{tf.quantization,tf1}.fake_quant_with_min_max_args raw.FakeQuantWithMinMaxArgs",
    "inputs, min=-6.0, max=6.0, num_bits, narrow_range",
)
@offer(
    "{tf.quantization,tf1}.fake_quant_with_min_max_vars{,_per_channel}"
    " raw.FakeQuantWithMinMaxVars{,PerChannel}",
    "inputs, min, max, num_bits, narrow_range",
)
def fake_quant(
    context: Context, x: Tensor, low: Tensor, high: Tensor, bits: int = 8, narrow_range: bool = False
) -> Tensor:
    graph = context.graph
    ends = [graph.cast(end, "float32") for end in (low, high)]
    grid = quantization_grid(graph.math, ends[0], ends[1], bits, narrow_range)
    return graph.to_float(fake_quantize(graph.math, to.floats(context, x), grid))
