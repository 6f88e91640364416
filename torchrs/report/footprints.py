"""Footprints as a mask, from which a report measures areas, signatures and accuracy."""

import numpy as np
import shapely

from torchrs.core.files import PathLike
from torchrs.mapping.buildings.tiles import LEGEND
from torchrs.raster.drawing import draw_near
from torchrs.raster.outlines import Outlines
from torchrs.raster.outputs.geotiff import GeoTiff, map_type
from torchrs.raster.scenes.scene import Scene
from torchrs.tiles.reading import read

_TILE_SIDE = 1024


def write_mask(path: PathLike, footprints: Outlines, scene: Scene) -> None:
    """Write a mask on the scene's grid, with the scene's nodata."""
    scene = scene.on_host()
    tree = shapely.STRtree(footprints.polygons)
    tiles = scene.grid.tiles(_TILE_SIDE)
    _, nodata = map_type(LEGEND.codes)
    output = GeoTiff(path, "mask", scene.grid, ["building"], LEGEND)
    with output.open(_TILE_SIDE), read(scene, tiles, title="Drawing footprints") as images:
        for tile, image in zip(tiles, images, strict=True):
            is_building = draw_near(tree, tile) >= 0
            output.write(tile, {"mask": np.where(image.valid, is_building, np.uint8(nodata))[None]})
        output.finish()
