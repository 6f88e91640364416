import base64
import io
import json
import os
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import numpy as np
import pytest
import rasterio
from matplotlib.image import imread
from rasterio.transform import Affine
from scenes import read_raster, run, stripes, write_raster
from towns import town

import torchrs
from torchrs.report.pictures import image_picture, scene_preview

HOSTILE = "</td><script>document.title='run'</script> $\\frac$"
CLASSIFY = ("classify", "scene.tif", "--labels", "labels.gpkg", "--field", "id", "--folds", "2", "-o", "map.tif")
PROBE = """<script>
const map = () => byId("map").getBoundingClientRect(), seen = {title: document.title, rows: byId("legend").innerText};
const before = map();
byId("in").click();
seen.zoom = map().width / before.width;
const left = map().left;
viewer.dispatchEvent(new PointerEvent("pointermove", {buttons: 1, movementX: 30}));
seen.pan = Math.round(map().left - left);
for (const [id, value] of [["swipe", 75], ["opacity", 50], ["layer", "confidence"]]) byId(id).value = value;
byId("controls").dispatchEvent(new Event("input"));
Object.assign(seen, {clip: byId("over").style.clipPath, opacity: byId("over").style.opacity});
seen.hidden = byId("map").hidden;
document.body.innerText = "SEEN" + JSON.stringify(seen) + "SEEN";
</script>"""


def layer(page, name):
    encoded = re.search(f'alt="{name}" src="data:image/png;base64,([^"]*)"', page)[1]
    return (255 * imread(io.BytesIO(base64.b64decode(encoded)))).round()


@pytest.fixture
def page(job):
    Path("names.csv").write_text(f"code,name,colour\n3,{HOSTILE},#102030\n")
    run(*CLASSIFY, "--method", "tan", "--legend", "names.csv", "--report", "it's.html")
    return Path("it's.html").read_text("utf-8")


def test_the_page_stands_alone_and_shows_the_run(page):
    assert not re.search(r"(src|href)=\"(?!data:)|https?:", page)
    assert HOSTILE not in page
    assert HOSTILE in unescape(page)
    assert "--report 'it'\"'\"'s.html'" in unescape(page)
    assert all(part in page for part in ("Accuracy: ", "Spectral signatures", "<h3>Network", 'id="confidence"'))
    np.testing.assert_array_equal((layer(page, "The map") == (16, 32, 48, 255)).all(2), read_raster("map.tif")[0] == 3)
    assert not [name for name in os.listdir() if name.startswith(".") or "confidence" in name]


@pytest.mark.parametrize("output", ["found.gpkg", "found.tif"])
def test_a_report_of_buildings(output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = town(road=False).image
    write_raster("town.tif", image[[2, 1, 0, 3]].astype(np.uint16), transform=Affine(0.5, 0, 500_000, 0, -0.5, 0))
    command = "buildings", "town.tif", "-b", "3,2,1,4", "--json", "-o"
    summary = json.loads(run(*command, output, "--report", "page.html").stdout)
    assert {name for name in os.listdir() if not name.endswith(".aux.xml")} == {"town.tif", output, "page.html"}
    plain = json.loads(run(*command, "plain.tif").stdout)
    # Polygons and the pixels of their mask differ a little in area.
    areas = {name: pytest.approx(summary[name], rel=0.01) for name in ("area_m2", "share")}
    assert plain == summary | areas | {"path": "plain.tif"}

    page = Path("page.html").read_text("utf-8")
    np.testing.assert_array_equal(layer(page, "The map")[..., 1] < 128, read_raster("plain.tif")[0] == 1)
    assert np.corrcoef(layer(page, "The image")[..., 0].ravel(), image[0].ravel())[0, 1] > 0.99
    assert layer(page, "Stages").std() > 25
    figures = f"Buildings: {summary['buildings']}<", f"{summary['area_m2']:,.0f} m²", f"{summary['sun_azimuth']:.0f}°"
    assert all(part in page for part in (f"<h1>{output}<", 'id="confidence"', "--report page.html", *figures))


def test_a_report_says_why_no_buildings_are_marked(tmp_path):
    park = write_raster(tmp_path / "park.png", town(houses=False).image[:3], None, None, driver="PNG")
    run("buildings", park, "--pixel-size", 0.5, "-o", tmp_path / "a.gpkg", "--report", tmp_path / "page.html")
    assert "Too little shadow evidence" in (tmp_path / "page.html").read_text("utf-8")


def test_the_viewer_in_a_browser(page, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    Path("probe.html").write_text(page.replace("</body>", PROBE + "</body>"), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    flags = [
        f"--{flag}"
        for flag in (
            *flags.split(),
            "dump-dom",
            f"user-data-dir={tmp_path}/profile",
            *["no-sandbox"] * (os.geteuid() == 0),
        )
    ]
    dom = subprocess.run(
        [browser, *flags, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    seen = json.loads(unescape(dom.split("SEEN")[1]))
    assert HOSTILE in seen.pop("rows")
    expected = {"title": "map.tif · torchrs", "zoom": pytest.approx(2), "pan": 30, "opacity": "0.5", "hidden": True}
    assert seen == expected | {"clip": "inset(0px 0px 0px 75%)"}


def test_a_report_on_part_of_a_scene_lines_up(job):
    run(*CLASSIFY, "--method", "fuzzy-rules", "--bounds", "500000 3999400 500450 4000000")
    run("train", *CLASSIFY[1:-1], "model", "--method", "fuzzy-rules")
    run(
        "report",
        "map.tif",
        "--image",
        "scene.tif",
        "--model",
        "model",
        "--rgb",
        "1,1,1",
        "--reference",
        "labels.gpkg",
        "--field",
        "id",
        "-o",
        "a.html",
    )
    page = Path("a.html").read_text("utf-8")
    assert "the reference labels.gpkg" in page
    assert "<h3>Rules" in page
    np.testing.assert_array_equal(layer(page, "The image")[..., 0] > 128, job[:, :45] == 20)


def test_credentials_in_urls_stay_out_of_the_page(job):
    write_raster("map.tif", job.astype(np.int16))
    torchrs.write_report(
        "map.tif", "scene.tif", "a.html", command=["torchrs", "https://me:secret@example.org/a.tif?token=secret"]
    )
    assert "secret" not in Path("a.html").read_text("utf-8")
    assert "example.org/a.tif" in Path("a.html").read_text("utf-8")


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
