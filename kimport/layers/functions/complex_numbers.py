"""The graph has no complex numbers, so code holds a complex tensor as two real ones."""

from kimport.graph import Tensor
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Complex, Context
from kimport.layers.functions.elementwise import arctan2
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer


@offer("tf.complex raw.Complex", "real, imag")
def from_parts(context: Context, real: Tensor, imaginary: Tensor) -> Complex:
    return Complex(real + 0 * imaginary, imaginary + 0 * real)


def as_complex(context: Context, x: object) -> Complex:
    if isinstance(x, complex):
        return Complex(to.tensor(context, x.real), to.tensor(context, x.imag))
    return (
        x if isinstance(x, Complex) else from_parts(context, to.tensor(context, x), to.tensor(context, 0.0))
    )


@offer("{tf,K}.cast", "x, dtype")
@offer("raw.Cast", "x, DstT, !Truncate=False")
def cast(context: Context, x: object, dtype: object) -> object:
    if isinstance(dtype, str) and dtype == "complex64":
        return as_complex(context, x)
    return context.graph.cast(real_part(context, x), to.dtype(context, dtype))


@offer("tf.real raw.Real", "input")
def real_part(context: Context, x: object) -> Tensor:
    return x.real if isinstance(x, Complex) else to.tensor(context, x)


@offer("tf.imag raw.Imag", "input")
def imaginary_part(context: Context, x: object) -> Tensor:
    return as_complex(context, x).imaginary


@offer("{tf,K}.abs raw.ComplexAbs")
def magnitude(context: Context, x: object) -> Tensor:
    if isinstance(x, Complex):
        return context.graph.math("sqrt", x.real * x.real + x.imaginary * x.imaginary)
    return context.graph.math("abs", to.tensor(context, x))


@offer("tf.angle raw.Angle", "input")
def angle(context: Context, x: object) -> Tensor:
    z = as_complex(context, x)
    return arctan2(context.graph, z.imaginary, z.real)


@offer("tf.conj", "x")
def conjugate(context: Context, x: object) -> object:
    return Complex(x.real, -x.imaginary) if isinstance(x, Complex) else to.tensor(context, x)


@offer("complex.add", sign=1)
@offer("complex.subtract", sign=-1)
def add(context: Context, x: object, y: object, *, sign: int) -> Complex:
    a, b = as_complex(context, x), as_complex(context, y)
    return Complex(a.real + sign * b.real, a.imaginary + sign * b.imaginary)


@offer("complex.multiply")
def multiply(context: Context, x: object, y: object) -> Complex:
    a, b = as_complex(context, x), as_complex(context, y)
    return Complex(a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real)


@offer("complex.exp")
def exponential(context: Context, x: object) -> Complex:
    graph, z = context.graph, as_complex(context, x)
    size = graph.math("exp", z.real)
    return Complex(size * graph.math("cos", z.imaginary), size * graph.math("sin", z.imaginary))


@offer("complex.divide")
def divide(context: Context, x: object, y: object) -> Complex:
    b = as_complex(context, y)
    square = b.real * b.real + b.imaginary * b.imaginary
    return multiply(context, x, Complex(b.real / square, -b.imaginary / square))
