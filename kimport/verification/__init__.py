"""Prove that a model gives Keras's numbers, and say why where it does not."""

from kimport.verification.report import Report
from kimport.verification.verifying import verify

__all__ = ["Report", "verify"]
