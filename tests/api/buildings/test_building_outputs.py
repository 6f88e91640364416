"""What `buildings` writes, and what it refuses to."""

import json
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from footprints import HALF_METRE, footprints
from matplotlib.image import imread
from papers.building_tiles import pixel_scores
from rasterio.features import rasterize
from scenes import read_raster, run, write_raster
from scipy import ndimage
from towns import degrees_apart, town

import torchrs
from torchrs.report import stages
from torchrs.report.stages import draw_stages


@pytest.mark.parametrize(("outline", "corners"), [("square", (4, 4)), ("simple", (4, 8)), ("pixels", (20, 200))])
def test_polygons_mask_confidence_and_picture_agree(outline, corners, truth, monkeypatch):
    drawn = []
    monkeypatch.setattr(stages, "draw_stages", lambda *given: (drawn.append(given[-1].mask), draw_stages(*given)))
    words = "buildings", "town.tif", *(() if outline == "square" else ("--outline", outline))
    said = run(*words, "-o", "a.gpkg", "--confidence", "sure.tif", "--stages", "stages.png").stdout
    summary = json.loads(run(*words, "-o", "a.tif", "--json").stdout)
    (outlines, fields, crs), mask, sure = footprints("a.gpkg"), read_raster("a.tif")[0] == 1, read_raster("sure.tif")[0]
    assert pixel_scores(mask, truth)[2] > 0.9
    assert degrees_apart(summary["sun_azimuth"], 150) < 15
    assert f"{summary['sun_azimuth']:.0f} degrees (estimated)" in said
    assert crs == "EPSG:32633"
    assert len(outlines) == summary["buildings"] == ndimage.label(mask)[1]
    burnt = rasterize(zip(outlines, range(1, len(outlines) + 1), strict=True), mask.shape, transform=HALF_METRE)
    np.testing.assert_array_equal(burnt > 0, mask)
    np.testing.assert_allclose(fields["area_m2"], shapely.area(outlines), rtol=1e-6)
    assert f"covering {fields['area_m2'].sum():,.0f} square" in said
    assert summary["area_m2"] == pytest.approx(mask.sum() / 4)
    assert summary["share"] == mask.mean()
    assert sure[mask].mean() > 0.8 > 0.2 > sure[~mask].mean()
    assert list(fields) == ["area_m2", "confidence"]
    assert corners[0] <= np.median(shapely.get_num_coordinates(outlines)) - 1 <= corners[1]
    np.testing.assert_array_equal(drawn[0], mask)
    assert imread("stages.png").std() > 0.1


def test_without_evidence_the_layer_is_empty_and_the_user_is_told(truth):
    write_raster("park.tif", town(houses=False).image[:3], transform=HALF_METRE)
    assert "Too little shadow evidence" in run("buildings", "park.tif", "-o", "a.gpkg", "--stages", "a.png").stderr
    assert pyogrio.read_info("a.gpkg")["features"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-o", "a.shp"), ".gpkg for polygons"),
        (("-o", "town.tif", "--overwrite"), "also an input"),
        (("-o", "a.tif", "--layer", "old"), "--layer cannot be used"),
        (("-o", "a.tif", "--labels", "absent.gpkg"), "absent.gpkg"),
        (("-o", "a.tif", "--labels", "town.tif"), "3 bands"),
        (("-o", "a.tif", "-b", "1"), "--bidx"),
        (("-o", "a.tif", "--stages", "a.jpg"), ".png"),
        (("-o", "a.tif", "-p", "C=3"), "segmenter, learner"),
        (("-o", "a.gpkg", "--stages", "a.png", "-p", "learner=forest"), "bagging"),
        (("-o", "a.tif", "-p", "weights=3"), "weights must map"),
        (("-o", "a.tif", "-p", "thresholds=[0.2,[0.3,0.4]]"), "threshold"),
        (("-o", "a.tif", "--pixel-size", "30"), "fine enough"),
        (("-o", "a.tif", "--sun-azimuth", "nan"), "sun_azimuth"),
        (("-o", "a.tif", "--report", "a.tif"), "two outputs"),
        (("-o", "a.tif", "--report", "absent/a.html"), "folder"),
        (("-o", "a.gpkg", "--report", "a.html", "--rgb", "1,2,9"), "band number"),
        (("-o", "a.gpkg", "--report", "a.html", "-p", "learner=forest"), "bagging"),
    ],
)
def test_mistakes_are_explained_and_leave_no_files(arguments, message, truth, tmp_path):
    assert message in run("buildings", "town.tif", *arguments, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["town.tif"]


def test_a_name_that_pyogrio_would_take_for_an_archive_is_written_and_reported(truth):
    Path("old.gpkg").write_text("kept")
    result = torchrs.extract_buildings("town.tif", "new!old.gpkg", report="new.html")
    assert Path("old.gpkg").read_text() == "kept"
    assert len(footprints(Path("new!old.gpkg").rename("new.gpkg"))[0]) == result.buildings > 0
