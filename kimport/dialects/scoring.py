"""How the Keras that wrote a file turned its losses into one number."""

from dataclasses import dataclass

from kimport.dialects.era import parse_version


@dataclass(frozen=True)
class ScoringRules:
    counts_masked_steps: bool = False  # whether they stay in the divisor of the mean loss
    normalizes_each_batch: bool = False  # accuracy by a batch's valid steps, loss by its non-zero weights
    sums_activity: bool = False  # whether an activity penalty grows with the batch
    penalizes_frozen: bool = False  # whether the weights of a frozen layer are penalized
    uses_logits: bool = (
        True  # whether cross-entropy looks behind a final softmax or sigmoid, with no clipping
    )
    signs_hinge_labels: bool = True  # whether labels of 0 and 1 are read as -1 and 1
    averages_cosine: bool = False  # whether the cosine loss is divided by the number of features
    accuracy_follows_loss: bool = False  # whether binary cross-entropy alone makes the accuracy binary


def scoring_rules(keras_version: str | None, backend: str | None) -> ScoringRules:
    lineage, release = parse_version(keras_version) or ("keras3", (99,))
    if lineage == "keras3":
        return ScoringRules(sums_activity=release < (3, 14), uses_logits=backend in (None, "tensorflow"))
    is_tensorflow = lineage == "tf.keras"
    is_early = release < ((1, 14) if is_tensorflow else (2, 3))
    return ScoringRules(
        counts_masked_steps=not is_early and release < (2, 10),
        normalizes_each_batch=is_early,
        sums_activity=not is_tensorflow or release < (1, 13),
        penalizes_frozen=True,
        uses_logits=is_tensorflow and not is_early,
        signs_hinge_labels=not is_early,
        averages_cosine=not is_tensorflow and release < (2, 0, 9),
        accuracy_follows_loss=not is_tensorflow or release < (2, 2),
    )
