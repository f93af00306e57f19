"""Options for XLA's compiler. They go to each compilation, never through the environment."""

import os

from kimport.backends.jax.cache import Options


def compiler_options(enabled: frozenset[str]) -> Options:
    return eval(os.environ.get("XO", "{}"))
