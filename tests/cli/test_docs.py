"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from rasterio.transform import Affine
from scenes import NAMES, box, point, run, stripes, write_raster, write_vectors
from support import blobs
from towns import town

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, job):
    places = [(row, col) for row in (2, 22, 42) for col in (5, 35, 65)]
    names = {"class": [NAMES[col // 30] for _, col in places]}
    write_vectors("training.gpkg", [box(*place, 4, 4) for place in places], **names)
    write_vectors("reference.gpkg", [point(row + 10, col) for row, col in places], **names)
    write_raster("city.tif", city := town().image[:3], transform=Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000))
    write_raster("photo.png", city, crs=None, transform=None, driver="PNG")
    X, y, _ = blobs()
    variables = {"X": X, "y": y, "pixels": X, "soil": y % 2, "few_labels": np.where(np.arange(120) < 9, y, -1)}
    variables |= {"image": stripes()[0], "labels": job * (np.arange(60) % 9 == 0)[:, None], "valid": job > 0}
    variables["is_labelled"] = y == 0
    variables["probabilities"] = 0.1 + 0.7 * (job == np.unique(job)[:, None, None])
    before = set(Path().iterdir())
    for language, code in examples(page):
        if language == "python":
            exec(code, variables)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("torchrs "):
                outputs = [Path(name) for name in re.findall(r"-o (\S+)", line)]
                run(*shlex.split(line, comments=True)[1:])
                assert all(path.exists() and path not in before for path in outputs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
