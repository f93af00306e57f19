"""Small graphs with random weights."""

import numpy as np

from kimport.backends.jax import Runner
from kimport.graph import Builder, TensorType, ops


class Sketch(Builder):
    """A builder that makes up values for its inputs and weights."""

    def __init__(self, dtype="float32"):
        super().__init__(dtype)
        self.generator = np.random.default_rng(0)
        self.params = {"layer": {}}
        self.inputs, self.arrays = [], []

    def given(self, array, batch=None):
        self.arrays.append(array)
        self.inputs.append(self.input(f"x{len(self.inputs)}", (batch, *array.shape[1:]), array.dtype.name))
        return self.inputs[-1]

    def normal(self, *shape):
        return self.given(self.generator.normal(size=shape).astype(self.float_dtype))

    def weight(self, *shape, low=-1):
        name = f"w{len(self.params['layer'])}"
        self.params["layer"][name] = self.generator.uniform(low, 1, shape).astype(self.float_dtype)
        return self.apply(ops.Weight("layer", name, TensorType(shape, self.float_dtype)))

    def conv(
        self,
        x,
        filters,
        window,
        *,
        strides=None,
        dilations=None,
        padding="same",
        groups=1,
        last=True,
        bias=True,
    ):
        ones = (1,) * len(window)
        op = ops.Conv(strides or ones, dilations or ones, padding, groups, channels_last=last)
        kernel = self.weight(filters, x.shape[op.channel_axis(x)] // groups, *window)
        return self.apply(op, x, kernel, self.weight(filters) if bias else None)

    def batch_norm(self, x, *, last=True, gamma=True, beta=True):
        op = ops.BatchNorm(1e-3, channels_last=last)
        channels = x.shape[op.channel_axis(x)]
        affine = [self.weight(channels) if wanted else None for wanted in (gamma, beta)]
        return self.apply(op, x, self.weight(channels), self.weight(channels, low=0.2), *affine)

    def graph(self, *outputs):
        return self.finish(self.inputs, outputs)

    def runner(self, *outputs, without=()):
        return Runner(self.graph(*outputs), self.params, without)

    def run(self, *outputs, **options):
        return self.runner(*outputs).run(self.arrays, **options)
