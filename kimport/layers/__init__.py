"""Layers, a file a family. Importing a family here is what makes its Keras classes known."""

from kimport.layers.activations import ELU, Activation, PReLU, ReLU, Softmax
from kimport.layers.base import Layer
from kimport.layers.cells import DenseCell
from kimport.layers.convolution import Conv, ConvTranspose, DepthwiseConv, SeparableConv
from kimport.layers.core import Dense, Embedding, Masking
from kimport.layers.local import LocallyConnected
from kimport.layers.lowering import Lowering
from kimport.layers.merging import Concatenate, Dot, Merge
from kimport.layers.network import Input, Network
from kimport.layers.normalization import BatchNormalization, LayerNormalization
from kimport.layers.parts import MaskedInput, Part
from kimport.layers.pooling import GlobalPooling, Pooling
from kimport.layers.recurrent import RNN, Bidirectional
from kimport.layers.regularization import Dropout
from kimport.layers.reshaping import (
    Cropping,
    Flatten,
    Permute,
    RepeatVector,
    Reshape,
    UpSampling,
    ZeroPadding,
)
from kimport.layers.wrappers import TimeDistributed

__all__ = [
    "ELU",
    "RNN",
    "Activation",
    "BatchNormalization",
    "Bidirectional",
    "Concatenate",
    "Conv",
    "ConvTranspose",
    "Cropping",
    "Dense",
    "DenseCell",
    "DepthwiseConv",
    "Dot",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalPooling",
    "Input",
    "Layer",
    "LayerNormalization",
    "LocallyConnected",
    "Lowering",
    "MaskedInput",
    "Masking",
    "Merge",
    "Network",
    "PReLU",
    "Part",
    "Permute",
    "Pooling",
    "ReLU",
    "RepeatVector",
    "Reshape",
    "SeparableConv",
    "Softmax",
    "TimeDistributed",
    "UpSampling",
    "ZeroPadding",
]
