"""The named facts in which the libraries behind a file's code differ.

`dialects/semantics.py` decides which set holds for a file, and stored files keep that set's name.
Functions ask for a fact, never for the name.
"""

from dataclasses import dataclass
from typing import Literal

Library = Literal["theano", "tensorflow1", "tensorflow2", "keras3"]


@dataclass(frozen=True)
class Conventions:
    """The defaults are those of tf.keras on TensorFlow 2."""

    # Names and calls
    backend: Literal["tensorflow", "theano"] | None = "tensorflow"  # what K.backend() says, if that is known
    bare_tf: Literal[1, 2] = 2  # the major version that `tf.` stands for
    calls_end_in_name: bool = True  # elsewhere, text in that place may matter
    arguments_skip_keywords: bool = False  # since an operation keeps some in its config
    numpy_takes: Literal["objects", "methods", "tensors"] = "objects"  # what NumPy makes of a tensor

    # Tensors as Python sees them
    open_size: Literal["none", "none_or_number", "number"] = "none_or_number"  # what code saw of it
    has_static_shapes: bool = True  # otherwise `shape` is a tensor, and there is no `get_shape`
    equality_is_elementwise: bool = True  # otherwise `==` asks whether two tensors are one
    list_indexes_as_tuple: bool = True
    may_see_keras_tensors: bool = False

    # Maths
    floors_quotient: bool = True  # 1.0 // 0.1 is 10, not 9
    sign_of_nan_is_zero: bool = False
    gathers_from_end: bool = False  # for a negative index
    widens_integers: bool = False  # in K.sum, K.mean and their kin
    reverses_negative_axes: bool = True
    batch_dot_keeps_batch: bool = True  # without axes, where the second operand is a matrix
    hard_sigmoid: Literal["hard_sigmoid_fifth", "hard_sigmoid_sixth"] = "hard_sigmoid_fifth"
    negates_cosine: bool = True
    same_pooling: Literal["same", "theano"] = "same"
    dot_floor: float | None = None  # under the root in `Dot`, where it is not that of K.l2_normalize
    flatten_reads_data_format: bool = False  # the global one; the layers over time go with it

    # Where the library has maths of its own, or its releases or back ends disagree
    flips_kernels: bool = False
    own_bilinear: bool = False
    own_ctc: bool = False
    steep_slope_varies: bool = False  # of leaky_relu, above 1
    standardized_dtype_varies: bool = False  # of an image of integers
    merged_mask_varies: bool = False
    entropy_clipping_varies: bool = False


CONVENTIONS: dict[Library, Conventions] = {
    "theano": Conventions(
        backend="theano",
        bare_tf=1,
        calls_end_in_name=False,
        numpy_takes="methods",
        open_size="none",
        has_static_shapes=False,
        equality_is_elementwise=False,
        list_indexes_as_tuple=False,
        floors_quotient=False,
        gathers_from_end=True,
        widens_integers=True,
        reverses_negative_axes=False,
        batch_dot_keeps_batch=False,
        same_pooling="theano",
        flips_kernels=True,
        own_bilinear=True,
        own_ctc=True,
    ),
    "tensorflow1": Conventions(
        bare_tf=1,
        open_size="none",
        equality_is_elementwise=False,
        may_see_keras_tensors=True,
        negates_cosine=False,
        sign_of_nan_is_zero=True,
        steep_slope_varies=True,
        standardized_dtype_varies=True,
    ),
    "tensorflow2": Conventions(),
    "keras3": Conventions(
        backend=None,
        calls_end_in_name=False,
        arguments_skip_keywords=True,
        numpy_takes="tensors",
        open_size="number",
        floors_quotient=False,
        gathers_from_end=True,
        hard_sigmoid="hard_sigmoid_sixth",
        dot_floor=1e-14,
        flatten_reads_data_format=True,
        merged_mask_varies=True,
        entropy_clipping_varies=True,
    ),
}
