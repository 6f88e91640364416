"""The script that users write today, as a peer: by_hand.py METHOD SAMPLES.npz MAP IMAGE..."""

import sys
from contextlib import ExitStack

import numpy as np
import rasterio
from peers import INTELEX, SKLEARN, binned_naive_bayes, library
from rasterio.windows import Window

MODELS = {
    "svm": lambda bands: library(INTELEX, "svm.SVC", C=10, gamma=1 / bands),
    "knn": lambda _: library(INTELEX, "neighbors.KNeighborsClassifier", 5),
    "mlc": lambda _: library(SKLEARN, "discriminant_analysis.QuadraticDiscriminantAnalysis", tol=0),
    "nb": lambda _: binned_naive_bayes(),
}


def main(method: str, samples: str, output: str, *images: str) -> None:
    X, y = np.load(samples).values()
    mean, deviation = X.mean(0), X.std(0)
    model = MODELS[method](X.shape[1]).fit((X - mean) / deviation, y)
    with ExitStack() as stack:
        sources = [stack.enter_context(rasterio.open(image)) for image in images]
        rows, cols = sources[0].shape
        grid = {"height": rows, "width": cols, "crs": sources[0].crs, "transform": sources[0].transform}
        target = stack.enter_context(
            rasterio.open(output, "w", count=1, dtype="uint16", compress="deflate", zlevel=1, **grid)
        )
        for top in range(0, rows, 256):
            window = Window(0, top, cols, min(256, rows - top))
            values = np.concatenate([source.read(window=window, out_dtype="float32") for source in sources])
            labels = model.predict((values.reshape(len(values), -1).T - mean) / deviation)
            target.write(labels.reshape(values.shape[1:]).astype("uint16"), 1, window=window)


if __name__ == "__main__":
    main(*sys.argv[1:])
