"""Time series and composites: their dates, their values, and models that map other dates."""

import logging
import pickle
import resource
import tracemalloc
import warnings
from datetime import date, datetime, timedelta

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine
from scenes import TRANSFORM, in_a_process, read_raster, run, write_raster

import torchrs
from torchrs.core.budget import memory_limit
from torchrs.core.errors import TorchrsError
from torchrs.raster.scenes.series.dates import date_in, date_of_raster
from torchrs.raster.scenes.series.seasons import starting_year
from torchrs.report.pictures import scene_preview
from torchrs.tiles.computing import finished_on_host
from torchrs.tiles.reading import read_window

GAP = -1
TRUTH = np.repeat(np.array([[1, 2, 3]], np.uint8), 20, 1).repeat(40, 0)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "torchrs")


def every(step, start, count):
    return [date.fromisoformat(start) + timedelta(step * number) for number in range(count)]


def crops(dates, seed=0):
    """(dates, 2, rows, cols) of three crops that differ only in when they peak, with clouds as GAP."""
    random = np.random.default_rng(seed)
    days = np.array([day.timetuple().tm_yday for day in dates])[:, None, None, None]
    green = np.cos(2 * np.pi * (days - 120.0 * TRUTH) / 365) * np.array([1000, -500])[:, None, None]
    values = (3000 + green + random.normal(0, 50, green.shape)).astype(np.int16)
    return np.where(random.random((len(dates), 1, *TRUTH.shape)) < 0.25, np.int16(GAP), values)


def write(path, values, names=(), tags=None, **profile):
    write_raster(path, values, **{"nodata": GAP} | profile)
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(**tags or {})
        for number, name in enumerate(names, 1):
            dataset.set_band_description(number, name)
    return path


def write_dates(dates, values, names=("red", "nir")):
    return [write(f"s_{day:%Y%m%d}.tif", image, names) for day, image in zip(dates, values, strict=True)]


def pixels_of(scene):
    return finished_on_host(scene, read_window(scene, scene.grid.extent))


def filled(dates, values):
    """(dates * bands, rows, cols) by NumPy."""
    days = np.array([day.toordinal() for day in dates])

    def fill(series):
        clear = series != GAP
        return np.interp(days, days[clear], series[clear]) if clear.any() else np.zeros(len(days))

    return np.apply_along_axis(fill, 0, values).reshape(-1, *values.shape[-2:])


def median_of(values):
    with warnings.catch_warnings(action="ignore"):
        return np.nan_to_num(np.nanmedian(np.where(values == GAP, np.nan, values), 0))


DATES = every(45, "2020-01-10", 8)
VALUES = crops(DATES)
FILLED = filled(DATES, VALUES)


@pytest.mark.parametrize(
    "text",
    [
        "2020-05-17", "ndvi_20200517.tif", "2020_05_17_B04", "2020:05:17 10:00:00", "T33TVM_20200517T100031_B04_10m",
        "x20200517100031", "MOD13Q1.A2020138.h19v04.061.2021001000000.hdf", "HLS.S30.T33TVM.2020138T100031.v2.0.B04",
        "ndvi_2020_138", "doy2020138", "LC81900282020138LGN00", "LC08_L2SP_190028_20200517_20200820_02_T1_SR_B4",
        "S2B_MSIL2A_20200517T100029_N0500_R122_T33TVM_20230501T120000", "2020-05-17T10:00:00.123456789",
    ],
)  # fmt: skip
def test_a_date_is_read(text):
    assert date_in(text).date() == date(2020, 5, 17)


@pytest.mark.parametrize("text", ["05-06-2020", "200517", "2020-05", "20200501_20200531", "20201345", "2021366", "a"])
def test_a_doubtful_date_is_not_guessed(text):
    assert date_in(text) is None


def test_the_time_of_writing_counts_last():
    written = {"TIFFTAG_DATETIME": "2024:01:02 03:04:05"}
    assert date_of_raster("a.tif", [], written) == datetime(2024, 1, 2, 3, 4, 5)
    assert date_of_raster("a_2020-05-17.tif", [], written) == datetime(2020, 5, 17)
    assert date_of_raster("2020-05-17/B04.tif", [], written) == datetime(2020, 5, 17)
    assert date_of_raster("a_20240102.tif", [], {"acquisition_date": "2020-05-17"}) == datetime(2020, 5, 17)
    assert date_of_raster("a_05-06-2020.tif", [], written) is None


def as_files():
    return write_dates(DATES, VALUES)[::-1]


def as_band_files():
    return [
        write(f"t_{day}_{band}.tif", plane)
        for day, image in zip(DATES, VALUES, strict=True)
        for band, plane in zip(("B04", "B08"), image, strict=True)
    ]


def as_files_of_any_layers():
    return [
        write(f"{layer}_{day}.tif", VALUES[at, band])
        for band, layer in enumerate(("vv", "vh"))
        for at, day in enumerate(DATES)
    ]


def as_tagged_files_with_bands_in_any_order():
    files = []
    for at, day in enumerate(DATES):
        order = slice(None, None, -1 if at % 2 else 1)
        names = ["B4 (red)", "B5 (NIR)"] if at % 2 else ["Red", "Near infrared"]
        files.append(write(f"{'hgfedcba'[at]}.tif", VALUES[at, order], names[order], {"ACQUISITION_DATE": str(day)}))
    return files


def as_one_file():
    names = [f"{band}_{day}" for day in DATES[::-1] for band in ("red", "nir")]
    return write("cube.tif", VALUES[::-1].reshape(-1, *TRUTH.shape), names)


def as_data_array():
    xarray = pytest.importorskip("xarray")
    coords = {"time": np.array(DATES, "M8[ns]"), "band": ["red", "nir"]}
    cube = xarray.DataArray(VALUES, coords, ("time", "band", "y", "x"), attrs={"_FillValue": GAP})
    return cube.transpose("band", "y", "x", "time")


def as_dataset():
    cube = as_data_array()
    return cube.where(cube != GAP).to_dataset("band")


FORMS = [
    as_files, as_band_files, as_files_of_any_layers, as_tagged_files_with_bands_in_any_order, as_one_file,
    as_data_array, as_dataset,
]  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_numpys_series_and_median(form):
    source = form()
    series = torchrs.open_scene(source, series=True)
    assert series.days == tuple(range(10, 326, 45))
    np.testing.assert_allclose(pixels_of(series).values, FILLED, rtol=1e-6)
    np.testing.assert_array_equal(pixels_of(torchrs.open_scene(source, composite="median")).values, median_of(VALUES))


@pytest.mark.parametrize("form", [as_files, as_one_file, as_dataset])
@pytest.mark.parametrize("band", [2, "nir"])
def test_bands_are_picked_within_each_date(form, band):
    scene = torchrs.open_scene(form(), series=True, bands=[band])
    assert scene.band_names[:2] == ["nir day 10", "nir day 55"]
    np.testing.assert_allclose(pixels_of(scene).values, FILLED[1::2], rtol=1e-6)


def test_any_bands_of_a_series_can_be_selected_and_previewed():
    scene = torchrs.open_scene(as_files(), series=True).select([8, 3, 4])
    np.testing.assert_allclose(scene_preview(scene, 100), FILLED[[7, 2, 3]], rtol=1e-6)


def test_two_images_of_one_day_are_averaged_and_fill_each_other():
    images = {"a_2020-05-01": [10, GAP], "b_2020-05-01": [20, 30], "a_2020-05-11": [50, 50]}
    files = [write(f"{name}.tif", np.array([row], np.int16)) for name, row in images.items()]
    scene = torchrs.open_scene(files, series=True)
    assert pixels_of(scene).values[:, 0].tolist() == [[15, 30], [50, 50]]


def test_each_date_has_its_own_mask_band():
    clouds = (VALUES[:, :1] == GAP).astype(np.int16) * 4
    files = write_dates(DATES, np.concatenate([np.where(clouds, 9000, VALUES), clouds], 1, dtype=np.int16), ())
    scene = torchrs.open_scene(files, series=True, mask_band=3, mask_values=[4], invert_mask=True)
    np.testing.assert_allclose(pixels_of(scene).values, FILLED, rtol=1e-6)


def test_dates_on_other_grids_leave_gaps_where_they_do_not_reach():
    coarse = TRANSFORM * Affine.translation(2, 0) * Affine.scale(2)
    files = [
        write("2020-01-01.tif", np.full((2, 1), 10, np.int16), transform=coarse),
        write("2020-01-11.tif", np.full((4, 4), 30, np.int16)),
    ]
    assert pixels_of(torchrs.open_scene(files, composite="median")).values[0].tolist() == [[30, 30, 20, 20]] * 4


def test_a_composite_needs_no_dates():
    expected = median_of(VALUES)
    whole = [write(f"{'abcdefgh'[at]}.tif", image) for at, image in enumerate(VALUES)]
    by_band = [write(f"x{at}_B0{band}.tif", image[band]) for band in (0, 1) for at, image in enumerate(VALUES)]
    for files in (whole, by_band):
        np.testing.assert_array_equal(pixels_of(torchrs.open_scene(files, composite="median")).values, expected)
    masked = np.ma.masked_equal(VALUES[:, 0], GAP)
    np.testing.assert_array_equal(pixels_of(torchrs.open_scene(masked, composite="median")).values, expected[:1])
    with pytest.raises(TorchrsError, match=r"needs the date of every image.*a\.tif and 7 more"):
        torchrs.open_scene(whole, series=True)


def test_what_is_not_a_series_is_refused():
    files = as_files()
    other = write("other_2021-01-01.tif", VALUES[0], ["green", "blue"])
    refusals = [
        (files[0], {"composite": "median"}, "are colours"),
        (as_band_files()[:2], {"composite": "median"}, "Only one image"),
        ([*files, other], {"series": True}, "other_2021-01-01.tif lacks red, nir"),
        (files, {"series": True, "composite": "median"}, "either"),
        (files, {"composite": "mean"}, "only composite"),
        (files, {"series": True, "bands": [3]}, "In s_2020"),
    ]
    for source, options, message in refusals:
        with pytest.raises(TorchrsError, match=message):
            torchrs.open_scene(source, **options)


def test_a_band_that_one_date_lacks_is_left_out(caplog):
    files = as_files()
    write(files[0], VALUES[-1, 1], ["nir"])
    np.testing.assert_allclose(pixels_of(torchrs.open_scene(files, series=True)).values, FILLED[1::2], rtol=1e-6)
    assert "lacks red" in caplog.text


@pytest.mark.parametrize("option", [["--series"], ["--composite", "median"]])
def test_pixels_that_are_never_clear_are_nodata_and_counted(option, caplog):
    values = VALUES.copy()
    values[..., :2, :] = GAP
    region = np.ones(TRUTH.shape, np.uint8)
    region[:, :10] = 0
    inputs = ["--labels", write_raster("labels.tif", TRUTH), "--mask", write_raster("region.tif", region)]
    result = run("classify", *write_dates(DATES, values), *option, *inputs, "--method", "mlc", "-o", "map.tif")
    assert (read_raster("map.tif")[0] == 0).sum() == 500
    assert "100 pixels (5.0%) are nodata: they are not clear on any date" in caplog.text + result.output


@pytest.mark.parametrize(
    ("trained", "mapped"),
    [
        (every(20, "2019-01-05", 18), every(13, "2022-01-11", 27)),
        (every(20, "2019-10-01", 14), every(13, "2021-09-20", 21)),
        (every(20, "2019-12-25", 14), every(13, "2022-01-03", 20)),
        (every(30, "2015-07-01", 28), every(25, "2019-06-20", 34)),
    ],
    ids=["a year", "across New Year", "starting after New Year", "several years"],
)
def test_a_model_maps_other_dates_of_another_year(trained, mapped, caplog):
    labels = write_raster("labels.tif", TRUTH)
    torchrs.train(write_dates(trained, crops(trained)), labels, series=True, per_class=100, folds=0, output="model")
    torchrs.predict("model", write_dates(mapped, crops(mapped, 1)), "map.tif", series=True)
    assert (read_raster("map.tif")[0] == TRUTH).mean() > 0.99
    assert "season" not in caplog.text


def test_a_season_that_is_not_covered_is_pointed_out(caplog):
    days = np.arange(100.0, 300, 10)
    with pytest.raises(TorchrsError, match="cover 30% of the model's season"):
        starting_year(days, every(10, "2021-04-10", 3))
    assert starting_year(days, every(10, "2021-04-10", 11)) == 2021
    assert "cover 70%" in caplog.text
    assert starting_year(days, every(10, "2021-01-01", 73)) in (2021, 2022)
    assert "several of the model's seasons" in caplog.text


def test_a_composites_model_maps_a_single_image_and_a_series_model_does_not():
    values = (VALUES // 100 + 1000 * TRUTH.astype(np.int16)).astype(np.int16)
    files = write_dates(DATES, values)
    labels = write_raster("labels.tif", TRUTH)
    model = torchrs.train(files, labels, composite="median", method="knn", folds=0)
    torchrs.predict(model, files[0], "map.tif")
    np.testing.assert_array_equal(read_raster("map.tif")[0], TRUTH)
    with pytest.raises(TorchrsError, match="--series"):
        torchrs.predict(torchrs.train(files, labels, series=True, method="knn", folds=0), files[0], "other.tif")


def test_features_and_smoothing_do_not_depend_on_the_tiles():
    files = as_files()
    model = torchrs.train(files, write_raster("labels.tif", TRUTH), series=True, features="texture", method="mlc")
    for size in (16, 64):
        torchrs.predict(model, files, f"{size}.tif", series=True, smooth="majority", tile_size=size)
    np.testing.assert_array_equal(read_raster("16.tif"), read_raster("64.tif"))
    assert (read_raster("16.tif")[0] == TRUTH).mean() > 0.95


def test_the_filled_series_and_the_composite_can_be_written():
    torchrs.write_features(as_files(), "filled.tif", [], series=True)
    np.testing.assert_allclose(read_raster("filled.tif"), FILLED, rtol=1e-6)
    torchrs.write_features(as_files(), "clear.tif", [], composite="median")
    np.testing.assert_array_equal(read_raster("clear.tif"), median_of(VALUES))


def test_crops_are_the_same_when_they_are_read_in_small_parts():
    values = np.random.default_rng(0).integers(1, 200, (300, 150, 150), np.uint8)
    labels = np.zeros((150, 150), np.uint8)
    labels[3:-3:7, 3:-3:7] = 1
    with memory_limit("768MB"):
        samples = torchrs.sample(torchrs.open_scene(values, composite="median"), labels)
        chips = samples.chips(2)
    expected = np.median(values, 0)
    assert sum(len(chip.samples) for chip in chips) == labels.sum()
    for image, _, rows, cols, numbers, _ in chips:
        beside = expected[samples.pixels.rows[numbers] - 2, samples.pixels.cols[numbers] + 2]
        np.testing.assert_array_equal(image[0, rows - 2, cols + 2], beside)


def test_a_lazy_series_gives_a_lazy_map():
    pytest.importorskip("dask")
    cube = as_data_array()
    model = torchrs.train(cube, TRUTH, series=True, method="mlc", folds=0)
    computed = []

    def counted(chunk):
        computed.append(chunk.size)
        return chunk

    chunks = cube.chunk(y=25, x=25)
    lazy = torchrs.predict(model, chunks.copy(data=chunks.data.map_blocks(counted, meta=cube.values)), series=True)
    assert not computed
    np.testing.assert_array_equal(lazy, torchrs.predict(model, cube, series=True))
    assert sum(computed) == cube.size


def test_workers_read_it_from_another_folder(monkeypatch, tmp_path):
    scene = pickle.loads(pickle.dumps(torchrs.open_scene(as_files(), series=True).for_workers()))
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_allclose(pixels_of(scene).values, FILLED, rtol=1e-6)


def test_the_fingerprint_follows_the_dates_the_days_and_the_kind():
    cube = as_data_array()
    later = cube.assign_coords(time=cube.time + np.timedelta64(1, "D"))
    series = torchrs.open_scene(cube, series=True)
    scenes = [
        series, series.on_days([20.0, 200.0]), torchrs.open_scene(later, series=True).on_days(series.days),
        torchrs.open_scene(cube, composite="median"), torchrs.open_scene(cube + 1, series=True),
    ]  # fmt: skip
    assert len({scene.fingerprint() for scene in scenes}) == len(scenes)
    assert torchrs.open_scene(cube, series=True).fingerprint() == series.fingerprint()


def test_sampling_hundreds_of_dates_keeps_to_the_memory_limit():
    values = np.random.default_rng(0).integers(1, 200, (300, 256, 256), np.uint8)
    labels = np.zeros((256, 256), np.uint8)
    labels[::51, ::51] = 1
    scene = torchrs.open_scene(values, composite="median")
    pixels_of(torchrs.open_scene(values[:, :2, :2], composite="median"))
    tracemalloc.start()
    with memory_limit("768MB"):
        samples = torchrs.sample(scene, labels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(samples.X[:, 0], np.median(values[:, samples.pixels.rows, samples.pixels.cols], 0))
    assert len(samples.X) == 36
    assert peak < values.size


def test_there_may_be_more_files_than_can_be_open():
    dates = every(1, "2020-01-01", 300)
    files = write_dates(dates, crops(dates)[:, 0], ())
    arguments = [
        "--series",
        "--labels",
        write_raster("labels.tif", TRUTH),
        "--method",
        "nb",
        "--folds",
        "0",
        "-o",
        "map.tif",
    ]
    in_a_process(
        "classify", *files, *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    assert (read_raster("map.tif")[0] == TRUTH).mean() > 0.99
