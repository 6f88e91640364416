"""Models that released versions saved, from scripts/pin_models.py, open whole and give the maps that they gave."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
from scenes import read_raster

import torchrs
from torchrs.model.file import FORMAT
from torchrs.model.registry import AUTOMATIC, CLUSTERERS, FEATURES, METHODS

RELEASED = Path(__file__).with_name("released")
MODELS = sorted(RELEASED.glob("*/*.torchrs"))
each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")


def contains(new, old):
    """Whether a summary says all that an earlier one did. It may say more."""
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == pytest.approx(old)


def test_every_method_and_step_is_pinned_in_the_current_format():
    pinned = {path.stem for path in MODELS if path.parent.name == f"format{FORMAT}"}
    assert {AUTOMATIC, *METHODS, *CLUSTERERS, *FEATURES} <= pinned


@each_model
def test_a_released_model_gives_its_map(path, device, tmp_path, monkeypatch):
    if path.stem == "pretrained":
        pytest.importorskip("transformers")
        monkeypatch.setenv("TORCHRS_WEIGHTS", str(path.with_name("network")))
    model = torchrs.load(path)
    assert contains(model.summary(), json.loads(path.with_name("summaries.json").read_text())[path.stem])
    model.save(tmp_path / "again.torchrs")
    with np.load(path.with_name("maps.npz")) as pinned:
        expected_map, expected_confidence = pinned[f"{path.stem} map"], pinned[f"{path.stem} confidence"]
    for source in (path, tmp_path / "again.torchrs"):
        options = {"confidence": tmp_path / "confidence.tif", "overwrite": True, "device": device}
        torchrs.predict(source, path.with_name("scene.tif"), tmp_path / "map.tif", **options)
        np.testing.assert_array_equal(read_raster(tmp_path / "map.tif")[0], expected_map)
        np.testing.assert_allclose(read_raster(tmp_path / "confidence.tif")[0], expected_confidence, atol=5e-3)


@each_model
def test_a_file_names_no_module(path, tmp_path):
    torchrs.load(path).save(tmp_path / "again.torchrs")
    with safetensors.safe_open(tmp_path / "again.torchrs", "numpy") as file:
        assert "torchrs." not in file.metadata()["torchrs"]
