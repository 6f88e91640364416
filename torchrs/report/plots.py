"""Matplotlib plots for notebooks. Each draws on `axes` if given, and returns the figure."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from torchrs.accuracy.confusion import Accuracy
from torchrs.model.model import Model
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster
from torchrs.raster.objects import Data, as_raster
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.report.pictures import SIDE, image_picture, map_picture

P = ParamSpec("P")
T = TypeVar("T")
# A key of more classes would leave no room for their signatures.
_MOST_KEYED = 48


def _plain_text(function: Callable[P, T]) -> Callable[P, T]:
    """Matplotlib would read a name with dollar signs as a formula."""

    @wraps(function)
    def plain(*arguments: P.args, **options: P.kwargs) -> T:
        with matplotlib.rc_context({"text.parse_math": False}):
            return function(*arguments, **options)

    return plain


def _canvas(axes: Any, size: tuple[float, float]) -> Any:
    return axes or Figure(size, layout="constrained").add_subplot()


def _draw_key(axes: Any, legend: Legend) -> None:
    classes = zip(legend.codes, legend.colours, strict=True)
    patches = [Patch(color=colour, label=legend.title(code)) for code, colour in classes]
    columns = 1 + len(patches) // 25
    axes.legend(handles=patches, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8, ncols=columns)


def plot_image(scene: Image, rgb: Sequence[int] | None = None, axes: Any = None) -> Figure:
    """A stretched composite of a scene; `rgb` is three band numbers."""
    axes = _canvas(axes, (7, 7))
    axes.imshow(image_picture(open_scene(scene), rgb), interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    return axes.figure


@_plain_text
def plot_map(map: Data, axes: Any = None, key: bool = True) -> Figure:
    """A map or a label raster in its colours."""
    raster = CodeRaster(as_raster(map, "the map"))
    codes, has_code = raster.preview(SIDE)
    present = np.unique(codes[has_code]).tolist()
    legend = raster.legend.only({*raster.legend.codes, *present})
    axes = _canvas(axes, (8.5, 7))
    axes.imshow(map_picture(codes, has_code, legend), interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    if key:
        _draw_key(axes, legend)
    return axes.figure


@_plain_text
def plot_confusion(accuracy: Accuracy, axes: Any = None) -> Figure:
    """A confusion matrix, shaded by the share of each reference class."""
    titles = [accuracy.legend.title(code) for code in accuracy.legend.codes]
    side = 3 + 0.45 * min(len(titles), 30)
    axes = _canvas(axes, (side, side))
    shares = accuracy.matrix / np.maximum(accuracy.matrix.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, col in zip(*accuracy.matrix.nonzero(), strict=True):
        colour = "white" if shares[row, col] > 0.6 else "black"
        axes.text(col, row, accuracy.matrix[row, col], ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(titles)), titles, rotation=45, ha="right")
    axes.set_yticks(range(len(titles)), titles)
    axes.set(xlabel="Map", ylabel="Reference")
    return axes.figure


@_plain_text
def plot_signatures(samples: Any, axes: Any = None) -> Figure:
    """Each class's mean spectrum and its middle half, from the result of `torchrs.sample`."""
    return draw_signatures(samples.X, samples.y, samples.legend, samples.scene.band_names, axes)


@_plain_text
def draw_signatures(X: np.ndarray, y: np.ndarray, legend: Legend, bands: list[str], axes: Any = None) -> Figure:
    axes = _canvas(axes, (9, 4))
    numbers = np.arange(1, len(bands) + 1)
    has_few_bands = len(bands) <= 16
    # A pale class would vanish against the paper.
    edged = [withStroke(linewidth=2.5, foreground="#00000040")]
    for code, colour in zip(legend.codes, legend.colours, strict=True):
        own = X[y == code]
        if len(own):
            low, high = np.percentile(own, [25, 75], axis=0)
            axes.fill_between(numbers, low, high, color=colour, alpha=0.15, linewidth=0)
            axes.plot(numbers, own.mean(0), color=colour, marker="." if has_few_bands else "", path_effects=edged)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if has_few_bands:
        axes.set_xticks(numbers, bands, rotation=30, ha="right")
    axes.set(xlabel="Band", ylabel="Value")
    if len(legend.codes) <= _MOST_KEYED:
        _draw_key(axes, legend)
    return axes.figure


@_plain_text
def plot_learned(model: Model) -> dict[str, Figure]:
    """Figures of what a model learned, by title: its matched filters, and its network."""
    steps: list[Any] = [step for step in model.pipeline.stack.spatial_ if hasattr(step, "plot")]
    figures = {"Matched filters": steps[0].plot()} if steps else {}
    if hasattr(model.estimator, "draw"):
        figures["Network"] = model.estimator.draw(*model.names())
    return figures
