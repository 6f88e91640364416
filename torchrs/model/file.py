"""The model file: safetensors arrays with a JSON description, and never pickle."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from torchrs import __version__
from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, replacing
from torchrs.core.state import checksum, decode, encode
from torchrs.model.registry import SAVED, resolve

FORMAT = 3


def write_parts(path: PathLike, parts: dict[str, Any], overwrite: bool) -> None:
    """Save plain values, arrays and estimators."""
    arrays: dict[str, np.ndarray] = {}
    description = json.dumps(encode(parts, arrays), sort_keys=True)
    for name in re.findall(r'"estimator": "(\w+)"', description):
        if name not in SAVED:
            raise TorchrsError(f"A {name} cannot be saved: a model file holds only the estimators of torchrs.")
    header = {"format": FORMAT, "version": __version__, "sha256": checksum(description, arrays), "model": description}
    with replacing(path, overwrite) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {"torchrs": json.dumps(header)}))


def read_parts(path: PathLike) -> dict[str, Any]:
    """Reverse `write_parts`. Nothing in the file is run as code."""
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["torchrs"])
        if header["format"] > FORMAT:
            raise TorchrsError(f"{path} was written by a newer torchrs ({header['version']}). Upgrade to open it.")
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    if checksum(header["model"], arrays) != header["sha256"]:
        raise TorchrsError(f"{path} is damaged: its checksum does not match. Copy it again, or train again.")
    parts = decode(json.loads(header["model"]), arrays, _Classes())
    if header["format"] == 1:
        _add_roles_and_days(parts["inputs"])
    if header["format"] <= 2:
        _add_smoothing_and_weights(parts)
    # Formats 1 and 2 did not record what a model was trained on.
    parts.setdefault("origin", None)
    return parts


def _add_smoothing_and_weights(parts: dict[str, Any]) -> None:
    """Formats 1 and 2 had no context, smoother, calibration, sieve or origin, and no weights in validation."""
    parts |= {"context": None, "smoother": None, "calibration": None, "min_area": None}
    matrix = parts["validation"]
    if matrix is not None:
        parts["validation"] = {"matrix": matrix, "weights": np.ones(len(matrix))}


def _add_roles_and_days(bands: dict[str, Any]) -> None:
    """Format 1 knew neither the roles of bands nor time series."""
    bands["roles"] = ("",) * len(bands["names"])
    bands["days"] = ()


class _Classes(Mapping[str, Any]):
    """The estimators that a file may name, each imported only when it is named."""

    def __getitem__(self, name: str) -> Any:
        return resolve(SAVED[name])

    def __iter__(self) -> Iterator[str]:
        return iter(SAVED)

    def __len__(self) -> int:
        return len(SAVED)
