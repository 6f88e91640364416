"""No label is lost, and nothing else in the file is touched."""

import errno
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from labelling import features, square
from rasterio.warp import transform_geom
from scenes import CRS, NAMES, box, point, write_raster, write_vectors

import torchrs
from torchrs import TorchrsError
from torchrs.raster.labels.store import LabelStore
from torchrs.raster.labels.strokes import brush_stroke, enclosed
from torchrs.raster.labels.table import connect
from torchrs.raster.legend import Legend


@pytest.fixture
def grid(job):
    return torchrs.open_scene("scene.tif").grid


def paint(store, row, col, side, code):
    store.edit(lambda layer: layer.paint(shapely.Polygon(square(row, col, side)), code))


def erase(store, row, col, side):
    store.edit(lambda layer: layer.erase(shapely.Polygon(square(row, col, side))))


def new_store(grid, *names):
    store = LabelStore("new.gpkg", grid)
    for name in names:
        store.edit(lambda layer, name=name: layer.add_class(name))
    return store


def labelled(path, scene="scene.tif", **keywords):
    """The labels as `classify` reads them, with 0 for none."""
    samples = torchrs.sample(scene, path, per_class=10**6, **keywords)
    codes = np.zeros((60, 90), int)
    codes[samples.pixels.rows, samples.pixels.cols] = samples.y
    return codes


def sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def test_random_edits_equal_painting_an_array_and_can_all_be_undone(grid):
    store = new_store(grid, "a", "b", "c")
    random = np.random.default_rng(0)
    expected = np.zeros((60, 90), int)
    history = [features("new.gpkg")]
    for _ in range(40):
        row, col, side, code = (int(random.integers(*span)) for span in ((0, 40), (0, 70), (1, 20), (0, 4)))
        if code:
            paint(store, row, col, side, code)
        else:
            erase(store, row, col, side)
        expected[row : row + side, col : col + side] = code
        if features("new.gpkg") != history[-1]:
            history.append(features("new.gpkg"))
    np.testing.assert_array_equal(labelled("new.gpkg"), expected)
    assert all(one["shape"].is_valid and one["name"] == "abc"[one["class"] - 1] for one in history[-1])

    for earlier in history[-2::-1]:
        store.undo()
        assert features("new.gpkg") == earlier
    for later in history[1:]:
        store.redo()
        assert features("new.gpkg") == later
    assert not store.can_redo


def test_the_spatial_index_the_count_and_the_extent_follow(grid):
    store = new_store(grid, "a", "b")
    paint(store, 0, 0, 10, 1)
    paint(store, 40, 70, 10, 2)
    paint(store, 20, 20, 10, 2)
    erase(store, 0, 0, 10)
    assert pyogrio.raw.read("new.gpkg", "labels", bbox=box(39, 69, 5, 5).bounds)[3][0].tolist() == [2]
    assert sql("new.gpkg", "SELECT count(*) FROM rtree_labels_geom") == [(2,)]
    info = pyogrio.read_info("new.gpkg", "labels")
    assert (info["features"], info["crs"], info["geometry_type"]) == (2, CRS, "Polygon")
    assert info["total_bounds"] == box(20, 20, 30, 60).bounds
    assert sql("new.gpkg", "PRAGMA integrity_check") == [("ok",)]


def test_a_fine_brush_paints_whole_pixels(grid):
    assert brush_stroke(np.array([[10.9, 20.1]]), 0.1, grid).equals(shapely.box(10, 20, 11, 21))
    slanting = brush_stroke(np.array([[3.2, 3.7], [20.4, 11.5]]), 0.1, grid)
    assert len(slanting.geoms) == 1
    assert brush_stroke(np.array([[-50.0, -50.0]]), 3, grid).is_empty


def test_an_outline_may_cross_itself_or_have_no_area(grid):
    assert enclosed(np.array([[0.0, 0], [10, 10], [10, 0], [0, 10]]), grid).area == 50
    assert enclosed(np.array([[0.0, 0], [5, 5], [10, 10]]), grid).is_empty


def test_other_fields_layers_and_the_crs_stay(grid):
    shapes = [box(0, 0, 10, 30), box(30, 0, 5, 5), point(50, 50), box(40, 40, 5, 5)]
    degrees = [shapely.geometry.shape(transform_geom(CRS, "EPSG:4326", shape)) for shape in shapes]
    fields = {"class": ["wood", "lake", "lake", None], "note": ["it's <b>", None, "x", "later"], "big": [2**60 + 1] * 4}
    write_vectors("own.gpkg", degrees, "EPSG:4326", "my sites", **fields)
    write_vectors("own.gpkg", [box(0, 0, 60, 90)], layer="parcels", owner=["me"])
    os.chmod("own.gpkg", 0o640)
    before = sql("own.gpkg", 'SELECT * FROM "my sites"')
    parcels = features("own.gpkg", "parcels")
    with pytest.raises(TorchrsError, match="Choose a layer"):
        LabelStore("own.gpkg", grid)

    store = LabelStore("own.gpkg", grid, layer="my sites")
    assert store.layer.legend.names == ("lake", "wood")
    paint(store, -2, 10, 14, 1)
    store.edit(lambda layer: layer.rename_class(2, "a forest"))
    cut, *untouched, painted = features("own.gpkg", "my sites")
    assert (cut["class"], cut["note"], len(cut["shape"].geoms)) == ("a forest", "it's <b>", 2)
    assert (painted["class"], painted["note"]) == ("lake", None)
    assert sql("own.gpkg", 'SELECT * FROM "my sites"')[1:4] == before[1:]
    assert sql("own.gpkg", 'SELECT big FROM "my sites" WHERE fid = 1') == [(2**60 + 1,)]
    assert len(untouched) == 3
    codes = labelled("own.gpkg", layer="my sites", legend=store.layer.legend)
    assert codes[5, :30].tolist() == [2] * 10 + [1] * 14 + [2] * 6

    erase(store, 38, 38, 20)
    assert [one["note"] for one in features("own.gpkg", "my sites")] == ["it's <b>", None, "later", None]
    while store.can_undo:
        store.undo()
    assert sql("own.gpkg", 'SELECT * FROM "my sites"') == before
    assert features("own.gpkg", "parcels") == parcels
    assert Path("own.gpkg").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("kind", ["Polygon", "MultiPolygon", "Polygon Z"])
def test_shapes_are_of_the_layers_own_kind(grid, kind):
    shape = box(0, 0, 10, 30)
    shape = {"Polygon": shape, "MultiPolygon": shapely.MultiPolygon([shape]), "Polygon Z": shapely.force_3d(shape)}[
        kind
    ]
    columns = [np.array([7]), np.array(["seen"], object)]
    pyogrio.raw.write("own.gpkg", shapely.to_wkb([shape]), columns, ["class", "note"], geometry_type=kind, crs=CRS)
    store = LabelStore("own.gpkg", grid)
    erase(store, -2, 10, 14)
    paint(store, 30, 30, 5, 7)
    *parts, painted = features("own.gpkg")
    assert {(one["shape"].geom_type, one["shape"].has_z) for one in (*parts, painted)} == {
        (shape.geom_type, shape.has_z)
    }
    assert sum(one["shape"].area for one in parts if one["note"] == "seen") == 160 * 100


def test_a_polygon_with_a_unique_and_a_generated_field_can_be_cut(grid):
    columns = [np.array([7]), np.array(["A1"], object)]
    shapes = shapely.to_wkb([box(0, 0, 10, 30)])
    pyogrio.raw.write("own.gpkg", shapes, columns, ["class", "site"], geometry_type="Polygon", crs=CRS)
    sql("own.gpkg", "CREATE UNIQUE INDEX sites ON own (site)")
    sql("own.gpkg", "ALTER TABLE own ADD COLUMN twice INTEGER AS (2 * class)")
    erase(LabelStore("own.gpkg", grid), -2, 10, 14)
    assert sql("own.gpkg", "SELECT class, site, twice FROM own") == [(7, "A1", 14), (7, None, 14)]


def test_classes_keep_their_codes_names_and_colours(grid):
    store = LabelStore("labels.gpkg", grid, "id", legend=Legend.of({3: ""}, {3: "#010203"}))
    assert store.layer.legend.names == NAMES
    for name in ("one", "two", "three"):
        store.edit(lambda layer, name=name: layer.add_class(name))
    store.edit(lambda layer: layer.rename_class(20, "sea"))
    store.edit(lambda layer: layer.recolour_class(20, "#ABCDEF"))
    store.edit(lambda layer: layer.delete_class(311))
    legend = LabelStore("labels.gpkg", grid, "id").layer.legend
    assert legend.names_by_code == {3: NAMES[0], 20: "sea", 312: "one", 313: "two", 314: "three"}
    assert legend.colours[:2] == ("#010203", "#abcdef")
    assert len(set(legend.colours)) == 5
    assert {one["label"] for one in features("labels.gpkg")} == {NAMES[0], "sea"}
    store.undo()
    assert len(features("labels.gpkg")) == 9


@pytest.mark.parametrize("name", ["", "  ", "A", "7", "NA", "x" * 81, "a\x00b"])
def test_a_name_that_would_not_come_back_is_refused(grid, name):
    store = new_store(grid, "a")
    with pytest.raises(TorchrsError):
        store.edit(lambda layer: layer.add_class(name))
    assert store.layer.legend.names == ("a",)


def test_what_another_program_saved_is_kept(grid):
    store = new_store(grid, "a")
    paint(store, 0, 0, 5, 1)
    columns = [np.array([9]), np.array(["theirs"], object)]
    theirs = shapely.to_wkb([box(20, 20, 5, 5)])
    pyogrio.raw.write(
        "new.gpkg", theirs, columns, ["class", "name"], layer="labels", geometry_type="Polygon", crs=CRS, append=True
    )
    with pytest.raises(TorchrsError, match="nothing to undo"):
        store.undo()
    paint(store, 40, 40, 5, 1)
    assert [one["name"] for one in features("new.gpkg")] == ["a", "theirs", "a"]
    assert (store.outside_changes, store.layer.legend.names) == (1, ("a", "theirs"))


def test_names_are_still_written_after_another_program_corrects_a_code(grid):
    store = new_store(grid, "a", "b")
    for col, code in [(0, 1), (10, 2), (20, 2)]:
        paint(store, 0, col, 5, code)
    with connect(store.path) as database:
        database.execute("UPDATE labels SET class = 1 WHERE fid = 3")
    paint(store, 0, 30, 5, 2)
    store.edit(lambda layer: layer.rename_class(1, "c"))
    assert [one["name"] for one in features("new.gpkg")] == ["c", "b", "c", "b"]


def test_labels_that_another_program_reprojects_stay_in_place(grid):
    write_vectors("own.gpkg", [box(0, 0, 5, 5)], layer="sites", id=[1])
    store = LabelStore("own.gpkg", grid)
    os.remove("own.gpkg")
    degrees = shapely.geometry.shape(transform_geom(CRS, "EPSG:4326", box(0, 0, 5, 5)))
    write_vectors("own.gpkg", [degrees], "EPSG:4326", "sites", id=[1])
    paint(store, 20, 20, 5, 1)
    assert store.layer.labels[1].in_pixels.bounds == pytest.approx((0, 0, 5, 5), abs=1e-3)
    assert np.argwhere(labelled("own.gpkg"))[[0, -1]].tolist() == [[0, 0], [24, 24]]


def test_a_layer_that_wrongly_claims_degrees_is_placed_as_classify_places_it(grid):
    write_vectors("own.gpkg", [box(0, 0, 5, 5)], "EPSG:4326", id=[1])
    paint(LabelStore("own.gpkg", grid), 20, 20, 5, 1)
    assert np.argwhere(labelled("own.gpkg"))[[0, -1]].tolist() == [[0, 0], [24, 24]]


def test_a_change_in_the_middle_of_a_save_is_kept(grid):
    store = new_store(grid, "a")

    def plan(layer):
        shutil.copy("labels.gpkg", "new.gpkg")
        return layer.add_class("b")

    with pytest.raises(TorchrsError, match="Another program changed"):
        store.edit(plan)
    assert Path("new.gpkg").read_bytes() == Path("labels.gpkg").read_bytes()


def test_a_file_that_is_open_with_a_write_ahead_log_is_shared(grid):
    store = new_store(grid, "a")
    with closing(sqlite3.connect("new.gpkg", isolation_level=None)) as theirs:
        theirs.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text); INSERT INTO notes VALUES ('x')")
        paint(store, 0, 0, 5, 1)
        assert theirs.execute("SELECT name FROM labels").fetchall() == [("a",)]
    assert sql("new.gpkg", "SELECT * FROM notes") == [("x",)]


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_a_file_that_was_removed_or_replaced_is_left_so(grid, content):
    store = new_store(grid, "a")
    path = Path("new.gpkg")
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(TorchrsError, match=r"new\.gpkg"):
        paint(store, 0, 0, 5, 1)
    assert (path.read_bytes() if path.exists() else None) == content


def test_no_other_program_can_write_during_a_save(grid):
    store = new_store(grid, "a")
    script = "import sqlite3; sqlite3.connect('new.gpkg', timeout=0).execute('BEGIN IMMEDIATE')"

    def plan(layer):
        assert "locked" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
        return layer.add_class("b")

    store.edit(plan)
    assert store.layer.legend.names == ("a", "b")


@pytest.mark.parametrize("other_bytes", [0, 40 << 20])
def test_a_kill_in_the_middle_of_a_save_leaves_the_last_edit(grid, other_bytes):
    sql("labels.gpkg", f"CREATE TABLE other AS SELECT zeroblob({other_bytes})")
    script = """
import os, shapely, torchrs
from torchrs.raster.labels import store, table
labels = store.LabelStore("labels.gpkg", torchrs.open_scene("scene.tif").grid, "id")
labels.edit(lambda layer: layer.paint(shapely.box(0, 50, 4, 54), 3))
def die(self, _):
    # More than SQLite keeps in memory, so that the file is half written.
    self._database.execute("CREATE TABLE spill AS SELECT zeroblob(8000000)")
    os.kill(os.getpid(), 9)
table.LayerTable.note_change = die
labels.edit(lambda layer: layer.delete_class(3))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert len(features("labels.gpkg")) == 10
    paint(LabelStore("labels.gpkg", grid, "id"), 50, 80, 3, 311)
    assert sorted(os.listdir()) == ["labels.gpkg", "scene.tif"]


def test_a_plain_picture_is_labelled_in_its_pixels(job):
    write_raster(
        "photo.png", np.random.default_rng(0).integers(1, 255, (3, 60, 90), np.uint8), None, None, driver="PNG"
    )
    paint(new_store(torchrs.open_scene("photo.png").grid, "a"), 2, 70, 5, 1)
    assert np.argwhere(labelled("new.gpkg", "photo.png"))[[0, -1]].tolist() == [[2, 70], [6, 74]]


def test_labels_that_cannot_be_edited_are_refused_and_left_alone(grid):
    write_vectors("labels.geojson", [box(0, 0, 5, 5)], id=[1])
    pyogrio.raw.write(
        "points.gpkg", shapely.to_wkb([point(1, 1)]), [np.array([1])], ["id"], geometry_type="Point", crs=CRS
    )
    for name, message in [("labels.geojson", "must end in"), ("points.gpkg", "cannot hold"), ("labels.gpkg", "field")]:
        before = Path(name).read_bytes()
        with pytest.raises(TorchrsError, match=message):
            LabelStore(name, grid)
        assert Path(name).read_bytes() == before


def test_a_name_that_pyogrio_would_take_for_an_archive_is_made_and_edited(grid):
    Path("old.gpkg").write_text("kept")
    store = LabelStore("new!old.gpkg", grid)
    store.edit(lambda layer: layer.add_class("a"))
    paint(store, 3, 4, 5, 1)
    assert labelled("new!old.gpkg").sum() == 25
    assert Path("old.gpkg").read_text() == "kept"


def test_a_full_disk_is_explained_when_the_labels_are_made(grid, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(TorchrsError, match=r"Cannot write .*fresh.gpkg.*No space"):
        LabelStore("fresh.gpkg", grid).edit(lambda layer: layer.add_class("a"))
    assert not Path("fresh.gpkg").exists()
