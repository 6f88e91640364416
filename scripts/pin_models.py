"""Save a tiny model of every method and feature step, with the map that each gives of a synthetic scene.

    PYTHONPATH=tests python scripts/pin_models.py tests/model/released/formatN

Run it once for each release that changes the model format, with that release installed. The tests then hold every
later version to these files.
"""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rasterio
from networks import tiny_network

import torchrs
from torchrs import bayes, local, svm

SIDE = 24
LEGEND = {3: "forêt", 20: "water", 311: "<b>a & b</b>"}
SPECTRA = np.array([[1000, 2000, 3000, 900], [1400, 1500, 2500, 1000], [2000, 2400, 2600, 1500]])
METHODS = "svm dagsvm knn knnsvm bknnsvm dlsvm daglsvm mlc gmm-nbc hnbc nb snbc tan ban bmn pnn fuzzy-mlc fuzzy-rules"
SMALL_SWARM = {"matched.windows": (3, 5), "matched.particles": 4, "matched.iterations": 2}

# The keywords of `train` for each model of several classes.
CLASSIFIERS: dict[str, dict[str, Any]] = {name: {"method": name} for name in METHODS.split()} | {
    "auto": {},
    "auto-sieved": {"method": "auto", "smooth": "mrf", "min_area": "4px"},
    "mlc-majority": {"method": "mlc", "smooth": "majority"},
    "svm-linear": {"params": {"kernel": "linear"}},
    "svm-poly": {"params": {"kernel": "poly", "coef0": 1.0}},
    "svm-ovr": {"params": {"multiclass": "ovr", "class_weight": {3: 2.0}}},
    "svm-tuned": {"method": svm.TunedSVC([1, 10], [0.1, 1], cv=2)},
    "mlc-reject": {"method": "mlc", "params": {"reject": 0.05}},
    "hnbc-nested": {"method": bayes.HNBC([[0, 1], [2, 3]], classifiers=[local.KNN(3), None])},
    "texture": {"method": "mlc", "features": "texture", "params": {"texture.windows": 5}},
    "morphology": {"method": "mlc", "features": "morphology", "params": {"morphology.windows": 3}},
    "matched": {"method": "mlc", "features": "matched", "params": SMALL_SWARM},
    "matched-raw": {"method": "mlc", "features": "matched", "params": SMALL_SWARM | {"matched.form": "raw"}},
    "indices": {"method": "mlc", "index": {"NDVI": "(b4 - b3) / (b4 + b3)", "ratio": "sqrt(b1 / b2)"}},
    "pca": {"method": "mlc", "features": "pca", "params": {"pca.n_components": 2}},
    "select": {"method": "mlc", "features": "select", "params": {"select.n_bands": 2}},
}


def write_raster(path: Path, values: np.ndarray) -> Path:
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
    with rasterio.open(path, "w", "GTiff", SIDE, SIDE, len(values), dtype=values.dtype, nodata=0, **place) as file:
        file.write(values)
    return path


def read_raster(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read(1)


def train_pretrained(scene: Path, labels: Path, network: Path, **shared: Any) -> Any:
    """On a tiny network that is kept beside the models. The tests name its folder, so the model need not."""
    params = {"weights": str(tiny_network(network)), "bands": (3, 2, 1), "patch_size": 2, "n_components": 4}
    params = {f"pretrained.{name}": value for name, value in params.items()}
    model = torchrs.train(scene, labels, method="mlc", features="pretrained", params=params, **shared)
    (fitted,) = model.pipeline.stack.spatial_
    fitted.source_ = fitted.weights = model.pipeline.stack.steps[0].weights = network.name
    os.environ["TORCHRS_WEIGHTS"] = str(network)
    return model


def train_all(scene: Path, truth: np.ndarray, scratch: Path) -> dict[str, Any]:
    labels = write_raster(scratch / "labels.tif", truth[None])
    water = write_raster(scratch / "water.tif", truth[None] * (truth == 20))
    shared = {"per_class": 20, "folds": 2, "device": "cpu"}
    models = {name: torchrs.train(scene, labels, legend=LEGEND, **shared, **own) for name, own in CLASSIFIERS.items()}
    models["pretrained"] = train_pretrained(scene, labels, scene.with_name("network"), legend=LEGEND, **shared)
    for name in ("pu-bagging", "pu-elkan-noto", "pu-biased"):
        models[name] = torchrs.train(scene, water, method=name, **shared)
    for name, params in (("gmm-uc", {}), ("fcm", {"n_clusters": 3})):
        models[name], _ = torchrs.cluster(scene, scratch / f"{name}.tif", method=name, params=params, device="cpu")
    return models


def main(folder: Path, scratch: Path) -> None:
    folder.mkdir(parents=True)
    classes = np.broadcast_to(np.arange(SIDE) * 3 // SIDE, (SIDE, SIDE))
    # The noise makes the classes overlap, so that a small change in a model changes its map.
    image = SPECTRA[classes].transpose(2, 0, 1) + np.random.default_rng(0).normal(0, 300, (4, SIDE, SIDE))
    image = image.clip(1).astype(np.uint16)
    image[:, 10:12, 6:10] = 0
    scene = write_raster(folder / "scene.tif", image)

    rasters, summaries = {}, {}
    for name, model in train_all(scene, np.array(list(LEGEND), np.uint16)[classes], scratch).items():
        model.save(path := folder / f"{name}.torchrs")
        mapped, confidence = scratch / f"{name} map.tif", scratch / f"{name} confidence.tif"
        torchrs.predict(path, scene, mapped, confidence=confidence, device="cpu")
        rasters[f"{name} map"] = read_raster(mapped)
        rasters[f"{name} confidence"] = read_raster(confidence).astype(np.float16)
        summaries[name] = model.summary()
    np.savez_compressed(folder / "maps.npz", **rasters)
    (folder / "summaries.json").write_text(json.dumps(summaries))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
