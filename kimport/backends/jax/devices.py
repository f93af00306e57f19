"""Where programs run."""

from functools import cache

import jax
from jaxlib import xla_client


def default_device() -> jax.Device:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def all_devices() -> list[jax.Device]:
    return list(jax.local_devices(backend=default_device().platform))


@cache
def inline_cpu() -> jax.Device:
    """The CPU, through a client of kimport's own that runs a program in the thread that calls it.

    JAX's hands each call to another thread and back, which takes longer than a small model does. Only a
    global setting would change that.
    """
    make_client = getattr(xla_client, "make_cpu_client", None)
    if make_client is None:  # JAX makes no promise to keep it
        return default_device()
    return make_client(asynchronous=False, num_devices=1).local_devices()[0]
