"""The operations, a file a family. One with an `expand` method is optional for a back end."""

from kimport.graph.ops.base import Labels, Op
from kimport.graph.ops.elementwise import Activation, Cast, Clip, Dropout, Elementwise, Pointwise, PRelu
from kimport.graph.ops.linear import Einsum, Embedding, Linear, MatMul
from kimport.graph.ops.normalization import BatchNorm, GroupNorm, LayerNorm
from kimport.graph.ops.recurrence import Recurrent, RecurrentOperands, Scan
from kimport.graph.ops.reduction import MOST_TERMS_IN_A_ROW, ArgExtreme, CumSum, Reduce, Softmax, TopK
from kimport.graph.ops.shaping import (
    BroadcastTo,
    Concat,
    ExpandDims,
    Flip,
    Gather,
    InRange,
    Pad,
    Pads,
    Range,
    Repeat,
    Reshape,
    Size,
    Slice,
    Squeeze,
    TakeAlong,
    Transpose,
)
from kimport.graph.ops.sources import (
    Constant,
    Foreign,
    Host,
    Input,
    Random,
    State,
    Weight,
    argument_name,
    stored_state,
)
from kimport.graph.ops.spatial import Conv, ConvTranspose, Padding, Pool, Resize, Spatial
