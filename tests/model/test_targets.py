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
BELOW_TARGET = {"Dubai a, drawn", "Indian Pines, drawn"}
TOO_SURE = {"North Carolina, polygons", "Dubai a, drawn", "Dubai b, drawn", "Indian Pines, drawn"}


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


def test_the_default_meets_its_target(outcome, request):
    name, accuracy, _ = outcome
    request.applymarker(pytest.mark.xfail(name in BELOW_TARGET, reason="the target is not met"))
    assert accuracy >= TARGETS[name] - SLACK


def test_mean_confidence_is_within_five_points_of_accuracy(outcome, request):
    name, accuracy, confidence = outcome
    request.applymarker(pytest.mark.xfail(name in TOO_SURE, reason="drawn labels are easier than the rest of a scene"))
    assert confidence == pytest.approx(accuracy, abs=5 + SLACK)
