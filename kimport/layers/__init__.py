"""Layers, a file a family. Each Keras class is here by name too: `LSTM(8)`, `Conv2D(8, 3)`."""

from collections.abc import Callable
from functools import partial

from kimport.layers.activations import ELU, Activation, PReLU, ReLU, Softmax
from kimport.layers.adaptive import AdaptivePooling
from kimport.layers.attention import Attention, MultiHeadAttention
from kimport.layers.audio import MelSpectrogram, STFTSpectrogram
from kimport.layers.base import Layer
from kimport.layers.categories import CategoryEncoding, Discretization, HashedCrossing, Hashing
from kimport.layers.cells import DenseCell
from kimport.layers.contrast import AdaptiveEqualization, AutoContrast
from kimport.layers.convolution import Conv, ConvTranspose, DepthwiseConv, SeparableConv
from kimport.layers.core import Dense, Embedding, Masking
from kimport.layers.images import CenterCrop, Resizing
from kimport.layers.local import LocallyConnected
from kimport.layers.lookups import IntegerLookup, StringLookup
from kimport.layers.lowering import Lowering
from kimport.layers.merging import Concatenate, Dot, Merge
from kimport.layers.network import Input, Network
from kimport.layers.normalization import BatchNormalization, LayerNormalization
from kimport.layers.parts import MaskedInput, Part
from kimport.layers.pooling import GlobalPooling, Pooling
from kimport.layers.projections import EinsumDense
from kimport.layers.recurrent import RNN, Bidirectional
from kimport.layers.regularization import Dropout
from kimport.layers.rescaling import GroupNormalization, Normalization, Rescaling
from kimport.layers.reshaping import (
    Cropping,
    Flatten,
    Permute,
    RepeatVector,
    Reshape,
    UpSampling,
    ZeroPadding,
)
from kimport.layers.vectorization import TextVectorization
from kimport.layers.wrappers import TimeDistributed

__all__ = [
    "ELU",
    "RNN",
    "Activation",
    "AdaptiveEqualization",
    "AdaptivePooling",
    "Attention",
    "AutoContrast",
    "BatchNormalization",
    "Bidirectional",
    "CategoryEncoding",
    "CenterCrop",
    "Concatenate",
    "Conv",
    "ConvTranspose",
    "Cropping",
    "Dense",
    "DenseCell",
    "DepthwiseConv",
    "Discretization",
    "Dot",
    "Dropout",
    "EinsumDense",
    "Embedding",
    "Flatten",
    "GlobalPooling",
    "GroupNormalization",
    "HashedCrossing",
    "Hashing",
    "Input",
    "IntegerLookup",
    "Layer",
    "LayerNormalization",
    "LocallyConnected",
    "Lowering",
    "MaskedInput",
    "Masking",
    "MelSpectrogram",
    "Merge",
    "MultiHeadAttention",
    "Network",
    "Normalization",
    "PReLU",
    "Part",
    "Permute",
    "Pooling",
    "ReLU",
    "RepeatVector",
    "Rescaling",
    "Reshape",
    "Resizing",
    "STFTSpectrogram",
    "SeparableConv",
    "Softmax",
    "StringLookup",
    "TextVectorization",
    "TimeDistributed",
    "UpSampling",
    "ZeroPadding",
]


def __getattr__(name: str) -> Callable[..., Layer]:
    if name[:1].isupper():  # `from kimport.layers import records` asks here first, too
        from kimport.dialects.construction import make_layer
        from kimport.layers.constructors import constructors

        if any(constructors(name)):
            return partial(make_layer, name)
    raise AttributeError(f"module 'kimport.layers' has no attribute {name!r}")
