"""A picture of each stage of building extraction."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skimage.segmentation import find_boundaries

from torchrs.core.arrays import to_numpy
from torchrs.pu import Buildings

_MOST_PIXELS = 1600
_GAMMA = 0.7


def draw_stages(path: Path, image: np.ndarray, valid: np.ndarray, result: Buildings) -> None:
    """Save a PNG of eight panels, from a (bands, rows, cols) window and its result with stages."""
    stride = math.ceil(max(valid.shape) / _MOST_PIXELS)
    steps = result.stages | {"confidence": result.confidence, "buildings": result.mask}
    shown = {name: to_numpy(values)[..., ::stride, ::stride] for name, values in steps.items()}
    low, high = np.percentile(image[:3, valid], [0.5, 99.5], axis=1)
    channels = np.moveaxis(image[:3, ::stride, ::stride], 0, -1)
    stretched = (channels - low) / np.maximum(high - low, 1e-12)
    picture = stretched.clip(0, 1) ** _GAMMA

    def marked(where: np.ndarray, colour: tuple[float, ...]) -> np.ndarray:
        return picture + 0.6 * where[..., None] * (np.array(colour) - picture)

    panels = {
        "Image": picture,
        "Pieces": marked(find_boundaries(shown["pieces"], mode="inner"), (1, 1, 0)),
        "Shadow": marked(shown["shadow"], (0, 0.3, 1)),
        "Vegetation": marked(shown["vegetation"], (0, 1, 0)),
        "Evidence of a roof": shown["evidence"],
        "Samples": marked(shown["samples"], (1, 0, 1)),
        "Building score": shown["confidence"],
        "Buildings": marked(shown["buildings"], (1, 0, 0)),
    }
    figure = Figure((20, 10.5), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(2, 4).flat, panels.items(), strict=True):
        axes.imshow(panel, vmin=0, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, format="png", dpi=100)
