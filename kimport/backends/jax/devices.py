"""Where programs run."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import jax
from jaxlib import xla_client

_THREADS = "PJRT_NPROC"
_making_client = threading.Lock()


def default_device() -> jax.Device:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def all_devices() -> list[jax.Device]:
    return list(jax.local_devices(backend=default_device().platform))


@cache
def inline_cpu(*, one_thread: bool) -> jax.Device:
    """The CPU, through a client of kimport's own that starts a program in the thread that calls it.

    JAX's hands each call to another thread and back, which takes longer than a small model does. Only a
    global setting would change that. A client hands products and convolutions on as well, whatever the
    program's options say, unless it has a single thread.
    """
    make_client = getattr(xla_client, "make_cpu_client", None)
    if make_client is None:  # JAX makes no promise to keep it
        return default_device()
    default_device()  # JAX's own client must not be made meanwhile
    with _making_client, _one_thread() if one_thread else nullcontext():
        return make_client(asynchronous=False, num_devices=1).local_devices()[0]


@contextmanager
def _one_thread() -> Iterator[None]:
    """A new client takes its number of threads from the environment, and from nowhere else."""
    before = os.environ.get(_THREADS)
    os.environ[_THREADS] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_THREADS]
        else:
            os.environ[_THREADS] = before
