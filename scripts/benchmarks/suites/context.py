"""Spatial context: smoothing and texture."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import datasets
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from benchmarks.harness import Case, Run, as_accurate
from benchmarks.programs import ORFEO, orfeo, read_raster, scratch_file, write_raster
from torchrs.bayes.mrf import MRF
from torchrs.filters.texture import Texture

SIDE = 1024
CLASSES = 8
# Of 1, 1.5, 2, 3 and 5, the cost of unequal neighbours at which alpha-expansion is most accurate here.
PEER_STRENGTH = 2.0
# Orfeo ToolBox's "simple" set, in its order. Its eighth, a rescaled mean of i * j, is replaced by the variance.
MEASURES = ("asm", "entropy", "correlation", "homogeneity", "contrast", "shade", "prominence", "variance")


@cache
def _noisy_map() -> tuple[np.ndarray, np.ndarray]:
    """A map of patches, and calibrated probabilities whose arg-max is right at 55% of its pixels."""
    random, signal = np.random.default_rng(0), 1.5
    truth = gaussian_filter(random.standard_normal((CLASSES, SIDE, SIDE), np.float32), (0, 8, 8)).argmax(0)
    observed = signal * (truth == np.arange(CLASSES)[:, None, None]) + random.normal(size=(CLASSES, SIDE, SIDE))
    return truth, softmax(signal * observed, 0).astype(np.float32)


def _mean_field(device: str) -> Run:
    probabilities = _noisy_map()[1]
    # The peer lowers the plain Potts energy.
    return lambda: MRF(keep_lines=False, device=device).smooth(probabilities).argmax(0)


def _alpha_expansion() -> Run:
    from maxflow.fastmin import aexpansion_grid

    costs = np.ascontiguousarray(-np.log(_noisy_map()[1]).transpose(1, 2, 0), np.float64)
    return partial(aexpansion_grid, costs, PEER_STRENGTH * (1 - np.eye(CLASSES)))


@cache
def _grey_file(levels: int) -> Path:
    """A band that already holds the grey levels, so that both programs count the same pairs."""
    band = datasets.six_band_scene(SIDE, SIDE)[0][3:4].astype(float)
    low, high = np.percentile(band, (2, 98))
    grey = ((band - low) / (high - low) * levels).clip(0, levels - 1).astype(np.uint8)
    return write_raster(scratch_file(f"grey_{levels}.tif"), grey)


def _texture(size: int, levels: int, device: str) -> Run:
    source = _grey_file(levels)

    def run() -> Path:
        image = read_raster(source)
        step = Texture(size, statistics=(), measures=MEASURES, levels=levels, offsets=[(1, 1)], device=device)
        return write_raster(scratch_file("torchrs.tif"), step.fit(image).transform(image)[1:])

    return run


def _haralick(size: int, levels: int) -> Run:
    target = scratch_file("orfeo.tif")
    window = {"xrad": size // 2, "yrad": size // 2, "xoff": 1, "yoff": 1, "min": 0, "max": levels - 1, "nbbin": levels}
    settings = {"in": _grey_file(levels), "texture": "simple", "out": [target, "float"]}
    return orfeo("HaralickTextureExtraction", settings | {f"parameters.{k}": v for k, v in window.items()}, target)


def _same_measures(ours: Path, theirs: Path) -> float:
    """The share of pixels that agree, in the worst of the seven measures that both programs have."""
    measures = read_raster(ours)
    # Orfeo ToolBox counts entropy in bits, and divides the covariance by the variance squared unless that is tiny.
    measures[1] /= np.log(2)
    variance = measures[7]
    measures[2] *= variance / np.where(variance**2 < 1e-4, 1, variance**2)
    return float(np.isclose(measures[:7], read_raster(theirs)[:7], rtol=1e-3, atol=1e-3).mean((1, 2)).min())


def cases(device: str) -> Iterator[Case]:
    yield Case(
        f"`MRF`, {SIDE:,} x {SIDE:,} x {CLASSES} classes, synthetic; agreement is 100% less any accuracy lost",
        partial(_mean_field, device),
        {"PyMaxflow's alpha-expansion": _alpha_expansion},
        lambda *maps: as_accurate(_noisy_map()[0], *maps),
        least=0.99,
    )
    for size, levels in ((5, 8), (15, 32)):
        yield Case(
            f"`Texture`, 8 GLCM measures, {SIDE:,} x {SIDE:,}, window {size}, {levels} levels, file to file",
            partial(_texture, size, levels, device),
            {ORFEO: partial(_haralick, size, levels)},
            _same_measures,
        )
