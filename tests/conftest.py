"""Stricter than production: warnings fail (see pyproject.toml), and so does implicit rank promotion."""

import os

from hypothesis import HealthCheck, settings

os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
