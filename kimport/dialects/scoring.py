"""How the Keras that wrote a file turned its losses into one number."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kimport.dialects.era_detection import parse_version


@dataclass(frozen=True)
class ScoringRules:
    counts_masked_steps: bool = False  # whether they stay in the divisor of the mean loss
    masks_loss: bool = True
    masks_accuracy: bool = True
    weighs_batches: bool = True  # whether a short last batch counts less than a full one
    normalizes_each_batch: bool = False  # accuracy by a batch's valid steps, loss by its non-zero weights
    sums_activity: bool = False  # whether an activity penalty grows with the batch
    penalizes_frozen: bool = False  # whether the weights of a frozen layer are penalized
    doubles_weight_penalties: bool = False
    uses_logits: bool = True  # whether cross-entropy looks behind a final softmax or sigmoid
    confuses_logits: bool = False  # whether it does so even behind the other of the two
    signs_hinge_labels: bool = True  # whether labels of 0 and 1 are read as -1 and 1
    averages_cosine: bool = False  # whether the cosine loss is divided by the number of features
    accuracy_follows_loss: bool = False  # whether binary cross-entropy alone makes the accuracy binary
    is_guessed: bool = False  # whether the rules rest on a guess at the back end


def scoring_rules(
    version: str | None, backend: str | None, training_config: Mapping[str, Any]
) -> ScoringRules:
    lineage, release = parse_version(version) or ("keras3", (99,))
    if lineage == "keras3":
        # JAX compiles every model, and TensorFlow only on a GPU.
        on_tensorflow = backend == "tensorflow" if backend else training_config.get("jit_compile") is False
        return ScoringRules(
            masks_loss=on_tensorflow or release >= (3, 6),  # earlier, a jitted output could hold no mask
            masks_accuracy=release >= (3, 12),
            weighs_batches=release >= (3, 2),
            penalizes_frozen=release < (3, 2),
            doubles_weight_penalties=not on_tensorflow and release < (3, 2),
            sums_activity=release < (3, 14),
            uses_logits=on_tensorflow,
            confuses_logits=on_tensorflow,
            is_guessed=backend is None,
        )
    is_tensorflow = lineage == "tf.keras"
    is_early = release < ((1, 14) if is_tensorflow else (2, 3))
    return ScoringRules(
        counts_masked_steps=not is_early and release < (2, 10),
        masks_accuracy=lineage not in ("keras0", "keras1"),
        normalizes_each_batch=is_early,
        sums_activity=not is_tensorflow or release < (1, 13),
        penalizes_frozen=True,
        uses_logits=is_tensorflow and not is_early,
        confuses_logits=is_tensorflow and release >= (2, 4),
        signs_hinge_labels=not is_early,
        averages_cosine=not is_tensorflow and release < (2, 0, 9),
        accuracy_follows_loss=not is_tensorflow or release < (2, 2),
    )
