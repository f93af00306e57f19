"""The values in a layer's config, as Python read them: Keras checks few of their types."""

from typing import Any, get_args

import numpy as np

from kimport.dialects.models.nodes import parse_links


def plain_setting(value: Any, wanted: Any = None) -> Any:
    """`wanted` is the type of the field. A switch goes by truth, so even the text "False" turns it on."""
    if wanted is bool:
        return bool(value)
    if isinstance(value, dict):
        if value.get("type") == "ndarray":  # as early releases wrote arrays
            return value.get("value")
        if value.get("class_name") in ("__numpy__", "__tensor__"):
            return np.asarray(parse_links(value, ())).tolist()
    return int(value) if isinstance(value, bool) and {int, float} & {wanted, *get_args(wanted)} else value
