"""A smallest patch and polygons from the jobs that make maps."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import torch
import xarray
from rasterio.features import rasterize
from scenes import CODES, NAMES, TRANSFORM, in_a_process, read_raster, run, stripes, write_raster
from scipy.ndimage import label

import torchrs
from torchrs import TorchrsError
from torchrs.mapping.classes import TileClassifier
from torchrs.mapping.sieving import Sieving

PREDICT = ("predict", "model", "noisy.tif")
FORMATS = ("gpkg", "geojson", "fgb", "shp")


@pytest.fixture
def plain(job):
    """With a model and a noisy scene that has a hole: the map without a sieve."""
    image, _ = stripes(noise=350)
    image[:, 30:36, 40:50] = 0
    write_raster("noisy.tif", image, nodata=0)
    torchrs.train(
        "noisy.tif", "labels.gpkg", "id", legend=dict(zip(CODES, NAMES, strict=True)), method="mlc", output="model"
    )
    torchrs.predict("model", "noisy.tif", "plain.tif", proba="plain_proba.tif")
    return read_raster("plain.tif")[0]


@pytest.fixture
def sieved(plain):
    torchrs.sieve("plain.tif", "sieved.tif", min_area="9px")
    codes = read_raster("sieved.tif")[0]
    assert (codes != plain).mean() > 0.02
    return codes


def hidden():
    return [str(path) for path in Path().rglob(".*")]


def polygons_of(path):
    meta, _, wkb, columns = pyogrio.raw.read(path, layer=0)
    return shapely.from_wkb(wkb), dict(zip(meta["fields"], columns, strict=True))


def painted(path):
    shapes, fields = polygons_of(path)
    return rasterize(zip(shapes, fields["code"].tolist(), strict=True), (60, 90), transform=TRANSFORM)


@pytest.mark.parametrize("options", [{}, {"tile_size": 16}, {"tile_size": 37, "cog": True}])
def test_the_map_its_areas_and_its_probabilities_are_those_after_the_sieve(plain, sieved, options):
    result = torchrs.predict(
        "model", "noisy.tif", "map.tif", min_area="9px", proba="proba.tif", confidence="sure.tif", **options
    )
    np.testing.assert_array_equal(read_raster("map.tif")[0], sieved)
    for row in result.classes:
        patches, _ = label(sieved == row["code"])
        assert np.bincount(patches.ravel())[1:].min() >= 9
        assert row["pixels"] == (sieved == row["code"]).sum()
        assert row["area"] == pytest.approx(row["pixels"] / 100, rel=1e-3)
    assert result.nodata_pixels == 60

    shares, before, confidence = read_raster("proba.tif"), read_raster("plain_proba.tif"), read_raster("sure.tif")[0]
    valid = sieved != 0
    np.testing.assert_array_equal(np.array(CODES)[shares[:, valid].argmax(0)], sieved[valid])
    np.testing.assert_array_equal(confidence, shares.max(0))
    np.testing.assert_allclose(shares[:, valid].sum(0), 1, atol=1e-5)
    np.testing.assert_allclose(shares[:, sieved == plain], before[:, sieved == plain], atol=1e-5)
    assert confidence[sieved != plain].max() < 0.51
    assert np.isnan(confidence[~valid]).all()
    assert not hidden()


def test_maps_in_memory_are_sieved_and_a_lazy_one_is_refused(sieved):
    with rasterio.open("noisy.tif") as dataset:
        image = dataset.read(masked=True).astype("float32").filled(np.nan)
    for scene in ("noisy.tif", image, torch.from_numpy(image)):
        codes = torchrs.predict("model", scene, min_area="9px", tile_size=32)
        assert isinstance(codes, torch.Tensor) == isinstance(scene, torch.Tensor)
        np.testing.assert_array_equal(codes, sieved)
    np.testing.assert_array_equal(torchrs.predict("model", image, min_area="9px", confidence="sure.tif"), sieved)
    labelled = xarray.DataArray(image, dims=("band", "y", "x"))
    np.testing.assert_array_equal(torchrs.predict("model", labelled, min_area="9px").to_numpy(), sieved)
    with pytest.raises(TorchrsError, match="no CRS"):
        torchrs.predict("model", image, min_area="1ha")
    with pytest.raises(TorchrsError, match="lazy map"):
        torchrs.predict("model", labelled.chunk(), min_area="9px")
    assert not hidden()


def test_train_and_predict_equal_classify(plain, sieved):
    words = "noisy.tif", "--labels", "labels.gpkg", "--field", "id", "--method", "mlc", "--min-area", "9px"
    at_once = json.loads(run("classify", *words, "-o", "once.tif", "--json").stdout)
    assert json.loads(run("train", *words, "-o", "clean", "--json").stdout) == at_once["model"]
    assert "with patches under 9px merged" in run("info", "clean").stdout
    run("predict", "clean", "noisy.tif", "-o", "own.tif")
    run("predict", "clean", "noisy.tif", "-o", "none.tif", "--min-area", "none")
    for path, expected in {"once.tif": sieved, "own.tif": sieved, "none.tif": plain}.items():
        np.testing.assert_array_equal(read_raster(path)[0], expected)


@pytest.mark.parametrize("options", [{"method": "mlc"}, {"method": "mlc", "smooth": "majority"}, {"smooth": "none"}])
def test_held_out_accuracy_is_that_of_the_sieved_map(job, options):
    """Squares of 16 pixels look like another class, and only a limit above that removes them."""
    image, truth = stripes(rows=120, cols=180)
    for row in range(4, 120, 12):
        for col in range(4, 52, 12):
            image[:, row : row + 4, col : col + 4] = image[:, row : row + 4, col + 120 : col + 124]
    found = {}
    for limit in ("none", "9px", "40px", "3000px"):
        model, codes = torchrs.classify(image, truth, min_area=limit, **options)
        found[limit] = model.validation.overall
        assert found[limit] == pytest.approx((codes == truth).mean(), abs=0.015)
    assert found["40px"] == found["3000px"] == 1


def test_a_patch_that_a_window_cuts_is_kept(job, monkeypatch):
    monkeypatch.setattr("torchrs.model.sieved_validation._MOST_REACH", 1)
    monkeypatch.setattr("torchrs.model.sieved_validation._CELL_SIDES", (1,))
    image, truth = stripes()
    model = torchrs.train(image, truth, method="mlc", min_area="500px")
    assert model.validation.overall == 1


def test_fuzzy_bounds_bracket_the_sieved_areas(plain):
    _, result = torchrs.cluster(
        "noisy.tif", "map.tif", method="fcm", params={"n_clusters": 3}, min_area="30px", proba="proba.tif", alpha=0.3
    )
    codes, shares = read_raster("map.tif")[0], read_raster("proba.tif")
    for row, own in zip(result.classes, shares, strict=True):
        is_own = codes == row["code"]
        expected = [(is_own & (own >= 0.7)).sum(), is_own.sum(), (is_own | (own > 0.3)).sum()]
        found = [row["lower_area"], row["area"], row["upper_area"]]
        assert found == pytest.approx(np.array(expected) / 100, rel=2e-3)
    _, alone = torchrs.cluster(
        "noisy.tif", "alone.tif", method="fcm", params={"n_clusters": 3}, min_area="30px", alpha=0.3
    )
    assert alone.classes == result.classes


@pytest.mark.parametrize("method", ["fuzzy-rules", "fuzzy-mlc"])
def test_a_fuzzy_classifier_keeps_the_written_class_highest(plain, method):
    options = {"method": method, "min_area": "30px", "proba": "proba.tif", "folds": 0}
    _, result = torchrs.classify("noisy.tif", "labels.gpkg", "id", output="map.tif", **options)
    codes, shares = read_raster("map.tif")[0], read_raster("proba.tif")
    np.testing.assert_array_equal(np.array(CODES)[shares[:, codes != 0].argmax(0)], codes[codes != 0])
    np.testing.assert_allclose(shares[:, codes != 0].sum(0), 1, atol=1e-5)
    assert all(row["lower_area"] <= row["area"] <= row["upper_area"] for row in result.classes)


def test_warnings_are_about_the_sieved_map(plain):
    warnings = run(*PREDICT, "-o", "map.tif", "--min-area", "40ha").stderr
    assert "nearly all one class" in warnings
    assert "took over half of" in warnings


@pytest.mark.parametrize("ending", FORMATS)
def test_polygons_cover_the_map_in_each_format(plain, sieved, ending):
    for limit, expected in {"none": plain, "9px": sieved}.items():
        path = f"map.{ending}"
        result = torchrs.predict("model", "noisy.tif", path, min_area=limit, tile_size=32, overwrite=True)
        np.testing.assert_array_equal(painted(path), expected)
        shapes, fields = polygons_of(path)
        assert shapely.is_valid(shapes).all()
        assert pyogrio.read_info(path, layer=0)["crs"] == "EPSG:32633"
        assert dict(zip(fields["code"], fields["name"], strict=True)) == dict(zip(CODES, NAMES, strict=True))
        for row in result.classes:
            assert row["polygons"] == label(expected == row["code"])[1]
            assert row["area"] == pytest.approx(fields["area_m2"][fields["code"] == row["code"]].sum() / 1e4)
    torchrs.polygonise("sieved.tif", f"later.{ending}")
    np.testing.assert_array_equal(painted(f"later.{ending}"), sieved)
    assert len(list(Path().glob("map.*"))) == (5 if ending == "shp" else 1)
    assert not hidden()


def test_simplified_polygons_are_those_of_polygonise_and_get_a_report(sieved):
    words = "--min-area", "9px", "--simplify", "15", "--tile-size", "16", "--report", "page.html"
    summary = json.loads(run(*PREDICT, "-o", "map.gpkg", *words, "--json").stdout)
    later = torchrs.polygonise("sieved.tif", "later.gpkg", simplify=15)
    ours, theirs = (sorted(shapely.to_wkb(polygons_of(path)[0])) for path in ("map.gpkg", "later.gpkg"))
    assert ours == theirs
    assert [row["area"] for row in summary["classes"]] == pytest.approx([row["area"] for row in later.classes])
    assert "forêt" in Path("page.html").read_text()
    assert not hidden()


def test_a_folder_takes_the_limit_and_a_format(sieved):
    run(*PREDICT, "scene.tif", "-o", "maps/", "--min-area", "9px", "--confidence", "maps/")
    np.testing.assert_array_equal(read_raster("maps/noisy.tif")[0], sieved)
    run(*PREDICT, "scene.tif", "-o", "maps/", "--min-area", "9px", "--format", "shp", "--report", "maps/")
    np.testing.assert_array_equal(painted("maps/noisy.shp"), sieved)
    assert not hidden()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o a.tif --simplify 10", "--simplify cannot be used"),
        ("-o maps/ --simplify 10", "--simplify cannot be used"),
        ("-o a.gpkg --cog", "--cog cannot be used"),
        ("-o a.tif --format gpkg", "--format cannot be used"),
        ("-o maps/ --format kml", "must be one of"),
        ("-o a.kml", ".gpkg, .geojson, .fgb or .shp"),
        ("-o a.tif --min-area 5", "with its unit"),
        ("-o taken.shp", "taken.dbf already exists"),
    ],
)
def test_refusals_come_before_anything_is_written(plain, words, message):
    Path("taken.dbf").write_text("a table")
    before = set(os.listdir())
    assert message in run(*PREDICT, *words.split(), status=1).stderr
    assert set(os.listdir()) == before


def test_geojson_is_refused_where_it_would_lose_the_crs(plain):
    write_raster("custom.tif", plain, crs="+proj=laea +lat_0=12 +lon_0=34 +ellps=WGS84", nodata=0)
    assert "EPSG code" in run("polygonise", "custom.tif", "-o", "a.geojson", status=1).stderr


KILLED = """
import os, signal, torchrs
from torchrs.mapping.sieving import Sieving
original = Sieving.{method}
def dying(self, tile, values):
    if tile.row == 32:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(self, tile, values)
Sieving.{method} = dying
torchrs.predict("model", "noisy.tif", "map.gpkg", min_area="9px", proba="proba.tif", tile_size=16)
"""


@pytest.mark.parametrize(("method", "left"), [("write", 12), ("_write_final", 0)])
def test_a_run_that_is_killed_while_it_maps_or_sieves_resumes(sieved, monkeypatch, method, left):
    assert subprocess.run([sys.executable, "-c", KILLED.format(method=method)]).returncode == -signal.SIGKILL
    assert not Path("map.gpkg").exists()
    assert not Path("proba.tif").exists()
    Path(".map.gpkg.resume/proba_0_0.npy").write_bytes(b"cut short")
    options = {"proba": "proba.tif", "tile_size": 16, "resume": True}
    with pytest.raises(TorchrsError, match="Cannot resume"):
        torchrs.predict("model", "noisy.tif", "map.gpkg", min_area="10px", **options)

    computed = []
    compute = TileClassifier.compute
    monkeypatch.setattr(TileClassifier, "compute", lambda *given: computed.append(given[1]) or compute(*given))
    torchrs.predict("model", "noisy.tif", "map.gpkg", min_area="9px", **options)
    assert len(computed) == left + 1
    np.testing.assert_array_equal(painted("map.gpkg"), sieved)
    torchrs.predict("model", "noisy.tif", min_area="9px", proba="whole.tif")
    np.testing.assert_allclose(read_raster("proba.tif"), read_raster("whole.tif"), atol=1e-6)
    assert not hidden()


def test_an_error_in_the_sieve_leaves_earlier_outputs_alone(plain, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Sieving, "_write_final", full)
    Path("map.shp").write_text("earlier")
    run(*PREDICT, "-o", "map.shp", "--min-area", "9px", "--confidence", "sure.tif", "--overwrite", status=1)
    assert Path("map.shp").read_text() == "earlier"
    assert not Path("sure.tif").exists()
    assert all(".resume" in path for path in hidden())


def test_an_uncompressed_sieved_map_leaves_nothing_behind(plain):
    run("sieve", "plain.tif", "--min-area", "9px", "--co", "compress=none", "-o", "a.tif")
    assert not hidden()


def test_a_full_disk_leaves_no_polygons(plain):
    """The limit lets the draft through, and stops the larger GeoJSON."""
    write_raster(
        "speckle.tif",
        np.random.default_rng(0).integers(1, 4, (150, 150), "uint8"),
        crs="EPSG:4326",
        transform=rasterio.Affine(1 / 7001, 0, 10 / 7, 0, -1 / 7001, 50 / 7),
        nodata=0,
    )
    sizes = [os.path.getsize(torchrs.polygonise("speckle.tif", name).path) for name in ("a.gpkg", "a.geojson")]
    assert sizes[0] < sizes[1]

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (sum(sizes) // 2,) * 2)

    done = in_a_process("polygonise", "speckle.tif", "-o", "b.geojson", status=1, preexec_fn=limit_files)
    assert "Cannot write b.geojson. Is the disk full" in done.stderr
    assert not Path("b.geojson").exists()
    assert not hidden()


@pytest.mark.parametrize("method", ["rf", "pu-bagging", "knnsvm"])
def test_other_kinds_of_method_are_validated_with_the_sieve(job, method):
    image, truth = stripes(noise=350)
    labels = np.where(truth == 20, truth, 0) if method.startswith("pu") else truth
    options = {"method": method, "per_class": 60, "folds": 2}
    plain, clean = (torchrs.train(image, labels, min_area=limit, **options) for limit in (None, "200px"))
    assert clean.validation.overall > plain.validation.overall


def test_a_model_keeps_its_connectivity_and_predict_can_replace_it(plain, sieved):
    diagonal = torchrs.sieve("plain.tif", min_area="9px", connectivity=8)
    assert (diagonal != sieved).any()
    training = "noisy.tif", "--labels", "labels.gpkg", "--field", "id", "--method", "mlc", "--min-area", "9px"
    assert "9px (8-connected)" in run("train", *training, "--connectivity", "8", "-o", "eight").stdout
    run("classify", *training, "--connectivity", "8", "-o", "map.tif")
    np.testing.assert_array_equal(read_raster("map.tif")[0], diagonal)
    for options, expected in [({}, diagonal), ({"min_area": "900m2"}, diagonal), ({"connectivity": 4}, sieved)]:
        np.testing.assert_array_equal(torchrs.predict("eight", "noisy.tif", **options), expected)
    refusal = run(*PREDICT, "--connectivity", "8", "-o", "other.tif", status=1)
    assert "--connectivity cannot be used without --min-area" in refusal.stderr
