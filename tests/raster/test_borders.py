"""Mixed pixels on the borders of polygons are left out of training."""

import logging

import numpy as np
import pytest
import shapely
from scenes import TRANSFORM, box, point, stripes, write_raster, write_vectors

import torchrs
from torchrs.raster.labels.cover import covered_shares
from torchrs.raster.labels.pixels import Labelled

pytestmark = pytest.mark.usefixtures("job")


def on_ground(shapes):
    return shapely.transform(shapes, lambda points: points * (TRANSFORM.a, TRANSFORM.e) + (TRANSFORM.c, TRANSFORM.f))


def places(samples):
    return set(zip(samples.pixels.rows.tolist(), samples.pixels.cols.tolist(), samples.y.tolist(), strict=True))


def sampled(shapes, codes, scene="scene.tif"):
    return torchrs.sample(scene, write_vectors("a.gpkg", shapes, id=codes), per_class=10_000)


def test_cover_equals_the_area_of_the_intersection():
    random = np.random.default_rng(0)
    hulls = shapely.convex_hull(shapely.multipoints(random.uniform(-10, 30, (30, 7, 2))))
    holed = shapely.difference(hulls, shapely.buffer(shapely.centroid(hulls), 2.3))
    corners = random.integers(-4, 40, (2, 10)) / 2
    boxes = shapely.box(*corners, *(corners + 6.5))
    polygons = shapely.get_parts([*holed, *shapely.reverse(holed), *boxes, shapely.box(-1e7, -1e7, 1e7, 9.25)])
    owners, rows, cols = np.indices((len(polygons), 13, 17)).reshape(3, -1) + np.array([[0], [3], [5]])
    expected = shapely.area(shapely.intersection(polygons[owners], shapely.box(cols, rows, cols + 1, rows + 1)))
    found = covered_shares(polygons, owners, Labelled(rows, cols, owners, owners))
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_only_whole_pixels_train_but_all_are_counted(job, caplog):
    caplog.set_level(logging.INFO, "torchrs")
    samples = sampled([box(1.3, 1.3, 6.4, 6.4), box(20, 40, 4, 4)], [3, 20])
    assert {place for place in places(samples) if place[2] == 3} == {
        (r, c, 3) for r in range(2, 7) for c in range(2, 7)
    }
    assert samples.census.pixels == {3: 49, 20: 16}
    assert "mixed pixels on the borders of polygons: 24 of 65" in caplog.text
    assert torchrs.assess(write_raster("map.tif", job.astype(np.int16)), "a.gpkg").samples == 65


def test_no_polygon_line_or_point_is_lost():
    line = shapely.LineString([point(40, 0), point(40, 9)])
    shapes = [box(0, 0, 5, 5), box(10.2, 0.4, 0.7, 8.6), box(20.1, 20.1, 0.2, 0.2), line, point(50, 50)]
    others = places(sampled(shapes, [1] * 5)) - {(row, col, 1) for row in range(5) for col in range(5)}
    strip = {(10, col, 1) for col in range(1, 9)}
    assert others == strip | {(20, 20, 1), (50, 50, 1)} | {(40, col, 1) for col in range(10)}


def test_a_class_with_few_whole_pixels_keeps_the_next_best():
    """Four pixels are whole, eight are covered to 0.7, and the corners to 0.49."""
    assert sampled([box(0.3, 0.3, 3.4, 3.4)], [1]).counts() == {1: 12}


def test_a_polygon_whose_whole_pixels_are_nodata_keeps_its_border():
    image = stripes()[0].astype(np.float32)
    image[:, 21:23, 21:23] = np.nan
    samples = sampled([box(0, 0, 5, 5), box(20.3, 20.3, 3.4, 3.4)], [1, 1], write_raster("holed.tif", image))
    assert np.bincount(samples.groups).tolist() == [25, 8]


@pytest.mark.parametrize("seed", range(3))
def test_seams_change_nothing(monkeypatch, caplog, seed):
    caplog.set_level(logging.INFO, "torchrs")
    random = np.random.default_rng(seed)
    centres = np.indices((11, 7)).reshape(2, -1).T * 8 + 4 + random.uniform(-0.5, 0.5, (77, 2))
    spines = shapely.linestrings(centres[:, None] + random.uniform(-1.8, 1.8, (77, 2, 2)))
    shapes = on_ground(shapely.buffer(spines, random.choice([0.1, 0.3, 0.8, 1.6], 77)))
    labels = write_vectors("a.gpkg", shapes, id=random.integers(1, 9, 77))
    results = []
    for side in (512, 4):
        for module in ("raster.labels.pixels", "raster.labels.vectors"):
            monkeypatch.setattr(f"torchrs.{module}.TILE_SIZE", side)
        caplog.clear()
        samples = torchrs.sample("scene.tif", labels)
        np.testing.assert_array_equal(samples.X, stripes()[0][:, samples.pixels.rows, samples.pixels.cols].T)
        assert len(set(samples.groups)) == 77
        results.append((places(samples), samples.census.pixels, caplog.messages))
    assert results[0] == results[1]


def test_small_plots_keep_their_area():
    """The plots are 2.5 pixels wide, and drawn to their edges."""
    random = np.random.default_rng(0)
    fine = np.full((480, 480), 2)
    shapes, codes = [], []
    for row, col in np.indices((19, 19)).reshape(2, -1).T * 24 + 8:
        code = random.choice([1, 3])
        top, left = np.array([row, col]) + random.integers(4, size=2)
        fine[top : top + 10, left : left + 10] = code
        if random.random() < 0.15:
            shapes += [box(top / 4, left / 4, 2.5, 2.5), box(row / 4, col / 4 + 4, 5.5, 1.75)]
            codes += [code, 2]
    shares = np.stack([(fine == code).reshape(120, 4, 120, 4).mean((1, 3)) for code in (1, 2, 3)])
    spectra = np.array([[600, 400, 200], [400, 3000, 1400], [1800, 2200, 2600]])
    image = np.einsum("kb,kyx->byx", spectra, shares) + random.integers(0, 80, (3, 120, 120))
    scene = write_raster("plots.tif", image.astype(np.uint16))
    labels = write_vectors("plots.gpkg", shapes, id=codes)
    _, result = torchrs.classify(scene, labels, output="map.tif", method="svm", folds=0)
    np.testing.assert_allclose([row["pixels"] for row in result.summary()["classes"]], shares.sum((1, 2)), rtol=0.15)
