import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from rasterio.transform import Affine
from rasterio.warp import transform_geom
from scenes import CRS, TRANSFORM, box, point, stripes, write_raster, write_vectors

from torchrs import TorchrsError, sample
from torchrs.raster.legend import Legend, read_legend

pytestmark = pytest.mark.usefixtures("job")
TWO = [box(0, 0, 2, 3), box(10, 40, 4, 1)]


def drawn(path, field=None, **options):
    return sample("scene.tif", path, field, **options)


@pytest.mark.parametrize("name", ["a.shp", "a.shp.zip", "a.gpkg", "a.geojson", "a.kml"])
def test_formats_in_another_crs(name):
    degrees = [shapely.geometry.shape(transform_geom(CRS, "EPSG:4326", shape)) for shape in TWO]
    samples = drawn(write_vectors(name, degrees, "EPSG:4326", Name=["лес", "水"]), "name")
    assert samples.counts() == {1: 6, 2: 4}
    assert samples.legend.names == ("лес", "水")
    np.testing.assert_array_equal(samples.X[:6].T, stripes()[0][:, :2, :3].reshape(4, 6))


def test_zero_is_a_class_and_nulls_are_reported(caplog):
    samples = drawn(write_vectors("a.gpkg", [*TWO, box(30, 30, 2, 2), None], id=[0, 7, np.nan, 7]))
    assert samples.counts() == {0: 6, 7: 4}
    assert "without a class: 1" in caplog.text
    assert "without a geometry: 1" in caplog.text


def test_overlaps_of_different_classes_are_dropped_and_counted(caplog):
    shapes = [box(0, 0, 4, 4), box(2, 2, 4, 4), box(0, 0, 1, 6)]
    assert drawn(write_vectors("a.gpkg", shapes, id=[1, 2, 1])).counts() == {1: 14, 2: 12}
    assert "overlap: 4" in caplog.text


def test_a_polygon_that_misses_every_pixel_centre_is_kept():
    samples = drawn(write_vectors("a.gpkg", [box(7.1, 9.1, 0.2, 0.2), TWO[0]], id=[1, 2]))
    assert (samples.pixels.rows[samples.y == 1].tolist(), samples.pixels.cols[samples.y == 1].tolist()) == ([7], [9])


def test_points_outside_the_scene_are_not_sampled(caplog):
    shapes = [point(0, 0), point(-1, 5), point(59, 89), point(5, 90), shapely.MultiPoint([point(1, 1), point(2, 2)])]
    assert drawn(write_vectors("a.gpkg", shapes, id=[1, 1, 2, 2, 3])).counts() == {1: 1, 2: 1, 3: 2}
    assert "points outside the scene: 2" in caplog.text


def test_the_cap_is_spread_across_polygons_and_tiles(monkeypatch):
    monkeypatch.setattr("torchrs.raster.labels.pixels.TILE_SIZE", 16)
    dissolved = shapely.MultiPolygon([box(0, 0, 40, 40), box(45, 0, 10, 10), box(58, 0, 1, 4)])
    samples = drawn(write_vectors("a.gpkg", [dissolved], id=[1]), per_class=50)
    assert sorted(np.unique(samples.groups, return_counts=True)[1]) == [4, 23, 23]
    assert samples.pixels.rows[samples.pixels.rows < 40].std() > 8


@pytest.mark.parametrize(("name", "crs", "cause"), [("a.shp", None, "has no CRS"), ("a.geojson", None, "out of range")])
def test_a_missing_or_false_crs_is_named(caplog, name, crs, cause):
    assert drawn(write_vectors(name, TWO, crs, id=[1, 2])).counts() == {1: 6, 2: 4}
    assert cause in caplog.text


def test_labels_that_miss_the_scene_show_both_extents():
    with pytest.raises(TorchrsError, match=r"EPSG:32634\) miss the scene .*x 500000 to 500900.*EPSG:32633"):
        drawn(write_vectors("a.gpkg", TWO, "EPSG:32634", id=[1, 2]))


def test_layers_and_fields_are_never_guessed():
    write_vectors("a.gpkg", TWO, layer="train", id=[1, 2], area=[0.5, 2])
    write_vectors("a.gpkg", TWO, layer="test", id=[2, 1])
    for options, message in (
        ({}, "--layer, one of: train, test"),
        ({"layer": "train"}, "--field, one of: id, area"),
        ({"layer": "train", "field": "kind"}, "no field 'kind'"),
        ({"layer": "train", "field": "area"}, "holds 0.5"),
    ):
        with pytest.raises(TorchrsError, match=message):
            drawn("a.gpkg", **options)
    assert drawn("a.gpkg", layer="test").counts() == {1: 4, 2: 6}


def test_names_come_only_from_a_field_that_agrees_with_the_codes():
    shapes = [*TWO, box(20, 0, 1, 1)]
    assert drawn(write_vectors("a.gpkg", shapes, id=[4, 9, 4], kind=["a ", "b", "a"]), "id").legend.names == ("a", "b")
    assert drawn(write_vectors("b.gpkg", shapes, id=[4, 9, 4], kind=["a", "b", "b"]), "id").legend.names == ("", "")


def test_text_takes_its_codes_from_the_legend():
    assert drawn(write_vectors("a.gpkg", TWO, kind=["Water", "crop"]), legend={80: "water", 40: "crop"}).counts() == {
        80: 6,
        40: 4,
    }


def test_a_label_raster_on_a_coarser_grid():
    codes, twenty = np.array([[0, 5], [255, 5]], np.uint8), Affine(20, 0, TRANSFORM.c, 0, -20, TRANSFORM.f)
    assert drawn(write_raster("a.tif", codes, transform=twenty)).counts() == {5: 8, 255: 4}
    assert drawn(write_raster("b.tif", codes, transform=twenty, nodata=255)).counts() == {0: 4, 5: 8}


def test_rasters_that_are_not_labels():
    for values, message in (
        (np.full((60, 90), 1.5), "not a class code"),
        (np.arange(5400.0).reshape(60, 90), "over 512"),
    ):
        with pytest.raises(TorchrsError, match=message):
            drawn(write_raster("a.tif", values))
    with pytest.raises(TorchrsError, match="4 bands"):
        drawn("scene.tif")


@pytest.mark.parametrize(
    "text",
    [
        'code,name,colour\n1,"a, b",#FF0000\n2,é\n',
        "\ufeffClasses\r\n\r\nName ;ID;Color\r\na, b;1,0;ff0000\r\n;;\r\ne\u0301 ; 2;\r\n",
    ],
)
def test_legends_as_spreadsheets_save_them(text):
    Path("a.csv").write_text(text, newline="")
    legend = read_legend("a.csv")
    assert (legend.codes, legend.names, legend.colours) == ((1, 2), ("a, b", "é"), ("#ff0000", ""))


@pytest.mark.parametrize(
    ("text", "message"),
    [("1,a\n2,b", "header"), ("id,name\n1,a\n1,b", "line 3: code 1 is both"), ("id,name\n1.5,a", "whole number")],
)
def test_bad_legends(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(TorchrsError, match=message):
        read_legend("a.csv")


@pytest.mark.parametrize("added", [1, 4, 200])
def test_an_added_class_gets_a_colour_of_its_own(added):
    first = Legend.of({1: "water", 2: "", 3: ""}).only([1, 2, 3])
    more = first.updated(Legend.of({4: "lake"})).only(range(1, 4 + added))
    assert more.colours[:3] == first.colours
    assert len(set(more.colours)) == 3 + added


@pytest.mark.parametrize("ending", ["shp", "gpkg", "geojson", "zip"])
@pytest.mark.parametrize("stem", ["new!old", "new!/old", "old;new"])
def test_a_name_that_pyogrio_would_take_apart_is_read_as_it_stands(stem, ending):
    write_vectors("old.gpkg", TWO, id=[8, 9])
    Path("draft").mkdir()
    Path("new!").mkdir()
    write_vectors(f"draft/a.{ending.replace('zip', 'shp')}", TWO, id=[1, 2])
    if ending == "zip":
        shutil.make_archive(stem, "zip", "draft")
    else:
        for file in Path("draft").iterdir():
            file.rename(stem + file.suffix)
    assert drawn(f"{stem}.{ending}", "id").counts() == {1: 6, 2: 4}
