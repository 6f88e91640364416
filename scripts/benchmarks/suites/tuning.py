"""The search for C and gamma that `--method svm` runs, against 0.1.0, which scores the whole grid."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import datasets
import numpy as np
from datasets import Data

from benchmarks import released
from benchmarks.harness import Case, as_accurate
from benchmarks.scenes import Synthetic
from torchrs.core.folds import thin

# As many as `tune` searches on.
_SAMPLES = 10_000


def _thinned(data: Data, most: int) -> Data:
    rows = thin(data.y, most)
    return data._replace(X=data.X[rows], y=data.y[rows])


def _many_classes() -> Data:
    return _thinned(Synthetic(200, 16, 30, 512, 160).samples(share=0), _SAMPLES)


def _one_band() -> Data:
    first_date = datasets.raster("slovenia_series/ndvi.tif")[:1]
    train = datasets.raster("slovenia_series/train.tif")
    test = datasets.raster("slovenia_series/test.tif")
    return _thinned(datasets.split_scene(first_date, train, test), 2000).standardised()


def _case(name: str, load: Callable[[], Data], device: str) -> Case:
    search = partial(released.tuning, load, device)
    return Case(
        f"`tune` and a fit, {name}",
        partial(search, None),
        {released.NAME: partial(search, released.folder)},
        lambda *labels: as_accurate(np.asarray(load().y_test), *labels),
    )


def cases(device: str) -> Iterator[Case]:
    yield _case("200 bands, 30 classes", cache(_many_classes), device)
    yield _case("one band of Slovenia", cache(_one_band), device)
