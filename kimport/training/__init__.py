"""Score a model on labelled data, and train some of its layers."""

from kimport.training.evaluation import Evaluation, evaluate
from kimport.training.fitting import fit

__all__ = ["Evaluation", "evaluate", "fit"]
