"""Every command, file to file, start-up included."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Missing

import torchrs
from benchmarks import scenes
from benchmarks.harness import Case, Run, as_accurate, same_labels
from benchmarks.programs import ORFEO, command, orfeo, orfeo_classifier, read_raster, scratch_file, torchrs_command
from torchrs.model.registry import CLUSTERERS, FEATURES, SMOOTHERS

SCRIPT = "rasterio and scikit-learn script"


def _same_accuracy(summary: str, table: Path) -> float:
    matrix = np.loadtxt(table, delimiter=",")
    return 1 - abs(json.loads(summary)["overall_accuracy"] - matrix.trace() / matrix.sum())


class Commands:
    """The set-up of each command and of its peers, on one scene."""

    def __init__(self, scene: scenes.Scene, device: str) -> None:
        self.scene, self.device = scene, device
        self.samples = cache(lambda: torchrs.sample(scene.images, scene.labels, scene.field))
        self.model, self.map = cache(self._model), cache(self._map)

    def parameters(self, method: str) -> dict[str, Any]:
        """Those that the peers have too."""
        svm = {"C": 10, "gamma": 1 / self.samples().X.shape[1]}
        return {"svm": svm, "knn": {"n_neighbors": 5}, "mlc": {"shrinkage": 0}, "nb": {}}[method]

    def _model(self, method: str) -> Path:
        model = torchrs.train(
            self.samples(), method=method, params=self.parameters(method), folds=0, device=self.device
        )
        model.save(file := scratch_file(f"{method}.model"), overwrite=True)
        return file

    def _map(self) -> Path:
        return Path(torchrs.predict(self.model("mlc"), self.scene.images, scratch_file("map.tif"), overwrite=True).path)

    def _labels(self, option: str, path: Path) -> list[Any]:
        return [option, path, *(("--field", self.scene.field) if self.scene.field else ())]

    def run(self, name: str, *words: Any, labels: bool = True, output: str | None = "out.tif") -> Run:
        words = (*words, *self.scene.images, *(self._labels("--labels", self.scene.labels) if labels else ()))
        return torchrs_command(name, *words, "--device", self.device, output=output and scratch_file(output))

    def classify(self, method: str) -> Run:
        given = [f"-p{name}={value}" for name, value in self.parameters(method).items()]
        return self.run("classify", "--method", method, "--folds", 0, *given)

    def predict(self, method: str, *words: Any) -> Run:
        return self.run("predict", *words, self.model(method), labels=False)

    def assess(self) -> Run:
        return torchrs_command("assess", self.map(), *self._labels("--reference", self.scene.reference), "--json")

    def report(self) -> Run:
        return torchrs_command("report", self.map(), "--image", *self.scene.images, output=scratch_file("out.html"))

    def stratify(self) -> Run:
        return torchrs_command("stratify", self.map(), output=scratch_file("out.gpkg"))

    def script(self, method: str) -> Run:
        import_module("sklearnex")
        samples, output = scratch_file("samples.npz"), scratch_file("script.tif")
        np.savez(samples, self.samples().X, self.samples().y)
        program = Path(scenes.__file__).with_name("by_hand.py")
        return command(sys.executable, program, method, samples, output, *self.scene.images, result=output)

    def orfeo_bayes(self) -> Run:
        if len(self.scene.images) > 1:
            raise Missing("it reads one file")
        return orfeo_classifier(self.scene.images[0], self.samples().X, self.samples().y, "bayes")

    def orfeo_assess(self) -> Run:
        if self.scene.field:
            raise Missing("the reference is not a raster")
        output = scratch_file("matrix.csv")
        return orfeo(
            "ComputeConfusionMatrix", {"in": self.map(), "ref.raster.in": self.scene.reference, "out": output}, output
        )

    def same_maps(self, ours: Path, theirs: Path) -> float:
        """Wherever the scene has data. The peers classify its nodata too."""
        import rasterio

        valid = np.True_
        for image in self.scene.images:
            with rasterio.open(image) as source:
                for band in source.indexes:
                    valid = valid & (source.read_masks(band) > 0)
        return same_labels(read_raster(ours)[0, valid], read_raster(theirs)[0, valid])

    def as_accurate(self, *maps: Path) -> float:
        pixels = self.samples().pixels
        return as_accurate(pixels.codes, *(read_raster(file)[0, pixels.rows, pixels.cols] for file in maps))

    def against_script(self, method: str) -> Case:
        # Each library puts the borders of its bins in its own way.
        agreement = self.as_accurate if method == "nb" else self.same_maps
        name, peers = f"`classify --method {method}`, untuned", {SCRIPT: partial(self.script, method)}
        return Case(name, partial(self.classify, method), peers, agreement, 0.98, self.scene.name)

    def cases(self) -> Iterator[Case]:
        yield from map(self.against_script, ("svm", "knn", "mlc", "nb"))
        case = partial(Case, agreement=self.same_maps, least=0.98, scene=self.scene.name)
        yield case("`predict`, mlc", partial(self.predict, "mlc"), {ORFEO: self.orfeo_bayes})
        yield case("`predict`, svm", partial(self.predict, "svm"))
        yield case("`predict --proba`, svm", partial(self.predict, "svm", "--proba", scratch_file("proba.tif")))
        for name in SMOOTHERS:
            yield case(f"`predict --smooth {name}`, svm", partial(self.predict, "svm", "--smooth", name))
        yield case("`classify`, all defaults", partial(self.run, "classify"))
        yield case("`classify --method svm`, tuned and validated", partial(self.run, "classify", "--method", "svm"))
        yield case("`train`, all defaults", partial(self.run, "train", output="out.model"))
        for name in CLUSTERERS:
            yield case(f"`cluster --method {name}`", partial(self.run, "cluster", "--method", name, labels=False))
        # The synthetic bands have no roles to make indices or a picture from.
        for name in [name for name in FEATURES if name not in ("indices", "pretrained")]:
            yield case(f"`features --features {name}`", partial(self.run, "features", "--features", name))
        yield case("`compare`, mlc and knn", partial(self.run, "compare", "--method=mlc", "--method=knn", output=None))
        yield case("`check`, svm", partial(self.run, "check", "--method=svm", output=None))
        yield case("`assess`", self.assess, {ORFEO: self.orfeo_assess}, agreement=_same_accuracy, least=0.9999)
        yield case("`report`", self.report)
        yield case("`stratify`", self.stratify)
        yield case("`info`", lambda: torchrs_command("info", self.scene.images[0]))


def cases(device: str, own: Sequence[scenes.Scene] = ()) -> Iterator[Case]:
    for scene in own or scenes.synthetic():
        yield from Commands(scene, device).cases()
