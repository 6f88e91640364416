"""Whole scenes, file to file."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import datasets
import joblib
import numpy as np

import torchrs
from benchmarks import scenes
from benchmarks.harness import Case, Run
from benchmarks.peers import INTELEX, SKLEARN, library
from benchmarks.programs import (
    ORFEO,
    command,
    orfeo_classifier,
    read_raster,
    same_maps,
    scratch_file,
    torchrs_command,
    write_raster,
)
from benchmarks.scenes import Scene
from benchmarks.suites.commands import Commands

SIDE, TILE = 4096, 10_980
CHIPS, CHIP_SIDE = 100, 128
SVM = {"C": 10, "gamma": 1 / 6}


@cache
def six_band_files(side: int = SIDE, bands: int = 6) -> tuple[Path, Path]:
    return datasets.write_scene(scratch_file(), side, side, bands)


class _Tile(Scene):
    """As large as a Sentinel-2 tile. It is written on first use."""

    name = ""
    images = property(lambda _: six_band_files(TILE, 10)[:1])
    labels = property(lambda _: six_band_files(TILE, 10)[1])


def _predicting(method: str, params: dict[str, Any], device: str) -> Run:
    (scene, labels), model = six_band_files(), scratch_file("whole.model")
    torchrs.train(scene, labels, method=method, params=params, folds=0, device=device).save(model, overwrite=True)
    return torchrs_command("predict", model, scene, "--device", device, output=scratch_file("torchrs.tif"))


def _orfeo(classifier: str, **parameters: Any) -> Run:
    samples = torchrs.sample(*six_band_files())
    return orfeo_classifier(six_band_files()[0], samples.X, samples.y, classifier, **parameters)


def mapping(scene: Path, labels: Path, method: str, params: dict[str, Any], output: str, **options: Any) -> Run:
    """`torchrs.predict` in this process, so without start-up."""
    model = torchrs.train(scene, labels, method=method, params=params, folds=0, device=options["device"])
    return lambda: torchrs.predict(model, scene, scratch_file(output), overwrite=True, **options).path


def bare_io(scene: Path, like: str) -> Run:
    """Only read the scene, and write a finished map as torchrs compresses it, a strip at a time."""
    import rasterio

    with rasterio.open(scratch_file(like)) as source:
        codes, profile = source.read(), source.profile | {"zlevel": 1}

    def run() -> Path:
        with (
            rasterio.open(scene) as source,
            rasterio.open(output := scratch_file("bare.tif"), "w", **profile) as target,
        ):
            for top in range(0, source.height, 1024):
                window = (top, min(top + 1024, source.height)), (0, source.width)
                source.read(window=window)
                target.write(codes[:, slice(*window[0])], window=window)
        return output

    return run


def _north_carolina(device: str) -> Run:
    bands = [datasets.path(f"landsat7_nc/lsat7_2000_{band}0.tif") for band in range(1, 6)]
    labels = "--labels", datasets.path("landsat7_nc/landsat96_polygons.shp"), "--field", "id"
    return torchrs_command("classify", *bands, *labels, "--device", device, output=scratch_file("nc.tif"))


def _repeated_colours(device: str) -> Run:
    tile = datasets.path("dubai/b.jpg"), datasets.path("dubai/b_train.tif")
    model = torchrs.train(*tile, method="svm", params={"C": 10, "gamma": 1 / 3}, folds=0, device=device)
    scene, output = datasets.path("dubai/mosaic.tif"), scratch_file("mosaic.tif")
    return partial(torchrs.predict, model, scene, output, overwrite=True, device=device)


@cache
def _chip_files() -> list[Path]:
    """Squares cut from the 6-band scene."""
    image = read_raster(six_band_files()[0])
    corners = [(top, left) for top in range(0, SIDE, CHIP_SIDE) for left in range(0, SIDE, CHIP_SIDE)]
    return [
        write_raster(scratch_file(f"chip_{number}.tif"), image[:, top : top + CHIP_SIDE, left : left + CHIP_SIDE])
        for number, (top, left) in enumerate(corners[:CHIPS])
    ]


def _new_folder(name: str) -> Path:
    folder = scratch_file(name)
    folder.mkdir(exist_ok=True)
    return folder


def _chips(device: str) -> Run:
    model = scratch_file("chips.model")
    torchrs.train(*six_band_files(), method="svm", params=SVM, folds=0, device=device, output=model, overwrite=True)
    return torchrs_command("predict", model, *_chip_files(), "--device", device, output=_new_folder("chips"))


def _chips_by_hand(name: str) -> Run:
    """The script gets a fitted model too."""
    samples = torchrs.sample(*six_band_files())
    steps = library(SKLEARN, "preprocessing.StandardScaler"), library(name, "svm.SVC", **SVM)
    model = scratch_file("chips.joblib")
    joblib.dump(library(SKLEARN, "pipeline.make_pipeline", *steps).fit(samples.X, samples.y), model)
    program = Path(scenes.__file__).with_name("chips_by_hand.py")
    folder = _new_folder(f"chips of {name}")
    return command(sys.executable, program, model, folder, *_chip_files(), result=folder)


def _same_chips(ours: Path, theirs: Path) -> float:
    return float(np.mean([same_maps(ours / chip.name, theirs / chip.name) for chip in _chip_files()]))


@cache
def _product() -> tuple[Path, list[Path], Path, Path]:
    return datasets.write_sentinel2_product(scratch_file("product"), SIDE)


def _from_product(by_hand: bool, device: str) -> Run:
    """The same pixels either way, with a model that was trained on them as they are then read."""
    safe, bands, classes, labels = _product()
    source = bands if by_hand else [safe]
    mask = ["--mask", classes, "--mask-values", "0,1,3,8..10", "--invert-mask"] if by_hand else []
    name = "by_hand" if by_hand else "product"
    model = scratch_file(f"{name}.model")
    training = ["--labels", labels, "--method", "mlc", "--folds", 0]
    torchrs_command("train", *source, *mask, *training, "--device", device, output=model)()
    return torchrs_command("predict", model, *source, *mask, "--device", device, output=scratch_file(f"{name}.tif"))


def _on_workers(workers: int, stack: ExitStack) -> Run:
    import dask
    from distributed import LocalCluster

    # Dask's default makes malloc return every large array to the system, and each tile then pays for page faults.
    with dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}):
        cluster = LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", memory_limit=0, dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )  # fmt: skip
    address = stack.enter_context(cluster).scheduler_address
    return mapping(*six_band_files(), "svm", SVM, f"{workers}.tif", scheduler=address, device="cpu")


def cases(device: str) -> Iterator[Case]:
    size = f"{SIDE:,} x {SIDE:,} x 6"
    for title, method, params, peer in (
        ("RBF SVM", "svm", SVM, partial(_orfeo, "libsvm", k="rbf", c=SVM["C"], gamma=SVM["gamma"])),
        ("maximum likelihood", "mlc", {"shrinkage": 0}, partial(_orfeo, "bayes")),
    ):
        ours = partial(_predicting, method, params, device)
        yield Case(f"`torchrs predict`, {title}, {size}", ours, {ORFEO: peer}, same_maps)
    yield Case(
        f"`torchrs.predict`, maximum likelihood, {size}, no start-up",
        lambda: mapping(*six_band_files(), "mlc", {}, "mlc.tif", device=device),
        {"Only reading and writing": lambda: bare_io(six_band_files()[0], "mlc.tif")},
        same_maps,
    )
    yield Case(
        "`torchrs.predict`, RBF SVM, Dubai mosaic: 8 million repeating colours", partial(_repeated_colours, device)
    )
    for case in map(Commands(_Tile(), device).against_script, ("mlc", "nb")):
        yield replace(case, name=f"{case.name}, {TILE:,} x {TILE:,} x 10")
    yield Case(
        f"`torchrs predict` into a folder, RBF SVM, {CHIPS} chips of {CHIP_SIDE} x {CHIP_SIDE} x 6",
        partial(_chips, device),
        {f"rasterio and {name} script": partial(_chips_by_hand, name) for name in (SKLEARN, INTELEX)},
        _same_chips,
    )
    yield Case(
        f"`torchrs predict`, maximum likelihood, a Sentinel-2 product of {SIDE:,} x {SIDE:,} x 10",
        partial(_from_product, False, device),
        {"Its band files and mask, given by hand": partial(_from_product, True, device)},
        same_maps,
    )
    yield Case("`torchrs classify`, North Carolina, all defaults", partial(_north_carolina, device))
    yield Case(
        "Importing torch and scikit-learn, for scale",
        partial(command, sys.executable, "-c", "import torch, sklearn.svm"),
    )
    with ExitStack() as stack:
        yield Case(
            f"`torchrs.predict`, RBF SVM, {size}, on two one-thread Dask workers",
            partial(_on_workers, 2, stack), {"One such worker": partial(_on_workers, 1, stack)}, same_maps, least=1,
        )  # fmt: skip
