"""One output's loss and accuracy, summed over the positions of each example."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kimport.dialects.scoring import ScoringRules
from kimport.errors import InputError
from kimport.execution.validity import Marked
from kimport.training.losses import Loss
from kimport.training.targets import Labels, Target


class Sums(NamedTuple):
    loss: Any
    divisor: Any  # the positions that the mean loss is taken over
    weighted: Any  # the share of positions whose sample weight is not zero
    correct: Any
    judged: Any  # the positions that the accuracy is taken over
    strays: Any  # class numbers that the output does not have


def example_sums(target: Target, output: Marked, logits: Any, labels: Labels, rules: ScoringRules) -> Sums:
    """The loss is taken from `logits` unless they are None."""
    loss, dtype = target.loss, labels.values.dtype
    found = jnp.moveaxis(output.values, loss.axis, -1).astype(dtype)
    present = jnp.broadcast_to(labels.valid, found.shape[:-1])
    if output.valid is not None:
        present &= output.valid.any(loss.axis)
    is_masked = output.keras_mask is not None and rules.masks_loss
    scored = present & _with_rank(output.keras_mask, present.ndim) if is_masked else present
    judged = scored if rules.masks_accuracy else present
    wanted = jnp.where(_with_rank(scored, labels.values.ndim), labels.values, 0)
    scores = found if logits is None else jnp.moveaxis(logits, loss.axis, -1).astype(dtype)
    values = _position_losses(loss, wanted, scores, are_logits=logits is not None)
    if loss.name == "cosine_similarity" and rules.averages_cosine:
        values /= found.shape[-1]

    def total(array: jax.Array) -> jax.Array:
        return array.reshape(len(array), -1).sum(1, dtype=dtype)

    return Sums(
        total(jnp.where(scored, values * labels.weights, 0)),
        total(present if rules.counts_masked_steps else scored),
        total(labels.weights != 0) / math.prod(labels.weights.shape[1:]),
        total(jnp.where(judged, _correct(labels.values, found, target.is_binary), 0)),
        total(judged),
        total((wanted.ndim < found.ndim) & ~((wanted >= 0) & (wanted < found.shape[-1]))),
    )


def _position_losses(loss: Loss, wanted: jax.Array, found: jax.Array, are_logits: bool) -> jax.Array:
    wanted = wanted.astype("int32") if wanted.ndim < found.ndim else wanted
    options = {**loss.options, "from_logits": True} if are_logits else loss.options
    values = loss.function(wanted, found, **options)
    if jnp.shape(values) not in (found.shape[:-1], found.shape):
        raise InputError(
            f"the loss function must return the shape {found.shape[:-1]}, not {jnp.shape(values)}"
        )
    return values if values.ndim < found.ndim else values.mean(-1)


def _correct(wanted: jax.Array, found: jax.Array, is_binary: bool) -> jax.Array:
    if wanted.shape != found.shape:
        return found.argmax(-1) == (wanted if wanted.ndim < found.ndim else wanted[..., 0])
    if is_binary or found.shape[-1] == 1:
        return ((found > 0.5) == wanted).mean(-1)
    return found.argmax(-1) == wanted.argmax(-1)


def _with_rank(mask: Any, rank: int) -> Any:
    """A mask over leading axes, with exactly `rank` axes."""
    mask = mask.any(tuple(range(rank, mask.ndim)))
    return mask.reshape(*mask.shape, *[1] * (rank - mask.ndim))
