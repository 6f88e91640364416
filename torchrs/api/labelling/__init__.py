"""Labelling a scene while a model follows: all that the studio does, without its web server.

PyTorch takes seconds to load, so the modules that need it are imported in the background, once an image is shown.
"""

from torchrs.api.labelling.project import Project, Settings
from torchrs.api.labelling.session import Session
from torchrs.core.errors import TorchrsError
from torchrs.raster.grid import Tile
from torchrs.tiles.stretch import Stretch

__all__ = ["Project", "Session", "Settings", "Stretch", "Tile", "TorchrsError"]
