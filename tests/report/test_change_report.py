from pathlib import Path

import numpy as np
import pytest
from scenes import run, write_raster


@pytest.mark.parametrize("words", [("-o", "c.tif", "--image", "scene.tif", "--rgb", "3,2,1"), ("-o", "c.gpkg"), ()])
def test_the_page_has_the_table_and_the_caution(job, words):
    before = job.astype(np.uint16)
    after = before.copy()
    after[:10, :30] = 311
    write_raster("a.tif", before, nodata=0)
    write_raster("b.tif", after, nodata=0)
    Path("legend.csv").write_text("code,name\n3,wood\n20,water\n311,<b>town</b>\n")
    run("change", "a.tif", "b.tif", "--legend", "legend.csv", "--report", "c.html", *words)
    page = Path("c.html").read_text("utf-8")
    assert "3.0 of 54.0 ha differ" in page
    assert "+3.0" in page
    assert "errors of the two maps add up" in page
    assert "wood to &lt;b&gt;town" in page
    assert "<b>town" not in page
