"""Whether the scale of an input's pixels is known: from an image mode, or from the model's own layers."""

from collections.abc import Sequence
from dataclasses import replace

from kimport.data.dataset import Dataset
from kimport.data.options import Slot
from kimport.errors import InputError
from kimport.layers.pixel_scalings import SCALINGS


def with_known_scale(datasets: Sequence[Dataset], slots: Sequence[Slot]) -> list[Dataset]:
    """The datasets, with a note on who scales them. Image files are refused unless that is known."""
    results = []
    for dataset, slot in zip(datasets, slots, strict=True):
        if slot.preprocess in SCALINGS and slot.preprocess != "none":
            note = f"preprocessing: {slot.preprocess} for {slot.name!r} ({SCALINGS[slot.preprocess].text})"
            dataset = replace(dataset, notes=(*dataset.notes, note))
        elif dataset.is_pictures and not slot.preprocess:
            if not slot.scales_pixels:
                choices = (
                    f"\n  --preprocess {name:<6} {it.text} ({it.used_by})" for name, it in SCALINGS.items()
                )
                raise InputError(
                    f"the model does not scale its input {slot.name!r}, and its file does not record how "
                    f"images were scaled in training. Say how:{''.join(choices)}"
                )
            dataset = replace(dataset, notes=(*dataset.notes, f"the model scales {slot.name!r} itself"))
        results.append(dataset)
    return results
