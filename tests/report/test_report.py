import io
import json
import logging
import os
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from pages import HOSTILE, picture, read_page, rows_of, text_of
from rasterio.enums import Resampling
from rasterio.transform import Affine
from scenes import box, read_raster, run, stripes, write_raster, write_vectors
from towns import town

import torchrs
from torchrs.report import layers, signatures
from torchrs.report.pictures import image_picture, scene_preview

LABELS = ("--labels", "labels.gpkg", "--field", "id")
CLASSIFY = ("classify", "scene.tif", *LABELS, "--folds", "2", "-o", "map.tif")


@pytest.fixture
def page(job):
    Path("names.csv").write_text(f"code,name,colour\n3,{HOSTILE},#102030\n")
    run(*CLASSIFY, "--method", "tan", "--legend", "names.csv", "--report", "it's.html")
    return read_page("it's.html")


def test_the_page_stands_alone_and_shows_the_run(page):
    assert not re.search(r"(src|href)=\"(?!data:)", re.sub("<script>.*", "", page, flags=re.DOTALL))
    assert "Redistribution and use in source and binary forms" in page
    assert HOSTILE not in page
    assert HOSTILE in unescape(page)
    assert "--report 'it'\"'\"'s.html'" in unescape(page)
    assert all(part in page for part in ("Accuracy: ", "Spectral signatures", "<h3>Network", 'id="confidence"'))
    is_first_class = (picture(page, "The map") == (16, 32, 48, 255)).all(2)
    np.testing.assert_array_equal(is_first_class, read_raster("map.tif")[0] == 3)
    assert not [name for name in os.listdir() if name.startswith(".") or "confidence" in name]


def drawn_means(page):
    return {row[0]: [float(cell.replace(",", "")) for cell in row[1:]] for row in rows_of(page, "signatures")[1:]}


@pytest.mark.parametrize("kind", ["overviews", "jpeg"])
def test_signatures_are_those_of_the_full_resolution(kind, tmp_path, monkeypatch):
    """The classes alternate every three pixels, so any reduced image is grey."""
    monkeypatch.chdir(tmp_path)
    codes = np.tile(1 + np.arange(2100) // 3 % 2, (900, 1)).astype(np.uint8)
    options = {"compress": "jpeg", "tiled": True} if kind == "jpeg" else {}
    write_raster("scene.tif", np.stack([np.where(codes == 1, 20, 240).astype(np.uint8)] * 3), **options)
    if kind == "overviews":
        with rasterio.open("scene.tif", "r+") as dataset:
            dataset.build_overviews([2, 4], Resampling.average)
    monkeypatch.setattr(layers, "MOST_PIXELS", 200_000)
    torchrs.write_report(write_raster("map.tif", codes), "scene.tif", "a.html")
    image = read_raster("scene.tif")
    expected = {str(code): pytest.approx(image[:, codes == code].mean(1), abs=0.5) for code in (1, 2)}
    assert drawn_means(read_page("a.html")) == expected


def test_a_rare_class_has_a_signature_though_few_windows_are_read(tmp_path, monkeypatch):
    codes = np.ones((1000, 1000), np.uint8)
    codes[700:703, 900:903] = 2
    monkeypatch.setattr(signatures, "_MOST_READ", 256**2)
    torchrs.write_report(codes, 10.0 * codes[None], tmp_path / "a.html")
    assert drawn_means(read_page(tmp_path / "a.html")) == {"1": [10], "2": [20]}


@pytest.mark.parametrize("classes", [3, 260])
def test_a_wide_map_is_shown_pixel_for_pixel(classes, tmp_path):
    """All classes have one colour, which the page must still tell apart."""
    codes = np.random.default_rng(0).integers(0, classes + 1, (20, 3001)).astype(np.uint16)
    lines = [f"{code},class {code},#808080" for code in range(1, classes + 1)]
    (tmp_path / "legend.csv").write_text("\n".join(["code,name,colour", *lines]))
    path = write_raster(tmp_path / "map.tif", codes, nodata=0)
    scene = write_raster(tmp_path / "scene.tif", codes + 1)
    torchrs.write_report(path, scene, tmp_path / "a.html", legend=tmp_path / "legend.csv")

    page = read_page(tmp_path / "a.html")
    colours = json.loads(re.search('id="data"[^>]*>(.*?)</script>', page)[1])["map"]
    palette = np.array([[0] * 4, *([*bytes.fromhex(colour[1:]), 255] for colour in colours)])
    np.testing.assert_array_equal(picture(page, "The map"), palette[codes])
    assert len(set(colours)) == classes
    assert np.abs(palette[1:, :3] - 128).max() < 8
    assert rows_of(page, "legend")[-1] == ["No data", f"{np.count_nonzero(codes == 0):,} pixels"]
    assert 'id="reduced"' not in page


def test_a_page_says_that_its_map_is_reduced(job, monkeypatch):
    monkeypatch.setattr(layers, "MOST_PIXELS", 30 * 45)
    torchrs.write_report(write_raster("map.tif", job.astype(np.int16)), "scene.tif", "a.html")
    page = read_page("a.html")
    assert picture(page, "The map").shape == picture(page, "The image").shape == (30, 45, 4)
    assert re.search("reduced, at 45 . 30 of its 90 . 60 pixels", text_of(page, "reduced"))
    assert [row[1] for row in rows_of(page, "legend")[1:4]] == ["18.0"] * 3


def test_warnings_nodata_and_fuzzy_bounds_reach_the_page(job):
    image = stripes(noise=300)[0]
    image[:, :10] = 0
    write_raster("scene.tif", image)
    os.mkdir("my client")
    places = [box(row, col, 5, 6) for col in (5, 35) for row in (22, 42)] + [box(2, 65, 5, 6)]
    labels = write_vectors("my client/labels.shp", places, crs=None, id=[3, 3, 20, 20, 311])
    words = "--labels", labels, "--method", "fuzzy-mlc", "-o", "map.tif", "--report", "a.html", "--json"
    mapped = json.loads(run("classify", "scene.tif", *words).stdout)["map"]

    page = read_page("a.html")
    assert "Class 311 will not be in the map" in text_of(page, "warnings")
    assert " labels.shp has no CRS" in text_of(page, "warnings")
    assert "client" not in text_of(page)
    ((cause, count),) = mapped["nodata_causes"].items()
    assert count == 900
    assert f"900 pixels: {cause}" in text_of(page, "key")
    first = mapped["classes"][0]
    assert rows_of(page, "legend")[1][1:4] == [f"{first[key]:.1f}" for key in ("area", "lower_area", "upper_area")]


def test_each_scene_of_a_folder_has_only_its_own_warnings(job):
    write_raster("bright.tif", stripes()[0] * 3)
    torchrs.train("scene.tif", "labels.gpkg", "id", method="mlc", folds=2, output="model")
    run("predict", "model", "bright.tif", "scene.tif", "-o", "maps/", "--report", "pages/")
    assert "may be unreliable" in text_of(read_page("pages/bright.html"), "warnings")
    assert 'id="warnings"' not in read_page("pages/scene.html")


def test_a_page_has_no_warning_of_an_earlier_job_or_of_the_machine(job, monkeypatch):
    logging.getLogger("torchrs").warning("Earlier")
    monkeypatch.setattr(
        "torchrs.api.classify.announce_device",
        lambda _: logging.getLogger("torchrs").warning("Compiling", extra={"is_about_machine": True}),
    )
    run(*CLASSIFY, "--method", "mlc", "--report", "a.html")
    assert 'id="warnings"' not in read_page("a.html")


@pytest.mark.parametrize("reference", [(), ("--reference", "labels.gpkg", "--field", "id")])
def test_a_legend_names_clusters(job, reference):
    write_vectors("labels.gpkg", [box(0, 0, 9, 9)], id=[1])
    run("cluster", "scene.tif", "--method", "fcm", "-p", "n_clusters=3", "-o", "map.tif")
    Path("names.csv").write_text("code,name,colour\n1,marsh,#102030\n")
    run("report", "map.tif", "--image", "scene.tif", "--legend", "names.csv", *reference, "-o", "a.html")
    page = read_page("a.html")
    assert [row[0] for row in rows_of(page, "legend")[1:3]] == ["1 marsh", "2 cluster 2"]
    assert "cluster 1" not in page
    np.testing.assert_array_equal(picture(page, "The map")[..., 0] == 16, read_raster("map.tif")[0] == 1)


def test_further_tables_and_notes(job):
    table = (HOSTILE, ["From", "a", "b"], [[HOSTILE, 1234, 0.25], ["c", None, np.float32(1234.56)]], "In hectares.")
    torchrs.write_report(job, stripes()[0], "a.html", tables=[table], notes=[HOSTILE + "!"])
    page = read_page("a.html")
    assert HOSTILE not in page
    assert f"{HOSTILE}!" in text_of(page)
    assert f"{HOSTILE} In hectares. From a b {HOSTILE} 1,234 0.2 c \N{EN DASH} 1,234.6" in text_of(page)
    with pytest.raises(torchrs.TorchrsError, match="needs 2 cells"):
        torchrs.write_report(job, stripes()[0], "b.html", tables=[("a", ["b", "c"], [["d"]])])


def outlines_of(page):
    """The polygons that the page draws, without their holes."""
    rings = re.findall(r'<path d="M([^Z]*)Z', page)
    return [shapely.Polygon(np.array(ring.split(), float).reshape(-1, 2)) for ring in rings]


@pytest.mark.parametrize("output", ["found.gpkg", "found.tif"])
def test_a_report_of_buildings(output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = town(road=False).image
    write_raster("town.tif", image[[2, 1, 0, 3]].astype(np.uint16), transform=Affine(0.5, 0, 500_000, 0, -0.5, 0))
    command = "buildings", "town.tif", "-b", "3,2,1,4", "--json", "-o"
    summary = json.loads(run(*command, output, "--report", "page.html").stdout)
    assert {name for name in os.listdir() if not name.endswith(".aux.xml")} == {"town.tif", output, "page.html"}
    run(*command, "plain.tif")
    run("report", output, "--image", "town.tif", "-o", "later.html")

    page = read_page("page.html")
    assert np.corrcoef(picture(page, "The image")[..., 0].ravel(), image[0].ravel())[0, 1] > 0.99
    assert picture(page, "Stages").std() > 25
    figures = f"Buildings: {summary['buildings']}<", f"{summary['area_m2']:,.0f} m²", f"{summary['sun_azimuth']:.0f}°"
    assert all(part in page for part in ("Building score", *figures))
    assert "Confidence" not in text_of(page)

    is_building = read_raster("plain.tif")[0] == 1
    rows, cols = np.indices(is_building.shape) + 0.5
    for one in (page, read_page("later.html")):
        assert f"<h1>{output}<" in one
        assert "--report page.html" in text_of(one, "command")
        is_outlined = shapely.contains_xy(shapely.union_all(outlines_of(one)), cols, rows)
        assert (is_outlined != is_building).sum() < 0.1 * is_building.sum()
        assert picture(one, "The map")[..., 3][~is_outlined].mean() < 32


def test_footprints_with_their_fields(job):
    fields = {"area_m2": [600.0, 1200.0], "confidence": [0.5, 0.75], "new": [False, True]}
    write_vectors("found.gpkg", [box(1, 2, 2, 3), box(10, 20, 3, 4)], **fields)
    run("report", "found.gpkg", "--image", "scene.tif", "-o", "a.html")
    page = read_page("a.html")
    assert [outline.bounds for outline in outlines_of(page)] == [(2, 1, 5, 3), (20, 10, 24, 13)]
    assert text_of(page, "buildings") == "Buildings: 2 Area 1,800 m² New buildings 1"
    assert 'class="new" data-about="New footprint of 1,200.0 m², 75% likely to be right"' in page
    assert (picture(page, "The map")[..., 3] > 100).sum() == 18
    assert "give its raster" in run("report", "labels.gpkg", "--image", "scene.tif", "-o", "b.html", status=1).stderr


def test_a_report_says_why_no_buildings_are_marked(tmp_path):
    park = write_raster(tmp_path / "park.png", town(houses=False).image[:3], None, None, driver="PNG")
    run("buildings", park, "--pixel-size", 0.5, "-o", tmp_path / "a.gpkg", "--report", tmp_path / "page.html")
    assert read_page(tmp_path / "page.html").count("Too little shadow evidence") == 1
    run("report", tmp_path / "a.gpkg", "--image", park, "-o", tmp_path / "later.html")
    assert "Buildings: 0" in read_page(tmp_path / "later.html")


def test_a_report_on_part_of_a_scene_lines_up(job):
    run(*CLASSIFY, "--method", "fuzzy-rules", "--bounds", "500000 3999400 500450 4000000")
    run("train", *CLASSIFY[1:-1], "model", "--method", "fuzzy-rules")
    shown = "--model", "model", "--rgb", "1,1,1", "--reference", "labels.gpkg", "--field", "id"
    run("report", "map.tif", "--image", "scene.tif", *shown, "-o", "a.html")
    page = read_page("a.html")
    assert "the reference labels.gpkg" in page
    assert "these figures are too high" in page
    assert "<h3>Rules" in page
    np.testing.assert_array_equal(picture(page, "The image")[..., 0] > 128, job[:, :45] == 20)


def test_previews_come_from_overviews(job):
    with rasterio.open(write_raster("a.tif", np.ones((512, 512), np.uint8)), "r+") as dataset:
        dataset.build_overviews([4])
        dataset.write(np.full((1, 512, 512), 2, np.uint8))
    assert np.unique(scene_preview(torchrs.open_scene("a.tif"), 128)).tolist() == [1]


def test_plots(job):
    samples = torchrs.sample("scene.tif", "labels.gpkg", "id", legend={3: HOSTILE})
    model = torchrs.train(samples, method="tan", features="matched", folds=2)
    torchrs.predict(model, "scene.tif", "map.tif")
    learned = torchrs.plot_learned(model)
    figures = [torchrs.plot_signatures(samples), torchrs.plot_confusion(model.validation), torchrs.plot_map("map.tif")]
    for figure in (*figures, torchrs.plot_image("scene.tif"), learned["Matched filters"], learned["Network"]):
        figure.savefig(io.BytesIO(), dpi=20)
    np.testing.assert_allclose(figures[0].axes[0].lines[1].get_ydata(), samples.X[samples.y == 20].mean(0))
    np.testing.assert_array_equal(figures[1].axes[0].images[0].get_array().argmax(1), [0, 1, 2])


def test_gdalinfo_shows_names_and_colours(page):
    if not shutil.which("gdalinfo"):
        pytest.skip("needs GDAL's programs")
    band = json.loads(subprocess.run(["gdalinfo", "-json", "map.tif"], capture_output=True, check=True).stdout)[
        "bands"
    ][0]
    assert (band["categories"][3], band["colorTable"]["entries"][3]) == (HOSTILE, [16, 32, 48, 255])


def test_clouds_do_not_darken_the_mapped_land():
    image = stripes()[0]
    is_land = np.ones(image.shape[1:], bool)
    is_land[:20] = False
    cloudy = torchrs.open_scene(np.where(is_land, image, 30_000))
    picture = image_picture(cloudy, mapped=is_land)
    np.testing.assert_array_equal(picture[20:], image_picture(torchrs.open_scene(image[:, 20:])))
    assert (picture[:20] == 255).all()


def test_a_large_image_is_a_jpeg_and_many_buildings_are_a_mask(job, monkeypatch):
    write_vectors("found.gpkg", [box(1, 2, 2, 3), box(10, 20, 3, 4)], area_m2=[600.0, 1200.0], confidence=[0.5, 0.7])
    torchrs.write_report("found.gpkg", "scene.tif", "small.html")
    monkeypatch.setattr(layers, "_MOST_LOSSLESS_PIXELS", 100)
    monkeypatch.setattr("torchrs.report.page._MOST_OUTLINES", 1)
    torchrs.write_report("found.gpkg", "scene.tif", "large.html")

    small, large = read_page("small.html"), read_page("large.html")
    assert 'alt="The image" src="data:image/jpeg' in large
    assert np.abs(picture(large, "The image") - picture(small, "The image").astype(int)).mean() < 8
    assert not outlines_of(large)
    assert "so the mask is shown" in text_of(large, "key")
