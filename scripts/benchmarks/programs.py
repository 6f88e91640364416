"""Running torchrs and Orfeo ToolBox as programs, on files in a temporary folder."""

import os
import shutil
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from datasets import Missing

from benchmarks.harness import Run, same_labels

ORFEO = "Orfeo ToolBox"


@cache
def _folder() -> TemporaryDirectory:
    return TemporaryDirectory()


def scratch_file(name: str = "") -> Path:
    return Path(_folder().name, name)


def read_raster(file: Path) -> np.ndarray:
    import rasterio

    with warnings.catch_warnings(action="ignore"), rasterio.open(file) as source:
        return source.read()


def write_raster(file: Path, image: np.ndarray) -> Path:
    import rasterio

    shape = dict(zip(("count", "height", "width"), image.shape, strict=True))
    place = {"crs": "EPSG:32617", "transform": rasterio.Affine(10, 0, 6e5, 0, -10, 4e6)}
    with rasterio.open(file, "w", dtype=image.dtype, tiled=True, photometric="minisblack", **shape, **place) as target:
        target.write(image)
    return file


def same_maps(ours: Path, theirs: Path) -> float:
    return same_labels(read_raster(ours), read_raster(theirs))


def command(*words: Any, result: Any = None) -> Run:
    """Run a program on as many threads as torchrs has. It gives `result`, or else what the program printed."""
    environment = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(torch.get_num_threads())}

    def run() -> Any:
        done = subprocess.run([str(word) for word in words], capture_output=True, text=True, env=environment)
        if done.returncode:
            raise RuntimeError(f"{done.args} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return result or done.stdout

    return run


def torchrs_command(*words: Any, output: Path | None = None) -> Run:
    writing = ("-o", output, "--overwrite") if output else ()
    return command(sys.executable, "-m", "torchrs", *words, *writing, result=output)


def orfeo(application: str, settings: dict[str, Any], result: Any = None) -> Run:
    """An application with its settings. A list stands for several words."""
    if shutil.which(program := f"otbcli_{application}") is None:
        raise Missing(f"{ORFEO} is not on PATH")
    words = [w for key, v in settings.items() for w in (f"-{key}", *(v if isinstance(v, list) else [v]))]
    return command(program, *words, result=result)


def orfeo_classifier(scene: Path, X: np.ndarray, y: np.ndarray, classifier: str, **parameters: Any) -> Run:
    """Train on the pixels that torchrs has, with its scaling. The run maps the scene."""
    import pyogrio
    import shapely

    table, statistics, model, output = map(scratch_file, ("samples.gpkg", "scaling.xml", "orfeo.model", "orfeo.tif"))
    names, points = [f"band{at}" for at in range(X.shape[1])], shapely.to_wkb(shapely.points(np.zeros((len(X), 2))))
    columns = [*X.T.astype(float), y.astype("int32")]
    pyogrio.raw.write(table, points, columns, [*names, "code"], geometry_type="Point", crs="EPSG:32617")
    entries = "".join(
        f'<Statistic name="{name}">' + "".join(f'<StatisticVector value="{v}"/>' for v in values) + "</Statistic>"
        for name, values in (("mean", X.mean(0, float)), ("stddev", X.std(0, float)))
    )
    statistics.write_text(f"<FeatureStatistics>{entries}</FeatureStatistics>")
    settings = {"io.vd": table, "io.stats": statistics, "io.out": model, "feat": names, "cfield": "code"}
    settings |= {"classifier": classifier} | {f"classifier.{classifier}.{key}": v for key, v in parameters.items()}
    orfeo("TrainVectorClassifier", settings)()
    return orfeo(
        "ImageClassifier", {"in": scene, "imstat": statistics, "model": model, "out": [output, "uint16"]}, output
    )
