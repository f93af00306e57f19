"""JAX's threads do not survive a fork, and a child that waits for them waits for ever."""

import os
import sys

from kimport.errors import UnsupportedError

_jax_was_running = False
_is_forked = False


def require_jax_threads() -> None:
    if _is_forked:
        raise UnsupportedError(
            "this process was forked from one in which JAX was running, so JAX would hang here. Start "
            'workers with multiprocessing.get_context("spawn"), load with engine="onnxruntime", or fork '
            "before the first prediction."
        )


def jax_is_running() -> bool:
    """The caller's own use of JAX counts too, and no public function tells of that without starting JAX."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _before_fork() -> None:
    global _jax_was_running
    _jax_was_running = jax_is_running()


def _in_child() -> None:
    global _is_forked
    _is_forked = _jax_was_running


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
