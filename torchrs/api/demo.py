"""The demo: AVIRIS Indian Pines (Baumgardner, Biehl and Landgrebe, Purdue; CC BY 3.0), as tensorly ships it."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from torchrs.accuracy.confusion import Accuracy
from torchrs.api.assess import assess
from torchrs.api.classify import classify
from torchrs.api.keywords import documented
from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, check_outputs, replacing
from torchrs.mapping.maps import MapResult
from torchrs.raster.grid import Grid
from torchrs.raster.legend import Legend
from torchrs.raster.outputs.geotiff import write_geotiff
from torchrs.report.plots import plot_image, plot_map

_NAMES = (
    "Alfalfa", "Corn-notill", "Corn-mintill", "Corn", "Grass-pasture", "Grass-trees", "Grass-pasture-mowed",
    "Hay-windrowed", "Oats", "Soybean-notill", "Soybean-mintill", "Soybean-clean", "Wheat", "Woods",
    "Buildings-Grass-Trees-Drives", "Stone-Steel-Towers",
)  # fmt: skip


class Demo(NamedTuple):
    result: MapResult
    accuracy: Accuracy  # on the labelled pixels that training did not see
    picture: Path


@documented(folder="it gets the scene, both sets of labels, the map and a picture.")
def demo(
    folder: PathLike = "torchrs-demo",
    *,
    method: str = "auto",
    overwrite: bool = False,
    device: Device = "auto",
    threads: int | None = None,
    memory: int | str | None = None,
) -> Demo:
    """Train on a fifth of the labelled pixels of Indian Pines, map it, and score the rest."""
    if find_spec("tensorly") is None:
        raise TorchrsError('The demo scene comes with tensorly. Install it with: pip install ".[demo]"')
    from tensorly.datasets import load_indian_pines

    resolve_device(device)
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder, name) for name in ("scene.tif", "train.tif", "test.tif", "map.tif", "map.png")]
    check_outputs(paths, overwrite)
    scene, train, test, output, picture = paths

    data = load_indian_pines()
    cube = np.asarray(data.tensor).transpose(2, 0, 1)
    truth = np.asarray(data.ticks[0])
    legend = Legend.of(dict(enumerate(_NAMES, 1))).only(range(1, len(_NAMES) + 1))
    training = np.where(np.random.default_rng(0).random(truth.shape) < 0.2, truth, 0)
    grid = Grid(*truth.shape)
    write_geotiff(scene, cube, grid, None, overwrite)
    write_geotiff(train, training[None], grid, legend, overwrite)
    write_geotiff(test, (truth - training)[None], grid, legend, overwrite)

    _, result = classify(
        scene, train, output=output, method=method, folds=0, overwrite=overwrite, device=device,
        threads=threads, memory=memory,
    )  # fmt: skip
    accuracy = assess(output, test, threads=threads, memory=memory)
    figure = Figure((12, 3.7), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    plot_image(scene, axes=left)
    plot_map(test, middle, key=False)
    plot_map(output, right)
    titles = "False colour", "Test labels", f"Map: {accuracy.overall:.1%} correct"
    for axes, title in zip(figure.axes, titles, strict=True):
        axes.set_title(title)
    with replacing(picture, overwrite) as partial:
        figure.savefig(partial, dpi=100)
    return Demo(result, accuracy, picture)
