"""Pictures of a model: a page that stands alone, and a sheet of feature maps."""

from kimport.pictures.maps import Picture, draw_layers, sheet
from kimport.pictures.page import page

__all__ = ["Picture", "draw_layers", "page", "sheet"]
