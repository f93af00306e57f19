"""What a file can leave open about the functions that its code calls, and what is then said."""

from typing import Literal

from kimport.provenance import Assumption

Doubt = Literal[
    "inferred_backend",
    "guessed_backend",
    "resize_grid",
    "upsampling_grid",
    "bicubic",
    "torch_bicubic",
    "fractional_classes",
    "sparsemax",
    "median_rank",
    "floor_by_zero",
]

_CHOOSE_BACKEND = 'keras_backend="theano" or "tensorflow" (--keras-backend) decides it'
# {backend} and {tensorflow} stand for the back end and the major version that were taken.
ASSUMED: dict[Doubt, Assumption] = {
    "inferred_backend": Assumption(
        f"the back end was {{backend}}, going by the names of the weights; {_CHOOSE_BACKEND}"
    ),
    "guessed_backend": Assumption(
        "the file does not say which back end wrote it, and {backend} is assumed. This code means other "
        f"maths on the other one; {_CHOOSE_BACKEND}",
        changes_numbers=True,
    ),
    "resize_grid": Assumption(
        "tf.image.resize is that of TensorFlow {tensorflow}; the file does not say, and the two sample on "
        "other grids. --assume bilinear_grid=asymmetric chooses 1, and half_pixel 2",
        changes_numbers=True,
    ),
    "upsampling_grid": Assumption(
        "bilinear upsampling uses half-pixel centres, as from TensorFlow 1.15 on; the file does not say "
        "which release wrote it. For an earlier one, use --assume bilinear_grid=asymmetric",
        changes_numbers=True,
    ),
    "bicubic": Assumption(
        "bicubic resizing follows Keras on JAX; the file does not say which back end wrote it. "
        'TensorFlow\'s differs by about 0.001 of the range of values: keras_backend="tensorflow" '
        "(--keras-backend) chooses it"
    ),
    "fractional_classes": Assumption(
        "one_hot gives zeros for a fraction, as on JAX; the file does not say which back end wrote it. "
        'With keras_backend="tensorflow" (--keras-backend) it drops the fraction'
    ),
    "floor_by_zero": Assumption(
        "floor division by zero gives infinity, as on TensorFlow and recent JAX. Older JAX gave NaN, and the "
        'file does not record what ran it. If that was TensorFlow, keras_backend="tensorflow" settles it',
        changes_numbers=True,
    ),
    "sparsemax": Assumption(
        "sparsemax is that of Keras 3.16; the file records no version, and earlier releases got it "
        "wrong. --assume keras_version=3.8 chooses theirs",
        changes_numbers=True,
    ),
}
REFUSED: dict[Doubt, str] = {
    "torch_bicubic": "kimport does not have the bicubic resizing of Keras on PyTorch",
    "median_rank": "with keepdims and no axis, the rank of early Keras 3's median depended on the release of "
    'JAX, which the file does not record. If JAX did not run it, give keras_backend="tensorflow"',
}
