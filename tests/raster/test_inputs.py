import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from rasterio.transform import Affine
from rasterio.warp import transform
from scenes import CRS, box, in_a_process, read_raster, run, stripes, write_raster, write_vectors
from scipy.io import savemat

import torchrs
from torchrs import TorchrsError

pytestmark = pytest.mark.usefixtures("job")
QUICK = ("--method", "knn", "-p", "n_neighbors=3", "--folds", "0", "-o", "map.tif")
LABELS = ("--labels", "labels.gpkg", "--field", "id")


@pytest.mark.parametrize(
    ("image", "labels"),
    [("a.mat", "b.mat"), ("both.mat:x", "both.mat:y"), ("last.npy", "b.npy"), ("first.npy", "b.npy")],
)
def test_cubes(job, image, labels):
    cube = stripes()[0].transpose(1, 2, 0)
    for name, arrays in {
        "a": {"x": cube, "wavelengths": np.arange(4)},
        "b": {"y": job},
        "both": {"x": cube, "y": job},
    }.items():
        savemat(f"{name}.mat", arrays)
    for name, array in {"last": cube.astype(">u2"), "first": stripes()[0], "b": job}.items():
        np.save(f"{name}.npy", array)
    run("classify", image, "--labels", labels, *QUICK)
    np.testing.assert_array_equal(read_raster("map.tif")[0], job)
    assert np.load("first.npy").shape == (4, 60, 90)


def test_cubes_that_cannot_be_read():
    savemat("two.mat", {"x": np.ones((3, 3)), "y": np.ones((3, 3))})
    np.save("pickled.npy", np.array([{}]))
    Path("cut.mat").write_bytes(Path("two.mat").read_bytes()[:150])
    Path("empty.mat").touch()
    for name, message in {
        "two.mat": "are: x, y",
        "pickled.npy": "Cannot read",
        "cut.mat": "Cannot read",
        "empty.mat": "Cannot read",
    }.items():
        with pytest.raises(TorchrsError, match=message):
            torchrs.open_scene(name)


class RangeHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if "Range" not in self.headers or not os.path.isfile(self.path[1:]):
            return super().do_GET()
        whole = Path(self.path[1:]).read_bytes()
        start, stop = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = whole[start : stop + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(whole)}")
        self.send_header("Content-Length", len(part))
        self.end_headers()
        self.wfile.write(part)


def test_a_cog_by_url(job):
    write_raster("cog.tif", stripes()[0], driver="COG")
    with ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            in_a_process("classify", f"http://127.0.0.1:{server.server_port}/cog.tif", *LABELS, *QUICK)
        finally:
            server.shutdown()
    np.testing.assert_array_equal(read_raster("map.tif")[0], job)


def test_bounds(job):
    write_raster("truth.tif", job.astype(np.int16))
    run("classify", "scene.tif", "--labels", "truth.tif", *QUICK, "--bounds", "[500200, 3999500, 500700, 3999900]")
    np.testing.assert_array_equal(read_raster("map.tif")[0], job[10:50, 20:70])
    assert torchrs.assess("map.tif", "truth.tif").overall == 1
    assert "miss the scene" in run("classify", "scene.tif", *LABELS, *QUICK, "--bounds", "0 0 1 1", status=1).stderr


@pytest.mark.parametrize("mask", [("region.gpkg",), ("clouds.tif", "--mask-band", "2", "--invert-mask")])
def test_masks(job, mask):
    kept = np.zeros(job.shape, bool)
    kept[:30, 3:80] = True
    write_vectors("region.gpkg", [box(0, 3, 30, 77)], id=[1])
    write_raster("clouds.tif", np.stack([kept, ~kept]).astype(np.uint8) * 4)
    run("classify", "scene.tif", *LABELS, *QUICK, "--tile-size", "16", "--mask", *mask)
    np.testing.assert_array_equal(read_raster("map.tif")[0], job * kept)


def test_points_in_a_table(caplog):
    (west, east), (north, south) = transform(CRS, "EPSG:4326", [500_005, 500_805], [3_999_995, 3_999_505])
    tables = [
        f"lon,lat,class\n{west},{north},a\n{east},{south},b\n",
        "Plots, 2024\n\nClass;Northing;Easting\na ;3999995,0;500005,0\n;;\nb;3999505;500805\nb;;\n",
    ]
    for text in tables:
        Path("a.csv").write_text(text)
        samples = torchrs.sample("scene.tif", "a.csv")
        assert (samples.pixels.rows.tolist(), samples.pixels.cols.tolist(), samples.legend.names) == (
            [0, 49],
            [0, 80],
            ("a", "b"),
        )
    assert "without a geometry: 1" in caplog.text
    Path("a.csv").write_text("x;y;class\n500.005,0;3.999.995,0;a\n")
    with pytest.raises(TorchrsError, match=r"line 2: x is '500\.005,0'"):
        torchrs.sample("scene.tif", "a.csv")


def test_two_scenes_train_one_model(job):
    for number, band in enumerate(stripes()[0][:, :, ::-1]):
        write_raster(f"mirror_B{number}.tif", band)
    write_vectors("a.gpkg", [box(0, 0, 4, 4), box(9, 0, 4, 4)], label=["wood", "wood"])
    write_vectors("b.gpkg", [box(0, 0, 4, 4), box(0, 40, 4, 4), box(0, 80, 2, 2)], label=["town", "lake", "wood"])
    run("classify", "scene.tif", "--labels", "a.gpkg", "--also", "mirror_B*.tif", "b.gpkg", *QUICK)
    np.testing.assert_array_equal(read_raster("map.tif")[0], np.select([job == 3, job == 20], [1, 2], 3))


def test_a_polygon_on_two_dates_is_held_out_on_both():
    random = np.random.default_rng(0)
    write_raster("patches.tif", random.normal(size=(4, 10, 15)).repeat(6, 1).repeat(6, 2))
    write_vectors(
        "a.gpkg", [box(6 * r, 6 * c, 2, 2) for r in range(6) for c in range(10)], id=random.integers(1, 3, 60)
    )
    write_raster("south.tif", read_raster("patches.tif")[:, 12:], transform=Affine(10, 0, 500_000, 0, -10, 3_999_880))
    model = torchrs.train(
        "patches.tif", "a.gpkg", also=[("south.tif", "a.gpkg")], method="knn", params={"n_neighbors": 1}
    )
    assert model.validation.samples == 400
    assert model.validation.overall < 0.7


def test_plain_pictures_must_match_in_size_but_can_be_mapped_in_part(job):
    np.save("scene.npy", stripes()[0])
    np.save("turned.npy", job.T)
    write_raster("truth.tif", job.astype(np.int16), crs=None, transform=None)
    assert "same size" in run("classify", "scene.npy", "--labels", "turned.npy", *QUICK, status=1).stderr
    run("classify", "scene.npy", "--labels", "truth.tif", *QUICK, "--bounds", "20 10 70 50")
    accuracy = torchrs.assess("map.tif", "truth.tif")
    assert (accuracy.samples, accuracy.overall) == (2000, 1)


def test_a_zipped_folder():
    Path("folder").mkdir()
    write_vectors("folder/a.shp", [box(0, 0, 2, 2), box(5, 5, 1, 1)], kind=["a", "NA"])
    assert torchrs.sample("scene.tif", shutil.make_archive("a", "zip", ".", "folder")).counts() == {1: 4}
