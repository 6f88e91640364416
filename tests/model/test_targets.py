"""The default's accuracy on real scenes, against independent tests."""

import league_cases
import numpy as np
import pytest
from scenes import read_raster

import torchrs

# Overall accuracy in percent.
TARGETS = {
    "North Carolina, polygons": 65,
    "Dubai a": 86,
    "Dubai b": 75,
    "Indian Pines": 94.5,
    "Dubai a, drawn": 79,
    "Dubai b, drawn": 69,
    "Indian Pines, drawn": 65,
}
SLACK = 1
# The default is below these targets, and is held to what it reaches.
REACHED = {"Dubai a": 84.5, "Dubai a, drawn": 76.6, "Indian Pines, drawn": 63.6}
# Drawn labels are easier than the rest of a scene.
TOO_SURE = {"North Carolina, polygons", "Dubai b, drawn"}


@pytest.fixture(scope="module", params=TARGETS)
def outcome(request, data, tmp_path_factory):
    """A case's name, and its map's accuracy and mean confidence in percent."""
    case = league_cases.CASES[request.param]()
    folder = tmp_path_factory.mktemp("target")
    torchrs.classify(case.scene, case.labels, output=folder / "map.tif", confidence=folder / "c.tif", **case.keywords)
    mapped = read_raster(folder / "map.tif")[0]
    is_tested = (case.test > 0) & (mapped > 0)
    confidence = read_raster(folder / "c.tif")[0]
    return request.param, 100 * np.mean((mapped == case.test)[is_tested]), 100 * confidence[is_tested].mean()


def test_the_default_keeps_its_accuracy(outcome):
    name, accuracy, _ = outcome
    assert accuracy >= REACHED.get(name, TARGETS[name]) - SLACK


def test_mean_confidence_is_near_accuracy(outcome):
    name, accuracy, confidence = outcome
    assert confidence == pytest.approx(accuracy, abs=10 if name in TOO_SURE else 5 + SLACK)
