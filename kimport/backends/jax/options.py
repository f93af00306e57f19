"""Options for XLA's compiler. They go to each compilation, never through the environment."""

from kimport.backends.jax.cache import Options

OPTIONS: Options = {"xla_disable_hlo_passes": "cse_barrier_expander"}


def compiler_options(enabled: frozenset[str]) -> Options:
    return OPTIONS if "compiler_options" in enabled else {}
