"""The intervals of a stratified assessment."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from papers.area_intervals import KINDS, ordinary, simulate
from scenes import TRANSFORM, run, write_raster
from scipy.stats import binom, binomtest

import torchrs
from torchrs.accuracy.stratified import AdjustedAccuracy
from torchrs.raster.legend import Legend

pytestmark = pytest.mark.usefixtures("job")


def assessed(matrix, mapped):
    legend = Legend.of(dict.fromkeys(range(len(mapped)), ""))
    return AdjustedAccuracy(legend, np.array(matrix), np.array(mapped, float), "ha")


def labelled_sample(mapped, truth):
    """Write a map, and its stratified sample as someone who knows the truth would fill it in."""
    torchrs.stratify(write_raster("map.tif", mapped, nodata=0), "drawn.csv")
    lines = ["x,y,class"]
    for point in csv.DictReader(io.StringIO(Path("drawn.csv").read_text())):
        row, col = rasterio.transform.rowcol(TRANSFORM, float(point["x"]), float(point["y"]))
        lines.append(f"{point['x']},{point['y']},{truth[row, col]}")
    Path("points.csv").write_text("\n".join(lines))


@pytest.mark.parametrize("hits", [0, 1, 17, 49, 50])
def test_one_stratum_gets_the_exact_binomial_interval(hits):
    exact = np.array(binomtest(hits, 50).proportion_ci())
    intervals = assessed([[hits, 0], [50 - hits, 0]], [200, 0]).intervals()
    np.testing.assert_allclose(intervals["area"], [200 * exact, 200 * (1 - exact[::-1])], atol=1e-6)
    np.testing.assert_allclose([intervals["users_accuracy"][0], intervals["overall_accuracy"]], [exact] * 2, atol=1e-8)


@pytest.mark.parametrize("own_area", [0, 12.6])
def test_an_omitted_class_is_covered_whatever_its_size(own_area):
    """The coverage is exact here: it sums the binomial probabilities of the counts whose interval holds the truth."""
    own = 50 if own_area else 0
    limits = np.array([assessed([[50 - n, 0], [n, own]], [887.4, own_area]).area_interval[1] for n in range(51)])
    for share in np.geomspace(1e-4, 0.5, 200):
        truth = own_area + 887.4 * share
        holds = (limits[:, 0] <= truth) & (truth <= limits[:, 1])
        assert binom.pmf(np.arange(51), 50, share) @ holds >= 0.95


@pytest.mark.parametrize("kind", KINDS)
def test_coverage_by_simulation(kind):
    random = np.random.default_rng(0)
    outcome = simulate(kind(random, 4), 50, 1000, random)
    assert outcome.areas.min() >= 0.93
    assert outcome.accuracies.min() >= 0.93
    if kind is ordinary:
        assert np.median(outcome.widths) < 1.25


def test_intervals_have_width_hold_their_estimates_and_stay_in_range():
    random = np.random.default_rng(0)
    for _ in range(200):
        classes = random.integers(1, 6)
        shares = random.dirichlet(np.full(classes, 0.2), classes)
        matrix = random.multinomial(random.integers(2, 60, classes), shares).T
        accuracy = assessed(matrix, 10 ** random.uniform(-3, 6, classes))
        for name, limits in accuracy.intervals().items():
            most = accuracy.mapped.sum() if name == "area" else 1
            estimates = np.atleast_1d(accuracy.adjusted()[name][0])
            low, high = np.atleast_2d(limits)[~np.isnan(estimates)].T
            estimates = estimates[~np.isnan(estimates)]
            assert ((low >= 0) & (high <= most)).all()
            np.testing.assert_allclose(estimates.clip(low, high), estimates, atol=1e-9 * most)
            # With one class, nothing can be omitted.
            assert (low < high).all() or classes == 1


def test_a_sample_without_errors_in_every_form_of_output():
    truth = np.ones((300, 300), np.uint8)
    truth[:6] = 2
    mapped = truth.copy()
    mapped[:6, :90] = 1
    labelled_sample(mapped, mapped)
    command = ("assess", "map.tif", "--reference", "points.csv", "--stratified")
    rare = json.loads(run(*command, "--json").stdout)["classes"][1]
    low, high = rare["area_interval"]
    assert low < rare["adjusted_area"] < 18 < high
    assert rare["adjusted_area_margin"] == 0
    assert torchrs.assess("map.tif", "points.csv", stratified=True).area_interval[1].tolist() == [low, high]
    printed = run(*command).stdout
    assert f"{low:.1f} to {high:.1f}" in printed
    assert "100.0% (92.9% to 100.0%)" in printed
    assert "+/-" not in printed
    row = list(csv.DictReader(io.StringIO(run(*command, "--csv").stdout)))[1]
    assert (float(row["area_interval_low"]), float(row["area_interval_high"])) == (low, high)


def test_further_points_go_to_the_large_classes():
    codes = np.repeat(np.array([1, 2, 3], np.uint8), [8000, 1990, 10])
    mapped = write_raster("map.tif", codes.reshape(100, 100), nodata=0)
    printed = run("stratify", mapped, "-o", "a.csv", "--per-class", "5", "--total", "115", "--json").stdout
    assert json.loads(printed) == {"1": 85, "2": 25, "3": 5}
    assert len(set(Path("a.csv").read_text().splitlines())) == 1 + 115
    with pytest.raises(torchrs.TorchrsError, match="3 classes need at least 150"):
        torchrs.stratify(mapped, "b.csv", total=149)


def test_a_class_that_neither_the_map_nor_the_sample_shows():
    mapped = np.ones((100, 100), np.uint8)
    labelled_sample(mapped, mapped)
    most = 100 * (1 - 0.025 ** (1 / 50))
    assert torchrs.assess("map.tif", "points.csv", stratified=True).unseen_area_limit == pytest.approx(most)
    with rasterio.open("map.tif", "r+") as dataset:
        dataset.update_tags(**Legend.of({1: "forest"}).to_tags())
    accuracy = torchrs.assess("map.tif", "points.csv", stratified=True, legend={1: "forest", 2: "mine"})
    assert accuracy.summary()["classes"][1]["area_interval"] == pytest.approx([0, most])


def test_a_stratum_that_is_sampled_whole_has_no_sampling_error():
    mapped = np.ones((20, 20), np.uint8)
    mapped[0, 0] = 2
    mapped[5, :4] = 3
    truth = mapped.copy()
    truth[5, 0] = 2
    labelled_sample(mapped, truth)
    _, single, small = torchrs.assess("map.tif", "points.csv", stratified=True).summary()["classes"]
    assert single["adjusted_area"] == pytest.approx(2 * single["mapped_area"])
    assert single["area_interval"][0] == pytest.approx(single["adjusted_area"])
    assert single["adjusted_users_accuracy_interval"] == pytest.approx([1, 1])
    assert small["adjusted_users_accuracy_interval"] == pytest.approx([0.75, 0.75])
    assert small["adjusted_users_accuracy_margin"] == 0


def test_one_point_is_too_few_for_a_stratum_of_two_pixels():
    legend = Legend.of({1: "", 2: ""})
    with pytest.raises(torchrs.TorchrsError, match="class 2 holds 1 reference point"):
        AdjustedAccuracy(legend, np.diag([9, 1]), np.array([5.0, 0.02]), "ha", np.array([500, 2]))
