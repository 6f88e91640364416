"""Labels that are being edited. Each edit is saved at once to a GeoPackage, and can be undone."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shapely

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.raster.grid import Grid
from torchrs.raster.labels.attributes import choose_field
from torchrs.raster.labels.editable import create_empty
from torchrs.raster.labels.layer import Change, LabelLayer, Placement
from torchrs.raster.labels.table import POLYGON_KINDS, LayerTable, connect, layer_names, stamp, transaction
from torchrs.raster.legend import Legend
from torchrs.raster.placing import trusted_crs
from torchrs.raster.shapes import Features, read_features

log = logging.getLogger("torchrs")
_UNDO_STEPS = 500
_LARGE_BYTES = 100 << 20


class LabelStore:
    """A layer of a GeoPackage, which is made if the file does not exist. Any thread may use it.

    An edit applies to the file as it then is, so what another program has saved in the meantime stays.

    Attributes:
        layer: the labels as they were last read or saved.
        outside_changes: how often they were found changed by another program. That ends the history of edits.
    """

    def __init__(
        self, path: PathLike, grid: Grid, field: str | None = None, layer: str | None = None,
        legend: Legend | None = None,
    ) -> None:  # fmt: skip
        self.path = Path(path).resolve()
        if Path(path).suffix.lower() != ".gpkg":
            raise TorchrsError(
                f"Labels are saved to a GeoPackage, so the name of the new file {path} must end in .gpkg."
            )
        if not self.path.exists():
            create_empty(self.path, layer, field or "class", grid)
        if self.path.stat().st_size > _LARGE_BYTES:
            log.warning(f"Each edit saves all of {path}, which is large. Labels in a file of their own save faster.")
        with connect(self.path) as database:
            # Reading also rolls back any transaction that a kill cut short.
            layers = layer_names(database)
        features = read_features(self.path, layer, grid)
        self.layer_name = layer or layers[0]
        self.field = choose_field(features.attributes, field, path)
        self.outside_changes = 0
        self._placement = _placement_of(features, grid)
        self._lock = threading.Lock()
        self._undoing: deque[Change] = deque(maxlen=_UNDO_STEPS)
        self._redoing: deque[Change] = deque()
        self._stamp = stamp(self.path)
        with connect(self.path) as database:
            table = LayerTable(database, self.layer_name)
            if table.kind not in POLYGON_KINDS:
                raise TorchrsError(f"The layer {self.layer_name} of {path} cannot hold polygons.")
            self._crs_definition = table.crs_definition()
            self.layer = LabelLayer(table, self.field, self._placement, legend or Legend(), None)
        if legend and legend.codes:
            wanted = self.layer.legend
            self._save(lambda _: Change(wanted))
            self.outside_changes = 0

    @property
    def can_undo(self) -> bool:
        return bool(self._undoing)

    @property
    def can_redo(self) -> bool:
        return bool(self._redoing)

    def refresh(self) -> None:
        """Take in whatever another program has saved."""
        with self._lock:
            current = stamp(self.path)
            if current != self._stamp:
                with connect(self.path) as database:
                    database.execute("BEGIN")
                    self._take_in(LayerTable(database, self.layer_name))
                self._stamp = current

    def edit(self, plan: Callable[[LabelLayer], Change]) -> None:
        """Save the change that `plan` gives for the current layer."""
        with self._lock:
            if reverse := self._save(plan):
                self._undoing.append(reverse)
                self._redoing.clear()

    def undo(self) -> None:
        self._step(self._undoing, self._redoing, "undo")

    def redo(self) -> None:
        self._step(self._redoing, self._undoing, "redo")

    def _step(self, source: deque[Change], target: deque[Change], verb: str) -> None:
        def last(_: LabelLayer) -> Change:
            if not source:
                raise TorchrsError(f"There is nothing to {verb}.")
            return source[-1]

        with self._lock:
            reverse = self._save(last)
            source.pop()
            if reverse:
                target.append(reverse)

    def _read(self, table: LayerTable) -> LabelLayer:
        return LabelLayer(table, self.field, self._placement, Legend(), self.layer)

    def _take_in(self, table: LayerTable) -> None:
        if table.crs_definition() != self._crs_definition:
            grid = self._placement.grid
            self._placement = _placement_of(read_features(self.path, self.layer_name, grid), grid)
            self._crs_definition = table.crs_definition()
        found = self._read(table)
        if not found.same_as(self.layer):
            self.layer = found
            self.outside_changes += 1
            self._undoing.clear()
            self._redoing.clear()

    def _save(self, plan: Callable[[LabelLayer], Change]) -> Change | None:
        """Returns the change that takes it back, or None if it changed nothing."""
        with transaction(self.path) as database:
            table = LayerTable(database, self.layer_name)
            self._take_in(table)
            before = self.layer
            change = plan(before)
            table.replace(change.replaced)
            for row in change.added:
                table.add(row)
            table.store_classes(self.field, change.legend)
            after = self._read(table)
            table.note_change(after.bounds)
        self.layer = after
        return None if after.same_as(before) else after.change_to(before)


def _placement_of(features: Features, grid: Grid) -> Placement:
    """Where `classify` takes these features to lie."""
    bounds = shapely.total_bounds(features.geometries) if len(features.geometries) else np.zeros(4)
    return Placement(grid, trusted_crs(features, tuple(bounds), grid))
