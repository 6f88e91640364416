"""The demo: AVIRIS Indian Pines (Baumgardner, Biehl and Landgrebe, Purdue; CC BY 3.0), as tensorly ships it."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, check_outputs, replacing
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend
from torchrs.raster.scene import open_scene
from torchrs.raster.writer import raster_writer
from torchrs.workflow.accuracy import Accuracy
from torchrs.workflow.assessment import assess
from torchrs.workflow.jobs import classify
from torchrs.workflow.mapping import MapResult

_NAMES = (
    "Alfalfa", "Corn-notill", "Corn-mintill", "Corn", "Grass-pasture", "Grass-trees", "Grass-pasture-mowed",
    "Hay-windrowed", "Oats", "Soybean-notill", "Soybean-mintill", "Soybean-clean", "Wheat", "Woods",
    "Buildings-Grass-Trees-Drives", "Stone-Steel-Towers",
)  # fmt: skip
_FALSE_COLOUR = [49, 26, 16]


class Demo(NamedTuple):
    result: MapResult
    accuracy: Accuracy  # on the labelled pixels that training did not see
    picture: Path


def demo(
    folder: PathLike = "torchrs-demo", *, method: str = "svm", overwrite: bool = False, device: Device = "auto"
) -> Demo:
    """Train on a fifth of the labelled pixels, map the scene with MRF smoothing, and score it on the others.

    The folder gets the scene, both sets of labels, the map and a picture.
    """
    if find_spec("tensorly") is None:
        raise TorchrsError('The demo scene comes with tensorly. Install it with: pip install ".[demo]"')
    from tensorly.datasets import load_indian_pines

    resolve_device(device)
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder, name) for name in ("scene.tif", "train.tif", "test.tif", "map.tif", "map.png")]
    check_outputs(paths, overwrite)
    scene, train, test, output, picture = paths

    data = load_indian_pines()
    cube, truth = np.asarray(data.tensor).transpose(2, 0, 1), np.asarray(data.ticks[0])
    legend = Legend.of(dict(enumerate(_NAMES, 1))).only(range(1, len(_NAMES) + 1))
    training = truth * (np.random.default_rng(0).random(truth.shape) < 0.2)
    for path, values, classes in (
        (scene, cube, None),
        (train, training[None], legend),
        (test, (truth - training)[None], legend),
    ):
        with raster_writer(path, Grid(*truth.shape), [""] * len(values), classes, overwrite) as write:
            write(Tile(0, 0, *truth.shape), values)

    _, result = classify(
        scene, train, output=output, method=method, smooth="mrf", folds=0, overwrite=overwrite, device=device
    )
    accuracy = assess(output, test)
    with open_scene(output).reader() as read, replacing(picture, overwrite) as partial:
        mapped = read(Tile(0, 0, *truth.shape))[0][0].astype(int)
        _draw(cube, truth, mapped, legend, f"torchrs: {accuracy.overall:.1%} correct", partial)
    return Demo(result, accuracy, picture)


def _draw(cube: np.ndarray, truth: np.ndarray, mapped: np.ndarray, legend: Legend, title: str, path: Path) -> None:
    from matplotlib.colors import to_rgb
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    colour = cube[_FALSE_COLOUR].transpose(1, 2, 0)
    low, high = np.percentile(colour, [2, 98], axis=(0, 1))
    palette = np.array([to_rgb(text) for text in ("white", *legend.colours)])
    panels = {
        "False colour": ((colour - low) / (high - low)).clip(0, 1),
        "Reference": palette[truth],
        title: palette[mapped],
    }
    figure = Figure((11, 4.8), layout="constrained")
    for axes, (name, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(image, interpolation="nearest")
        axes.set(title=name, xticks=[], yticks=[])
    patches = [Patch(color=text, label=name) for text, name in zip(legend.colours, legend.names, strict=True)]
    figure.legend(handles=patches, loc="outside lower center", ncols=6, frameon=False, fontsize=8)
    figure.savefig(path, dpi=100)
