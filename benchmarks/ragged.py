"""Time `predict_ragged` against one `predict` for each example: python -m benchmarks.ragged

The model is an LSTM for sequences of any length, and the examples have 1 to 500 steps. Both ways run in one
process with no compile cache. The warm figures leave compiling out.
"""

import argparse
import statistics
import time

import jax
import numpy as np

import kimport
from kimport import layers
from kimport.backends.jax import cache
from kimport.layers.network import Call, Ref
from kimport.provenance import Settings, Source

LONGEST = 500
FEATURES = 16


def make_model(units):
    steps = layers.Input((None, None, FEATURES), name="steps")
    empty = kimport.Model(
        layers.Network((steps,), (Call("steps"),), Ref(0), Ref(0)), {}, Settings(), Source()
    )
    return empty.extend(layers.RNN(layers.DenseCell("lstm", units)), layers.Dense(4))


class Compilations:
    """Counts what XLA compiles, by JAX's own report."""

    def __init__(self):
        self.count = 0
        jax.monitoring.register_event_duration_secs_listener(self._heard)

    def _heard(self, event, seconds, **details):
        self.count += event.endswith("backend_compile_duration")


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=1000)
    parser.add_argument("--units", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    cache.disable()
    random, model, compilations = np.random.default_rng(0), make_model(options.units), Compilations()
    lengths = random.integers(1, LONGEST + 1, options.examples)
    examples = [random.normal(size=(length, FEATURES)).astype("float32") for length in lengths]

    def together():
        return model.predict_ragged(examples)

    first, found = timed(together)
    compiled = compilations.count
    warm = statistics.median(timed(together)[0] for _ in range(options.rounds))

    def one_by_one():
        return [model.predict(example[None])[0] for example in examples]

    first_alone, alone = timed(one_by_one)
    warm_alone = statistics.median(timed(one_by_one)[0] for _ in range(options.rounds))
    np.testing.assert_allclose(found, alone, atol=1e-5)
    print("| | `predict_ragged` | one by one | ratio |\n|---|---|---|---|")
    print(f"| Compilations | {compiled} | {compilations.count - compiled} | |")
    print(f"| First run | {first:.2f} s | {first_alone:.2f} s | {first_alone / first:.1f} |")
    print(f"| Compiled already | {warm:.3f} s | {warm_alone:.3f} s | {warm_alone / warm:.1f} |")


if __name__ == "__main__":
    main()
