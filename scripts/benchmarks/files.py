"""File to file, start-up included."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import torch
from datasets import Missing

import torchrs
from benchmarks.harness import Case, Run, same_labels

SIDE = 4096
SVM = {"C": 10, "gamma": 1 / 6}
_KEPT = ExitStack()


@cache
def _scene(side: int) -> tuple[Path, Path]:
    return datasets.write_scene(Path(_KEPT.enter_context(TemporaryDirectory())), side, side)


def _command(*words: Any, result: Any = None) -> Run:
    environment = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(torch.get_num_threads())}

    def run() -> Any:
        subprocess.run([str(word) for word in words], check=True, capture_output=True, env=environment)
        return result

    return run


def _torchrs(*words: Any, output: Path) -> Run:
    return _command(sys.executable, "-m", "torchrs", *words, "-o", output, "--overwrite", result=output)


def _predicting(method: str, params: dict[str, Any], device: str) -> Run:
    scene, labels = _scene(SIDE)
    model = scene.with_name(f"{method}.model")
    torchrs.train(scene, labels, method=method, params=params, folds=0, device=device).save(model, overwrite=True)
    return _torchrs("predict", model, scene, "--device", device, output=scene.with_name("torchrs.tif"))


def _orfeo(*classifier: Any) -> Run:
    """Train Orfeo ToolBox on the same pixels, with the same scaling."""
    import pyogrio
    import shapely

    if shutil.which("otbcli_ImageClassifier") is None:
        raise Missing("Orfeo ToolBox is not on PATH")
    scene, labels = _scene(SIDE)
    samples = torchrs.sample(scene, labels)
    table, statistics, model, output = map(
        scene.with_name, ("samples.gpkg", "statistics.xml", "orfeo.model", "orfeo.tif")
    )
    names, points = [f"band{at}" for at in range(6)], shapely.to_wkb(shapely.points(samples.X[:, :2].astype(float)))
    columns = [*samples.X.T.astype(float), samples.y.astype("int32")]
    pyogrio.raw.write(table, points, columns, [*names, "code"], geometry_type="Point", crs="EPSG:32617")
    entries = "".join(
        f'<Statistic name="{name}">'
        + "".join(f'<StatisticVector value="{value}"/>' for value in values)
        + "</Statistic>"
        for name, values in (("mean", samples.X.mean(0, float)), ("stddev", samples.X.std(0, float)))
    )
    statistics.write_text(f"<FeatureStatistics>{entries}</FeatureStatistics>")
    files = "-io.vd", table, "-io.stats", statistics, "-io.out", model
    _command("otbcli_TrainVectorClassifier", *files, "-feat", *names, "-cfield", "code", "-classifier", *classifier)()
    return _command(
        "otbcli_ImageClassifier",
        "-in",
        scene,
        "-imstat",
        statistics,
        "-model",
        model,
        "-out",
        output,
        "uint8",
        result=output,
    )


def _same_maps(ours: Path, theirs: Path) -> float:
    import rasterio

    with rasterio.open(ours) as first, rasterio.open(theirs) as second:
        return same_labels(first.read(), second.read())


def _north_carolina(device: str) -> Run:
    bands = [datasets.path(f"landsat7_nc/lsat7_2000_{band}0.tif") for band in range(1, 6)]
    labels, output = datasets.path("landsat7_nc/landsat96_polygons.shp"), _scene(SIDE)[0].with_name("nc.tif")
    return _torchrs("classify", *bands, "--labels", labels, "--field", "id", "--device", device, output=output)


def _on_workers(workers: int) -> Run:
    from torchrs.workflow.workers import local_cluster

    scene, labels = _scene(SIDE)
    address = _KEPT.enter_context(local_cluster(workers, 1)).scheduler_address
    model, output = torchrs.train(scene, labels, params=SVM, folds=0), scene.with_name(f"{workers}.tif")
    return lambda: torchrs.predict(model, scene, output, scheduler=address, device="cpu", overwrite=True).path


def cases(device: str) -> Iterator[Case]:
    size = f"{SIDE:,} x {SIDE:,} x 6"
    with _KEPT:
        orfeo_svm = (
            "libsvm",
            "-classifier.libsvm.k",
            "rbf",
            "-classifier.libsvm.c",
            SVM["C"],
            "-classifier.libsvm.gamma",
            SVM["gamma"],
        )
        yield Case(
            f"`torchrs predict`, RBF SVM, {size}",
            partial(_predicting, "svm", SVM, device),
            {"Orfeo ToolBox": partial(_orfeo, *orfeo_svm)},
            _same_maps,
        )
        yield Case(
            f"`torchrs predict`, maximum likelihood, {size}",
            partial(_predicting, "mlc", {"shrinkage": 0}, device),
            {"Orfeo ToolBox": partial(_orfeo, "bayes")},
            _same_maps,
        )
        yield Case("`torchrs classify`, North Carolina, all defaults", partial(_north_carolina, device))
        yield Case(
            "Importing torch and scikit-learn, for scale",
            partial(_command, sys.executable, "-c", "import torch, sklearn.svm"),
        )
        yield Case(
            f"`torchrs.predict`, RBF SVM, {size}, on two one-thread Dask workers",
            partial(_on_workers, 2),
            {"One such worker": partial(_on_workers, 1)},
            _same_maps,
            least=1,
        )
