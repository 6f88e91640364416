"""Scenes, labels and maps in memory give what files give."""

import json
import pickle

import numpy as np
import pytest
import rasterio
import torch
from rasterio.vrt import WarpedVRT
from scenes import CODES, CRS, NAMES, TRANSFORM, read_raster, stripes, write_raster

import torchrs
from torchrs import TorchrsError
from torchrs.raster.scenes.tensors import TensorScene, stand_in

xarray = pytest.importorskip("xarray")
rioxarray = pytest.importorskip("rioxarray")
geopandas = pytest.importorskip("geopandas")
dask_array = pytest.importorskip("dask.array")

SPATIAL = {"method": "mlc", "features": "morphology", "folds": 0, "params": {"morphology.windows": 5}}


@pytest.fixture
def image(job):
    """Noisy values with a hole of zeros, which holed.tif declares as nodata."""
    image = stripes(noise=500)[0]
    image[1, 30:36, 20:40] = 0
    write_raster("holed.tif", image, nodata=0)
    return image


@pytest.fixture
def model(image):
    return torchrs.train("holed.tif", "labels.gpkg", "id", **SPATIAL)


@pytest.fixture
def expected(model):
    torchrs.predict(model, "holed.tif", "map.tif", smooth="mrf")
    return read_raster("map.tif")[0]


def with_nan(image):
    return np.where(image == 0, np.nan, image)


def opened(**options):
    return rioxarray.open_rasterio("holed.tif", **options)


KINDS = {
    "NaN": lambda image: with_nan(image),
    "masked": lambda image: np.ma.masked_equal(image, 0),
    "big-endian view": lambda image: with_nan(image).astype(">f4").transpose(1, 2, 0).copy().transpose(2, 0, 1),
    "tensor": lambda image: torch.from_numpy(with_nan(image)).requires_grad_(),
    "Dask": lambda image: dask_array.from_array(with_nan(image), (2, 25, 17)),
    "masked Dask": lambda image: dask_array.from_array(np.ma.masked_equal(image, 0), (4, 40, 40)),
    "_FillValue": lambda _: opened(),
    "masked xarray": lambda _: opened(masked=True),
    "transposed": lambda _: opened().transpose("x", "band", "y"),
    "chunked": lambda _: opened(chunks={"x": 31, "y": 7}),
    "Dataset": lambda _: opened(band_as_variable=True),
    "lazy Dataset": lambda _: opened(band_as_variable=True, chunks=40),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_map_that_files_give_as_its_own_kind(image, model, expected, kind):
    scene = KINDS[kind](image)
    labels = geopandas.read_file("labels.gpkg").to_crs(4326)
    if not isinstance(scene, xarray.DataArray | xarray.Dataset):
        labels = rasterio.features.rasterize(
            zip(labels.to_crs(CRS).geometry, labels.id, strict=True), (60, 90), transform=TRANSFORM
        )
    trained = torchrs.train(scene, labels, None if isinstance(labels, np.ndarray) else "id", **SPATIAL)
    for one in (model, trained):
        mapped = torchrs.predict(one, scene, smooth="mrf", tile_size=32)
        assert type(mapped) is type(scene)
        mapped = mapped["class"] if isinstance(mapped, xarray.Dataset) else mapped
        mapped = mapped.transpose("y", "x") if isinstance(mapped, xarray.DataArray) else mapped
        np.testing.assert_array_equal(np.asarray(mapped), expected)
    torchrs.predict(model, scene, "written.tif", smooth="mrf")
    np.testing.assert_array_equal(read_raster("written.tif")[0], expected)


def test_a_masked_array_comes_back_masked(image, model):
    np.testing.assert_array_equal(torchrs.predict(model, np.ma.masked_equal(image, 0)).mask, image[1] == 0)


def test_xarray_keeps_coordinates_crs_and_legend_also_when_cut(image, model, expected):
    scene = opened().transpose("x", "y", "band")
    mapped = torchrs.predict(model, scene, smooth="mrf")
    assert mapped.dims == ("x", "y")
    xarray.testing.assert_equal(mapped.x.variable, scene.x.variable)
    assert (mapped.rio.crs, mapped.rio.transform(), mapped.rio.nodata) == (CRS, TRANSFORM, 0)
    assert tuple(json.loads(mapped.attrs["TORCHRS_LEGEND"])["names"]) == NAMES
    assert (
        torchrs.assess(mapped, "labels.gpkg", "label").summary()
        == torchrs.assess("map.tif", "labels.gpkg", "label").summary()
    )

    plain = torchrs.train("holed.tif", "labels.gpkg", "id", method="mlc", folds=0)
    whole = torchrs.predict(plain, scene)
    flipped = torchrs.predict(plain, scene.isel(x=slice(10, 50, 2), y=slice(None, None, -1)))
    xarray.testing.assert_equal(flipped, whole.isel(x=slice(10, 50, 2), y=slice(None, None, -1)))
    for source in (scene, scene.chunk(16)):
        part = torchrs.predict(
            plain, source, bounds=(500_200, 3_999_500, 500_700, 3_999_900), mask="labels.gpkg", invert_mask=True
        )
        expected = torchrs.predict(plain, scene, mask="labels.gpkg", invert_mask=True).isel(
            x=slice(20, 70), y=slice(10, 50)
        )
        xarray.testing.assert_equal(part, expected)


def test_a_lazy_scene_is_not_computed_until_asked_and_then_each_chunk_once(image, model, expected):
    calls = []
    chunks = dask_array.from_array(with_nan(image), (4, 40, 45))
    scene = chunks.map_blocks(lambda block: calls.append(block.shape) or block, meta=np.empty((0, 0, 0)))
    mapped = torchrs.predict(model, scene, smooth="majority")
    assert not calls
    mapped.compute(scheduler="sync")
    assert len(calls) == 4
    torchrs.predict(model, scene, "a.tif", smooth="majority", tile_size=16)
    assert len(calls) == 8
    plain = torchrs.predict(model, chunks, smooth="mrf")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(plain)).compute(), expected)


def test_open_datasets(model, expected):
    with rasterio.open("holed.tif") as dataset, rasterio.MemoryFile(open("holed.tif", "rb").read()) as file:
        for scene in (dataset, WarpedVRT(dataset), file.open()):
            with torchrs.predict(model, scene, smooth="mrf") as mapped:
                assert (mapped.crs, mapped.transform, mapped.nodata) == (CRS, TRANSFORM, 0)
                assert mapped.tags(1)["CLASS_20"] == "water"
                np.testing.assert_array_equal(mapped.read(1), expected)
            assert not scene.closed
        with pytest.raises(TorchrsError, match="also an input"):
            torchrs.predict(model, WarpedVRT(dataset), "holed.tif", overwrite=True)
    with pytest.raises(TorchrsError, match="closed"):
        torchrs.predict(model, dataset)


def test_a_tensor_is_cut_on_its_own_device(image, model, expected, device):
    tensor = torch.tensor(with_nan(image), device=device)
    plain = torchrs.open_scene(stand_in(tensor))
    scene = TensorScene(plain.grid, plain.stack, plain.chosen, (), given=tensor) if device == "cpu" else tensor
    mapped = torchrs.predict(model, scene, smooth="mrf", tile_size=32)
    assert mapped.device == tensor.device
    np.testing.assert_array_equal(mapped.cpu(), expected)
    trained, kept = torchrs.classify(scene, stripes()[1], mask=np.arange(90) % 2 * np.ones((60, 1)), **SPATIAL)
    assert trained.legend.codes == CODES
    assert not kept[:, ::2].any()
    assert kept[:30, 1::2].all()
    torchrs.predict(model, scene, "a.tif", smooth="mrf", report="a.html")
    np.testing.assert_array_equal(read_raster("a.tif")[0], expected)


def test_labels_as_xarray_on_another_grid_and_frames_with_gaps(image, job):
    labels = rioxarray.open_rasterio(write_raster("truth.tif", job.astype(np.int16)))[0]
    assert torchrs.sample(opened(), labels[:10, :35]).counts() == {3: 300, 20: 50}
    assert torchrs.sample(opened(), labels[:10, :35].rio.reproject(4326, nodata=0)).counts()[20] == pytest.approx(
        50, abs=12
    )
    frame = geopandas.read_file("labels.gpkg").astype({"id": "Int64", "label": "category"})
    frame.loc[0, ["id", "label"]] = None
    assert torchrs.sample(opened(), frame, "id").counts() == {3: 60, 20: 90, 311: 90}
    assert torchrs.sample(opened(), frame, "label").counts() == {1: 90, 2: 60, 3: 90}


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (np.zeros((2, 4, 6, 9)), r"\(bands, rows, cols\)"),
        (np.zeros((60, 90, 4)), "needs 4 bands"),
        (np.zeros((4, 6, 9), complex), "real numbers"),
        ({"a": 1}, "dict cannot be read"),
        (xarray.DataArray(np.zeros((4, 6, 9)), dims=("a", "b", "c")), "Name them y and x"),
        (xarray.DataArray(np.zeros((4, 3, 2)), {"y": [0, 1, 5], "x": [0, 1]}, ("band", "y", "x")), "evenly spaced"),
    ],
)
def test_what_is_no_scene_is_explained(model, scene, message):
    with pytest.raises(TorchrsError, match=message):
        torchrs.predict(model, scene)


@pytest.mark.parametrize(
    "options",
    [{"method": "svm"}, {"method": "knnsvm", "features": "pca"}, {"method": "mlc", "params": {"reject": 0.1}}],
)
def test_a_model_alone_gives_the_map_of_its_pixels(image, options):
    model = torchrs.train("holed.tif", "labels.gpkg", "id", bands=[4, 2, 1], folds=0, **options)
    torchrs.predict(model, "holed.tif", "map.tif", proba="proba.tif")
    mapped, shares = read_raster("map.tif").ravel(), read_raster("proba.tif").reshape(3, -1).T
    table = with_nan(image).reshape(4, -1).T
    for X in (table, table[:, [3, 1, 0]], torch.from_numpy(table), np.ma.masked_equal(image.reshape(4, -1).T, 0)):
        assert isinstance(model.predict(X), torch.Tensor) == isinstance(X, torch.Tensor)
        np.testing.assert_array_equal(model.predict(X), mapped)
        np.testing.assert_allclose(model.predict_proba(X)[mapped > 0], shares[mapped > 0], atol=1e-5)
    assert np.isnan(model.predict_proba(table)[np.isnan(table[:, 1])]).all()
    with pytest.raises(TorchrsError, match=r"shape \(pixels, 3\)"):
        model.predict(image)


def test_the_default_model_says_that_a_table_has_no_neighbours(job, image, caplog):
    model = torchrs.train("holed.tif", "labels.gpkg", "id")
    table = with_nan(image).reshape(4, -1).T
    is_valid = np.isfinite(table).all(1)
    codes = model.predict(table)
    assert "A table has no neighbours" in caplog.text
    assert np.mean(codes[is_valid] == job.ravel()[is_valid]) > 0.7
    assert (codes[~is_valid] == model.nodata).all()
    np.testing.assert_array_equal(
        np.array(model.codes)[model.predict_proba(table)[is_valid].argmax(1)], codes[is_valid]
    )


def test_a_model_with_spatial_steps_needs_an_image(model):
    with pytest.raises(TorchrsError, match="needs an image"):
        model.predict(np.ones((5, 4)))


def test_a_table_in_other_units_is_pointed_out(image, caplog):
    samples = torchrs.sample("holed.tif", "labels.gpkg", "id")
    model = torchrs.train(samples, method="mlc", folds=0)
    model.predict(samples.X[samples.y == 311])
    assert not caplog.text
    model.predict(samples.X * 10_000)
    assert "outside the training data's range" in caplog.text
