"""Resampling by nearest neighbour where GDAL's warper cannot: with control points or RPCs, or across 180 degrees."""

from collections.abc import Callable

import numpy as np

from torchrs.raster.grid import Grid, Tile
from torchrs.raster.lattice import at_every_pixel
from torchrs.raster.projection import full_turn, share_longitudes

# The side of what is worked out at once, and of what is read at once.
_PART_SIDE = 512
_READ_SIDE = 1024


def needs_lookup(source: Grid, target: Grid) -> bool:
    """Whether GDAL would misplace or lose some of a raster on the `source` grid."""
    if source.placement or target.placement:
        return True
    turn = full_turn(source.crs or target.crs)
    if not turn:
        return False
    west, _, east, _ = source.bounds
    if not share_longitudes(source.crs, target.crs):
        # A projection gives longitudes within half a turn of Greenwich.
        west_seen, east_seen = -turn / 2, turn / 2
    else:
        west_seen, _, east_seen, _ = target.bounds
    overlaps = (min(east + shift, east_seen) - max(west + shift, west_seen) for shift in (-turn, turn))
    return max(overlaps) > 1e-7 * turn


def look_up(
    read: Callable[[Tile], np.ndarray], source: Grid, target: Grid, tile: Tile, result: np.ndarray
) -> np.ndarray:
    """Fill (bands, rows, cols) zeros, which span a tile of `target`, from a function that reads tiles of `source`."""
    spanned = Tile(0, 0, *result.shape[1:])
    scale = (tile.cols / spanned.cols, tile.rows / spanned.rows)
    # At full size the lattice is the whole grid's, so that no pixel depends on its tile.
    place = tile if spanned.shape == tile.shape else spanned
    corner = (tile.col - place.col, tile.row - place.row)

    def in_source(pixels: np.ndarray) -> np.ndarray:
        return source.to_pixels(target.to_ground(pixels * scale + corner), target.crs)

    for cell in place.cut(_PART_SIDE, _PART_SIDE):
        part = cell.overlap(place)
        cols, rows = at_every_pixel(in_source, range(part.row, part.bottom), range(part.col, part.right), 16, atol=0.01)
        _pick(read, source, pixel_of(rows), pixel_of(cols), result[:, *part.within(place)])
    return result


def pixel_of(positions: np.ndarray) -> np.ndarray:
    """A centre that falls on the edge between two pixels takes the second, whatever the rounding, as in GDAL."""
    return np.floor(positions + 1e-8)


def _pick(
    read: Callable[[Tile], np.ndarray], source: Grid, rows: np.ndarray, cols: np.ndarray, result: np.ndarray
) -> None:
    """The pixels may lie far apart, as at both ends of a global raster, so they are read a neighbourhood at a time."""
    inside = (rows >= 0) & (rows < source.rows) & (cols >= 0) & (cols < source.cols)
    result_rows, result_cols = np.nonzero(inside)
    rows = rows[inside].astype(np.int64)
    cols = cols[inside].astype(np.int64)
    cells = rows // _READ_SIDE * source.cols + cols // _READ_SIDE
    for cell in np.unique(cells):
        own = cells == cell
        own_rows, own_cols = rows[own], cols[own]
        tile = Tile.holding(own_rows, own_cols)
        result[:, result_rows[own], result_cols[own]] = read(tile)[:, own_rows - tile.row, own_cols - tile.col]
