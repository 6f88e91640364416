"""Score the default map on every shared scene, beside the plain SVM and a multiscale random forest.

    python scripts/league.py [--match TEXT]

Each is trained on the same pixels and scored on an independent test. The table also sets the accuracy that torchrs
prints, and the mean confidence of its map, against that test.
"""

import argparse
import logging
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from benchmarks import forest
from league_cases import CASES, Case

import torchrs
from torchrs.samples.samples import Samples
from torchrs.tiles.computing import finished_on_host
from torchrs.tiles.reading import read_window

COLUMNS = ["Plain SVM", "Forest", "Default", "Printed", "Confidence"]


def _forest_map(samples: Samples) -> np.ndarray:
    scene = samples.scene
    values, valid, _ = finished_on_host(scene, read_window(scene, scene.grid.extent))
    # The forest's filters know no nodata, so it gets the training pixels' mean there.
    features = forest.describe(np.where(valid, values, samples.X.mean(0)[:, None, None]).astype(np.float32))
    return forest.map_of(forest.fit(features, samples.pixels), features)


def _read(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read(1)


def score(case: Case, folder: Path) -> tuple[list[float], str]:
    """The shares in `COLUMNS`, and the interval of the printed accuracy."""
    samples = torchrs.sample(case.scene, case.labels, **case.keywords)
    plain = torchrs.train(samples, method="svm", folds=0)
    torchrs.predict(plain, samples.scene, folder / "svm.tif", overwrite=True)
    model = torchrs.train(samples)
    torchrs.predict(model, samples.scene, folder / "map.tif", confidence=folder / "confidence.tif", overwrite=True)
    confidence = _read(folder / "confidence.tif")
    is_tested = (case.test > 0) & np.isfinite(confidence)
    maps = _read(folder / "svm.tif"), _forest_map(samples), _read(folder / "map.tif")
    accuracies = [np.mean(codes[is_tested] == case.test[is_tested]) for codes in maps]
    low, high = model.validation.interval
    return [*accuracies, model.validation.overall, confidence[is_tested].mean()], f"{100 * low:.0f} to {100 * high:.0f}"


def _row(title: str, shares: np.ndarray, interval: str = "") -> str:
    cells = [f"{100 * share:.1f}" for share in shares]
    cells.insert(COLUMNS.index("Printed") + 1, interval)
    return f"| {title} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--match", default="", help="only the cases whose names hold this text")
    wanted = parser.parse_args().match
    logging.getLogger("torchrs").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    print("| Case | Plain SVM | Forest | Default | Printed | Its interval | Mean confidence |\n|---|" + "--:|" * 6)
    rows = []
    with TemporaryDirectory() as folder:
        for title, load in CASES.items():
            if wanted in title:
                shares, interval = score(load(), Path(folder))
                rows.append(shares)
                print(_row(title, np.array(shares), interval), flush=True)
    print(_row("**Mean**", np.mean(rows, 0)))


if __name__ == "__main__":
    main()
