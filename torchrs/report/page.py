"""The HTML report: one file that works offline."""

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure
from xstatic.pkg import leaflet

from torchrs import __version__
from torchrs.accuracy.areas import area_unit
from torchrs.accuracy.confusion import Accuracy
from torchrs.mapping.buildings.result import BuildingsResult
from torchrs.mapping.provenance import Provenance
from torchrs.model.model import Model
from torchrs.raster.grid import Grid
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster
from torchrs.raster.outlines import Outlines, trace_outlines
from torchrs.raster.scenes.scene import Scene
from torchrs.report import layers, pictures, plots
from torchrs.report.signatures import sample_spectra

# A browser pans slowly with more outlines than this, so the buildings are then filled instead.
_MOST_OUTLINES = 30_000
# Of other ground and of buildings, out of 255. The first is just enough for the viewer to tell it from nodata.
_MASK_OPACITIES = (16, 150)
_MOST_TABULATED_BANDS = 32


class Table(NamedTuple):
    """A titled table. The first cell of a row names it. Numbers are formatted, None is a dash, and text stays text."""

    title: str
    header: Sequence[object]
    rows: Sequence[Sequence[object]]
    note: str = ""


class Census(NamedTuple):
    """What a map holds."""

    classes: Mapping[int, Mapping[str, Any]]  # by code: area, and for a fuzzy method lower_area and upper_area
    nodata_pixels: int
    nodata_causes: Mapping[str, int] = {}


class Assessment(NamedTuple):
    """How accurate a map is, or why that is not known."""

    accuracy: Accuracy | None = None
    reference: str = ""  # what it was measured against, unless it is the model's validation
    caveat: str = ""


@dataclass(frozen=True)
class Page:
    """What a report shows."""

    title: str
    map: CodeRaster
    legend: Legend
    census: Census
    provenance: Provenance
    assessment: Assessment
    scene: Scene
    rgb: Sequence[int] | None
    confidence: Scene | None
    model: Model | None
    routes: dict[str, float]
    has_signatures: bool
    is_of_buildings: bool
    footprints: Outlines | None
    buildings: BuildingsResult | None
    stages: bytes | None  # a PNG
    tables: Sequence[Table]
    notes: Sequence[str]
    warnings: Sequence[str]
    command: str  # that wrote the page

    def render(self) -> str:
        with warnings.catch_warnings():
            # A name in a script that the font lacks is still shown rightly in the tables.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            content = self._map_content() | self._model_content()
        loader = jinja2.PackageLoader("torchrs.report", ".")
        templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        templates.filters |= {"cell": _cell, "percent": _percent}
        accuracy = self.assessment.accuracy
        return templates.get_template("page.html").render(
            page=self,
            version=__version__,
            leaflet_script=_leaflet_file("leaflet.js").partition("//# sourceMappingURL")[0],
            leaflet_style=_leaflet_file("leaflet.css"),
            accuracy=accuracy and accuracy.summary(),
            stages=self.stages and layers.data_url(self.stages),
            **content,
        )

    def _map_content(self) -> dict[str, Any]:
        grid = self.map.grid
        legend = self.legend
        side = layers.shown_side(grid)
        scene = pictures.on_grid(self.scene, grid)
        codes, has_code = self.map.preview(side)
        positions = pictures.class_positions(codes, has_code, legend)
        classes = layers.indexed_layer(positions, legend.colours, _MASK_OPACITIES if self.is_of_buildings else 255)
        confidence = self.confidence and layers.confidence_layer(pictures.on_grid(self.confidence, grid), side)
        readout = {
            "titles": list(map(legend.title, legend.codes)),
            "map": classes.colours,
            "confidence": confidence and confidence.colours,
            "measure": self._measure,
        }
        content: dict[str, Any] = {
            "image": layers.image_url(pictures.image_picture(scene, self.rgb, side, has_code)),
            "classes": classes,
            "confidence": confidence,
            "measure": self._measure,
            "grid": grid,
            "shape": codes.shape,
            "most_pixels": layers.MOST_PIXELS,
            "longest_side": layers.LONGEST_SIDE,
            "shown": scene.select(pictures.display_bands(scene, self.rgb)).band_names,
            "rows": self._legend_rows(),
            "unit": area_unit(grid),
            "viewer": _placement(grid) | readout,
        }
        if self.has_signatures:
            X, y = sample_spectra(scene, self.map, legend, positions)
            content["signatures"] = _embedded(plots.draw_signatures(X, y, legend, scene.band_names))
            content["means"] = _table_of_means(X, y, legend, scene.band_names)
        if self.is_of_buildings:
            content |= _building_content(self.footprints or trace_outlines(has_code & (codes == 1), grid))
        return content

    @property
    def _measure(self) -> str:
        """What the raster of `confidence=` holds."""
        if self.is_of_buildings:
            return "Building score"
        return "Membership" if self.model and self.model.estimator.TAGS.fuzzy else "Confidence"

    def _legend_rows(self) -> list[dict[str, Any]]:
        classes = self.census.classes
        total = sum(row["area"] for row in classes.values())
        return [
            {
                **classes[code],
                "title": self.legend.title(code),
                "colour": colour,
                "share": classes[code]["area"] / total,
            }
            for code, colour in zip(self.legend.codes, self.legend.colours, strict=True)
        ]

    def _model_content(self) -> dict[str, Any]:
        model = self.model
        if model is None:
            return {}
        return {
            "model": model.summary(),
            "is_another_model": self.provenance.names_another_model(model),
            "has_recall_only": model.estimator.TAGS.learns_from_positives and not self.assessment.reference,
            "figures": {title: _embedded(figure) for title, figure in plots.plot_learned(model).items()},
            "rules": model.estimator.describe(*model.names()) if hasattr(model.estimator, "describe") else "",
        }


def _placement(grid: Grid) -> dict[str, Any]:
    """What the viewer needs to tell a pixel's position."""
    is_geographic = grid.crs is not None and grid.crs.is_geographic
    return {
        "rows": grid.rows,
        "cols": grid.cols,
        "transform": grid.transform[:6] if grid.georeferenced else None,
        "digits": 6 if is_geographic else 1,
    }


def _building_content(outlines: Outlines) -> dict[str, Any]:
    fields = outlines.fields
    count = len(outlines.polygons)
    content: dict[str, Any] = {"most_outlines": _MOST_OUTLINES, "outlines": None}
    if "area_m2" in fields:
        new = int(np.count_nonzero(fields["new"] == 1)) if "new" in fields else None
        content["in_file"] = {"buildings": count, "area_m2": float(np.nansum(fields["area_m2"])), "new": new}
    if count <= _MOST_OUTLINES:
        content["outlines"] = [
            {"path": layers.svg_path(polygon)} | {name: values[at] for name, values in fields.items()}
            for at, polygon in enumerate(outlines.polygons)
        ]
    return content


def _table_of_means(X: np.ndarray, y: np.ndarray, legend: Legend, bands: list[str]) -> Table | None:
    if len(bands) > _MOST_TABULATED_BANDS:
        return None
    rows = []
    for code in np.unique(y).tolist():
        means = X[y == code].mean(0, np.float64)
        texts = [f"{mean:.4g}" if abs(mean) < 1000 else f"{mean:,.0f}" for mean in means]
        rows.append([legend.title(code), *texts])
    return Table("The means as a table", ["Class", *bands], rows)


def _cell(value: object) -> str:
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return f"{value:.2g}" if 0 < abs(value) < 0.1 else f"{value:,.1f}"  # type: ignore[operator]
    return str(value)


def _percent(share: float | None) -> str:
    return "\N{EN DASH}" if share is None else f"{share:.1%}"


def _leaflet_file(name: str) -> str:
    return Path(leaflet.BASE_DIR, name).read_text("utf-8")


def _embedded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return layers.data_url(buffer.getvalue())
