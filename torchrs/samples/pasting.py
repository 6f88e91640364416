"""Training pixels pasted into new surroundings, which show the edges between classes that drawn labels lack."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

from torchrs.filters.chips import Chip

# A sheet is a square with one strip of patches for each of these usual sides, in pixels. A strip is so many deep.
# Smaller patches would teach that the surroundings say nothing, and larger ones would show few edges.
_PATCH_SIDES = (12, 24, 48)
_STRIP_PATCHES = 4
_SHEET_SIDE = _STRIP_PATCHES * sum(_PATCH_SIDES)
_STRIP_OF_ROW = np.repeat(np.arange(len(_PATCH_SIDES)), [_STRIP_PATCHES * side for side in _PATCH_SIDES])
_MOST_SHEETS = 4


class Pasted(NamedTuple):
    """Copies of training pixels in new surroundings."""

    chips: list[Chip]  # in which the copies are numbered from 0
    sources: np.ndarray  # (copies,) the number of the training pixel that each one is a copy of


def paste(chips: Sequence[Chip], y: np.ndarray, seed: int) -> Pasted:
    """Cut Voronoi cells from around the training pixels of host chips, and lay them side by side at random.

    The copies are training pixels that the cells hold. A class gets at most about as many as it has samples.
    """
    random = np.random.default_rng(seed)
    _, classes, counts = np.unique(y, return_inverse=True, return_counts=True)
    # Every class gets as many patches, so that a rare one has edges too.
    chances = 1 / (len(counts) * counts[classes])
    # How many more copies are wanted, by class and strip.
    wanted = np.repeat(np.ceil(counts / len(_PATCH_SIDES)).astype(int), len(_PATCH_SIDES))
    sheets: list[Chip] = []
    sources = np.empty(0, np.int64)
    # Sparse labels leave few training pixels on a sheet.
    while len(sources) < len(y) / 2 and len(sheets) < _MOST_SHEETS:
        image, valid, numbers = _sheet(chips, chances, random)
        rows, cols = random.permutation(np.argwhere(numbers >= 0)).T
        kinds = classes[numbers[rows, cols]] * len(_PATCH_SIDES) + _STRIP_OF_ROW[rows]
        kept = np.concatenate([np.flatnonzero(kinds == kind)[:count] for kind, count in enumerate(wanted)])
        wanted -= np.bincount(kinds[kept], minlength=len(wanted))
        at_rows, at_cols = torch.from_numpy(rows[kept]), torch.from_numpy(cols[kept])
        copies = len(sources) + torch.arange(len(kept), device="cpu")
        sheets.append(Chip(torch.from_numpy(image), torch.from_numpy(valid), at_rows, at_cols, copies))
        sources = np.concatenate([sources, numbers[rows[kept], cols[kept]]])
    return Pasted([sheet for sheet in sheets if len(sheet.samples)], sources)


def _sheet(
    chips: Sequence[Chip], chances: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sheet's (bands, side, side) image, its valid pixels, and the numbers of its training pixels or else -1.

    `chances` are those of each training pixel to be the one around which a patch is cut. Where a patch reaches beyond
    that pixel's chip, it is nodata.
    """
    places = np.indices((_SHEET_SIDE, _SHEET_SIDE)).reshape(2, -1).T
    patches, landings = _patches(places, random)
    owners = np.empty(len(chances), np.int64)
    positions = np.empty((len(chances), 2), np.int64)
    for owner, chip in enumerate(chips):
        owners[chip.samples.numpy()] = owner
        positions[chip.samples.numpy()] = np.column_stack([chip.rows.numpy(), chip.cols.numpy()])
    chosen = random.choice(len(chances), len(landings), p=chances)
    cut_from = owners[chosen][patches]
    cut_at = places + (positions[chosen] - landings)[patches]

    image = np.zeros((len(chips[0].image), len(places)), np.float32)
    valid = np.zeros(len(places), bool)
    numbers = np.full(len(places), -1)
    for owner in np.unique(owners[chosen]):
        chip = chips[owner]
        own = np.flatnonzero(cut_from == owner)
        is_inside = ((cut_at[own] >= 0) & (cut_at[own] < chip.valid.shape)).all(1)
        own = own[is_inside]
        rows, cols = cut_at[own].T
        image[:, own] = chip.image.numpy()[:, rows, cols]
        valid[own] = chip.valid.numpy()[rows, cols]
        numbers[own] = _numbers(chip)[rows, cols]
    square = _SHEET_SIDE, _SHEET_SIDE
    return image.reshape(-1, *square), valid.reshape(square), numbers.reshape(square)


def _patches(places: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The patch of each of a sheet's (pixels, 2) places, and the (patches, 2) place where its training pixel lands."""
    density = 1 / np.square(_PATCH_SIDES)[_STRIP_OF_ROW[places[:, 0]]]
    centres = places[random.random(len(places)) < density]
    _, patches = KDTree(centres).query(places)
    # It lands anywhere in the patch, so that it is as often near an edge as a pixel of the map is.
    landings = np.empty_like(centres)
    shuffled = random.permutation(len(places))
    landings[patches[shuffled]] = places[shuffled]
    return patches, landings


def _numbers(chip: Chip) -> np.ndarray:
    """(rows, cols) the number of each training pixel, and -1 elsewhere."""
    plane = np.full(chip.valid.shape, -1)
    plane[chip.rows.numpy(), chip.cols.numpy()] = chip.samples.numpy()
    return plane
