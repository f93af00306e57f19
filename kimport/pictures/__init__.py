"""Pictures of a model: a page that stands alone, and a sheet of feature maps."""

from kimport.pictures.maps import draw_layers, sheet
from kimport.pictures.page import page
from kimport.pictures.predictions import predictions_for

__all__ = ["draw_layers", "page", "predictions_for", "sheet"]
