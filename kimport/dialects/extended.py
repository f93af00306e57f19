"""Readers and era rules of the layers that came with tf.keras and Keras 3."""

from kimport.dialects.maths import EraRule
from kimport.dialects.recurrent import Reader
from kimport.layers.base import Layer

READERS: dict[str, Reader] = {}
ERA_RULES: dict[type[Layer], EraRule] = {}
