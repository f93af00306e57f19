"""Layers, a file a family. Each Keras class is here by name too: `LSTM(8)`, `Conv2D(8, 3)`."""

from collections import abc

from kimport.layers.activations import ELU as ELU
from kimport.layers.activations import Activation as Activation
from kimport.layers.activations import PReLU as PReLU
from kimport.layers.activations import ReLU as ReLU
from kimport.layers.activations import Softmax as Softmax
from kimport.layers.adaptive import AdaptivePooling as AdaptivePooling
from kimport.layers.attention import Attention as Attention
from kimport.layers.attention import MultiHeadAttention as MultiHeadAttention
from kimport.layers.audio import MelSpectrogram as MelSpectrogram
from kimport.layers.audio import STFTSpectrogram as STFTSpectrogram
from kimport.layers.base import Layer as Layer
from kimport.layers.categories import CategoryEncoding as CategoryEncoding
from kimport.layers.categories import Discretization as Discretization
from kimport.layers.categories import HashedCrossing as HashedCrossing
from kimport.layers.categories import Hashing as Hashing
from kimport.layers.cells import DenseCell as DenseCell
from kimport.layers.contrast import AdaptiveEqualization as AdaptiveEqualization
from kimport.layers.contrast import AutoContrast as AutoContrast
from kimport.layers.convolution import Conv as Conv
from kimport.layers.convolution import ConvTranspose as ConvTranspose
from kimport.layers.convolution import DepthwiseConv as DepthwiseConv
from kimport.layers.convolution import SeparableConv as SeparableConv
from kimport.layers.core import Dense as Dense
from kimport.layers.core import Embedding as Embedding
from kimport.layers.core import Masking as Masking
from kimport.layers.images import CenterCrop as CenterCrop
from kimport.layers.images import Resizing as Resizing
from kimport.layers.local import LocallyConnected as LocallyConnected
from kimport.layers.lookups import IntegerLookup as IntegerLookup
from kimport.layers.lookups import StringLookup as StringLookup
from kimport.layers.lowering import Lowering as Lowering
from kimport.layers.merging import Concatenate as Concatenate
from kimport.layers.merging import Dot as Dot
from kimport.layers.merging import Merge as Merge
from kimport.layers.network import Input as Input
from kimport.layers.network import Network as Network
from kimport.layers.normalization import BatchNormalization as BatchNormalization
from kimport.layers.normalization import LayerNormalization as LayerNormalization
from kimport.layers.parts import MaskedInput as MaskedInput
from kimport.layers.parts import Part as Part
from kimport.layers.pooling import GlobalPooling as GlobalPooling
from kimport.layers.pooling import Pooling as Pooling
from kimport.layers.projections import EinsumDense as EinsumDense
from kimport.layers.recurrent import RNN as RNN
from kimport.layers.recurrent import Bidirectional as Bidirectional
from kimport.layers.regularization import Dropout as Dropout
from kimport.layers.rescaling import GroupNormalization as GroupNormalization
from kimport.layers.rescaling import Normalization as Normalization
from kimport.layers.rescaling import Rescaling as Rescaling
from kimport.layers.reshaping import Cropping as Cropping
from kimport.layers.reshaping import Flatten as Flatten
from kimport.layers.reshaping import Permute as Permute
from kimport.layers.reshaping import RepeatVector as RepeatVector
from kimport.layers.reshaping import Reshape as Reshape
from kimport.layers.reshaping import UpSampling as UpSampling
from kimport.layers.reshaping import ZeroPadding as ZeroPadding
from kimport.layers.vectorization import TextVectorization as TextVectorization
from kimport.layers.wrappers import TimeDistributed as TimeDistributed

__all__ = [name for name in dir() if name[0].isupper()]  # the classes above


def __getattr__(name: str) -> abc.Callable[..., Layer]:
    if name[:1].isupper():  # `from kimport.layers import records` asks here first, too
        from kimport.layers.constructors import keras_class

        if make := keras_class(name):
            return make
    raise AttributeError(f"module 'kimport.layers' has no attribute {name!r}")
