"""A trained model."""

import json
import logging
import math
import os
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.accuracy.validation import Validation
from torchrs.core.arrays import Array, largest_magnitude, like, to_numpy, to_tensor
from torchrs.core.device import Device, resolve_device, split_devices
from torchrs.core.errors import TorchrsError
from torchrs.core.estimator import Prediction
from torchrs.core.files import PathLike, check_outputs
from torchrs.core.limits import MAX_VALUE
from torchrs.core.state import fingerprint
from torchrs.model.bands import TrainingBands
from torchrs.model.calibration import Calibration
from torchrs.model.context import Context
from torchrs.model.file import write_parts
from torchrs.model.origin import Origin
from torchrs.model.pipeline import Pipeline
from torchrs.model.rehearsal import Rehearsal
from torchrs.model.smoothing import smoother_name
from torchrs.patches.sizes import MinArea
from torchrs.raster.datasets import opens_as_raster
from torchrs.raster.legend import Legend
from torchrs.raster.outputs.geotiff import map_type

# A table is compared with the training data at up to so many rows, if it has enough.
_PROBES = 256
_LEAST_PROBES = 20


@dataclass(frozen=True)
class Model:
    """Everything needed to map another scene, or to classify a table of pixels. It is tied to no device."""

    method: str
    pipeline: Pipeline
    codes: tuple[int, ...]  # the map's code for each of the estimator's classes
    legend: Legend
    bands: TrainingBands
    samples: dict[int, int]  # training pixels of each class
    validation: Validation | None = None
    # The files that it was trained from, which `save` never replaces. They are not saved.
    sources: tuple[str, ...] = field(default=(), compare=False, repr=False)
    context: Context | None = None  # the default model's classifier of the surroundings
    smoother: Any = None
    calibration: Calibration | None = None
    origin: Origin | None = None  # None in a file of format 1 or 2
    min_area: MinArea | None = None  # the smallest patch of its maps
    rehearsal: Rehearsal | None = field(default=None, compare=False, repr=False)  # if it came from a file

    @property
    def estimator(self) -> Any:
        """The fitted estimator, which expects standardised features."""
        return self.pipeline.estimator

    @property
    def nodata(self) -> int:
        """The value of a map where a pixel has no class."""
        return int(map_type(self.codes)[1])

    def names(self) -> tuple[list[str], list[str]]:
        """Of the estimator's features, and of its classes."""
        return self.pipeline.stack.feature_names(self.bands.titles), [self.legend.title(code) for code in self.codes]

    def try_once(self, device: Device, data: object = None) -> None:
        """Give a model from a file its rehearsal, unless it has passed. "auto" follows `data` that is on a GPU."""
        if self.rehearsal is not None and not self.rehearsal.is_passed:
            self.rehearsal.run(self, resolve_device(split_devices(device)[0], data))

    def predict(self, X: Any, *, device: Device = "auto") -> Array:
        """The code of each row of (pixels, bands), as the kind of array that X is.

        The values are those of `Samples.X`: the scene's, after any scale and offset that its files declare. A row with
        NaN, or one that the method rejects, gets `nodata`.
        """
        found, valid = self._classify(X, False, device)
        winners = self.pipeline.winners(found)
        if valid is not None:
            winners = winners.where(valid, -1)
        return like(winners.new_tensor([*self.codes, self.nodata]).take(winners), X)

    def predict_proba(self, X: Any, *, device: Device = "auto") -> Array:
        """(pixels, classes) probabilities in the order of `codes`, for the same X. A row with NaN gives NaN."""
        found, valid = self._classify(X, True, device)
        shares = found.probabilities
        assert shares is not None
        if self.calibration is not None and self.context is None:
            shares = self.calibration.apply(shares.T.float(), None, found.winners).T
        return like(shares if valid is None else shares.masked_fill(~valid[:, None], torch.nan), X)

    def _classify(self, X: Any, probabilities: bool, device: Device) -> tuple[Prediction, Tensor | None]:
        """The prediction for a table, and which of its rows are valid unless all are."""
        stack = self.pipeline.stack
        if stack.spatial_:
            steps = ", ".join(type(step).__name__ for step in stack.spatial_)
            raise TorchrsError(
                f"This model looks at each pixel's neighbours ({steps}), so it needs an image and not a table of"
                " pixels. Use torchrs.predict(model, image)."
            )
        table = self._table(X)
        self.try_once(device, table)
        valid = None
        if table.is_floating_point() and not largest_magnitude(table) <= MAX_VALUE:
            valid = table.abs().amax(1) <= MAX_VALUE
            table = table.where(valid[:, None], 0)
        step = math.ceil(len(table) / _PROBES)
        # The rows of one class may be far from the mean of all, so only the range shows values in other units.
        if len(table) >= _LEAST_PROBES:
            probes = to_numpy(table[::step].float())
            probes = probes if valid is None else probes[to_numpy(valid[::step])]
            outside = self.bands.count_outside(probes) / max(len(probes), 1)
            self.bands.warn_of_drift(outside, np.zeros_like(outside), self.bands.titles)
        if self.context or self.smoother or self.min_area:
            logging.getLogger("torchrs").warning(
                "A table has no neighbours, so its rows are classified by their own bands alone, and may differ from"
                ' this model\'s map. Use torchrs.predict(model, image), or train with a method such as "svm".'
            )
        return self.pipeline.classify(stack.of_table(table), probabilities, device), valid

    def _table(self, X: Any) -> Tensor:
        """The model's bands of a user's table, where that lives."""
        names = list(self.bands.names)
        if set(names) <= set(getattr(X, "columns", ())):
            X = X[names]
        if np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(np.float32), np.nan)
        values = X if isinstance(X, Tensor) else np.asarray(X)
        is_real = not values.is_complex() if isinstance(values, Tensor) else values.dtype.kind in "biuf"
        if (
            not is_real
            or values.ndim != 2
            or not len(values)
            or values.shape[1] not in (len(names), self.bands.available)
        ):
            raise TorchrsError(
                f"X must be numbers of shape (pixels, {len(names)}), but it is {values.dtype} of shape"
                f" {tuple(values.shape)}. For an image, use torchrs.predict(model, image)."
            )
        if values.shape[1] != len(names):
            values = values[:, [number - 1 for number in self.bands.chosen]]
        table = to_tensor(values, values.device if isinstance(values, Tensor) else torch.device("cpu"))
        # Scenes are classified in float32, and a table gets the same labels.
        return table if table.dtype in (torch.uint8, torch.int16, torch.uint16) else table.float()

    def digest(self) -> str:
        """A checksum of what decides the map."""
        finishing = _fields(self.context), self.smoother, _fields(self.calibration), _fields(self.min_area)
        return fingerprint([_fields(self.pipeline), self.codes, *finishing])

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model file. Even with `overwrite`, it replaces no image, no labels and none of its sources."""
        check_outputs([path], overwrite, self.sources)
        if os.path.exists(path) and _holds_geodata(path):
            raise TorchrsError(f"{path} is an image or labels, which a model never replaces. Choose another name.")
        parts = {
            "method": self.method,
            "learner": _fields(self.pipeline),
            "codes": self.codes,
            "legend": _fields(self.legend),
            "inputs": _fields(self.bands),
            "samples": self.samples,
            "validation": _fields(self.validation, but="legend"),
            "context": _fields(self.context),
            "smoother": self.smoother,
            "calibration": _fields(self.calibration),
            "origin": _fields(self.origin),
            "min_area": self.min_area and str(self.min_area),
        }
        write_parts(path, parts, overwrite)

    @classmethod
    def from_parts(cls, parts: dict[str, Any]) -> "Model":
        """The model that `save` took apart."""
        legend = Legend(**parts["legend"])
        return cls(
            parts["method"],
            Pipeline(**parts["learner"]),
            parts["codes"],
            legend,
            TrainingBands(**parts["inputs"]),
            parts["samples"],
            parts["validation"] and Validation(legend, **parts["validation"]),
            context=parts["context"] and Context(**parts["context"]),
            smoother=parts["smoother"],
            calibration=parts["calibration"] and Calibration(**parts["calibration"]),
            origin=parts["origin"] and Origin(**parts["origin"]),
            min_area=MinArea.parse(parts["min_area"]) if parts["min_area"] is not None else None,
        )

    def summary(self) -> dict[str, Any]:
        """What the model is, in JSON's types."""
        return {
            "method": self.method,
            "parameters": _parameters(self.estimator),
            "tuned": list(self.pipeline.tuned),
            "features": [type(step).__name__ for step in self.pipeline.stack.steps],
            "pretrained": self._pretrained_summary(),
            "context": self.context and {"share": self.context.share, "reach": self.context.halo},
            "smoothing": smoother_name(self.smoother),
            "smoothing_parameters": self.smoother and _parameters(self.smoother),
            "min_area": self.min_area and str(self.min_area),
            "bands": self.bands.titles,
            "classes": [
                {"code": code, "name": name, "colour": colour, "samples": self.samples.get(code, 0)}
                for code, name, colour in zip(self.legend.codes, self.legend.names, self.legend.colours, strict=True)
            ],
            "validation": self._validation_summary(),
        }

    def _pretrained_summary(self) -> list[dict[str, str]]:
        """The weights that the model needs, which are not in its file."""
        steps = [step for step in self.pipeline.stack.spatial_ if hasattr(step, "sha256_")]
        return [{"weights": step.source_, "sha256": step.sha256_} for step in steps]

    def _validation_summary(self) -> dict[str, Any] | None:
        if self.validation is None:
            return None
        if self.estimator.TAGS.learns_from_positives:
            # With no labelled negatives, nothing but recall can be measured.
            return {"samples": self.validation.samples, "recall": self.validation.overall}
        return self.validation.summary() | {"not_validated": self.not_validated}

    @property
    def not_validated(self) -> list[int]:
        """Classes that were never held out, because they have a single polygon or block."""
        return [code for code in self.samples if self.validation is None or code in self.validation.untested]


def _holds_geodata(path: PathLike) -> bool:
    from torchrs.raster.shapes import opens_as_vectors

    return opens_as_raster(path) or opens_as_vectors(path)


def _fields(record: Any, but: str = "") -> dict[str, Any] | None:
    if record is None:
        return None
    return {field.name: getattr(record, field.name) for field in fields(record) if field.name != but}


def _parameters(estimator: Any) -> dict[str, Any]:
    return {name: _plain(value) for name, value in estimator.get_params(deep=False).items() if name != "device"}


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)))
