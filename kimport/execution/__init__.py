"""Running a model: its inputs, batches, state, steps, ragged rows and the outputs of its layers."""

from kimport.execution.executor import CarriedState

__all__ = ["CarriedState"]
