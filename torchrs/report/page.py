"""The HTML report: one file that works offline."""

import base64
import io
import re
import shlex
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imsave

from torchrs import __version__
from torchrs.accuracy.areas import area_unit
from torchrs.accuracy.confusion import Accuracy
from torchrs.changes.table import ChangeResult
from torchrs.mapping.buildings.result import BuildingsResult
from torchrs.model.model import Model
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster
from torchrs.raster.scenes.scene import Scene
from torchrs.report import pictures, plots

_SIGNATURE_SIDE = 400


@dataclass(frozen=True)
class Page:
    """What a report shows."""

    title: str
    map: CodeRaster
    legend: Legend
    areas: Mapping[int, float]  # by code
    scene: Scene
    rgb: Sequence[int] | None
    confidence: Scene | None
    accuracy: Accuracy | None
    accuracy_source: str  # the pixels that it was measured on, in words
    model: Model | None
    routes: dict[str, float]
    buildings: BuildingsResult | None
    stages: bytes | None  # a PNG
    command: Sequence[str]
    change: ChangeResult | None = None

    def render(self) -> str:
        with warnings.catch_warnings():
            # A name in a script that the font lacks is still shown rightly in the tables.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            content = self._map_content() | _model_content(self.model)
        templates = jinja2.Environment(loader=jinja2.PackageLoader("torchrs.report", "."), autoescape=True)
        return templates.get_template("page.html").render(
            title=self.title,
            version=__version__,
            accuracy=self.accuracy and self.accuracy.summary(),
            source=self.accuracy_source,
            routes=self.routes,
            change=self.change,
            found=self.buildings,
            stages=self.stages and _as_url(self.stages),
            command=shlex.join(_without_secrets(word) for word in self.command),
            **content,
        )

    def _map_content(self) -> dict[str, Any]:
        grid = self.map.grid
        legend = self.legend
        scene = pictures.on_grid(self.scene, grid)
        codes, has_code = self.map.preview(pictures.SIDE)
        layers = {
            "image": pictures.image_picture(scene, self.rgb, mapped=has_code),
            "map": pictures.map_picture(codes, has_code, legend),
        }
        if self.confidence is not None:
            confidence = pictures.on_grid(self.confidence, grid)
            values = pictures.scene_preview(confidence, pictures.SIDE).max(0)
            layers["confidence"] = colormaps["magma"](np.ma.masked_invalid(values), bytes=True)

        codes, has_code = self.map.preview(_SIGNATURE_SIDE)
        spectra = pictures.scene_preview(scene, _SIGNATURE_SIDE)
        usable = has_code & np.isfinite(spectra[0])
        signatures = plots.draw_signatures(spectra[:, usable].T, codes[usable], legend, scene.band_names)
        total = sum(self.areas.values())
        rows = [
            {"title": legend.title(code), "colour": colour, "area": self.areas[code], "share": self.areas[code] / total}
            for code, colour in zip(legend.codes, legend.colours, strict=True)
        ]
        shown = scene.select(pictures.display_bands(scene, self.rgb))
        return {
            "layers": {name: _embedded(picture) for name, picture in layers.items()},
            "shape": layers["map"].shape,
            "grid": grid.describe(),
            "shown": shown.band_names,
            "classes": rows,
            "unit": area_unit(grid),
            "signatures": _embedded(signatures),
        }


def _model_content(model: Model | None) -> dict[str, Any]:
    if model is None:
        return {}
    figures = {title: _embedded(figure) for title, figure in plots.plot_learned(model).items()}
    rules = model.estimator.describe(*model.names()) if hasattr(model.estimator, "describe") else ""
    return {"model": model.summary(), "figures": figures, "rules": rules}


def _embedded(picture: Figure | np.ndarray) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="png", dpi=110)
    else:
        imsave(buffer, picture, format="png", pil_kwargs={"compress_level": 3})
    return _as_url(buffer.getvalue())


def _as_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _without_secrets(word: str) -> str:
    """Reports get passed around, and a URL's password or query often grants access."""
    if "://" not in word and "/vsi" not in word:
        return word
    without_password = re.sub(r"://[^/]*@", "://", word)
    return re.sub(r"\?.*", "?...", without_password)
