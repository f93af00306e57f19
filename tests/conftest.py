"""Stricter than production: warnings fail (see pyproject.toml), and so does implicit rank promotion."""

import os
from unittest import mock

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of kimport's modules are imported by then, so a seed would
# give other examples in another order of tests. No setting turns that off. The patch fails if this private
# function moves.
mock.patch.object(providers, "_get_local_constants", providers.Constants).start()
