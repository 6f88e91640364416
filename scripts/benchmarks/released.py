"""The released `SVC` as a peer. It shares the package's name, so it runs in a process of its own."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Data, Missing

NAME = "released torchrs"
# In the process that predicts: the model, the pixels, and whether each call starts afresh.
_JOB: list[Any] = []


def folder() -> str:
    """The folder that holds the released package."""
    found = os.environ.get("TORCHRS_RELEASED", "")
    if not found or not Path(found, "torchrs").is_dir():
        raise Missing("TORCHRS_RELEASED does not name a folder with the released package")
    return found


def _use(source: str | None) -> None:
    if source is not None:
        # Starting the process imports the main script, and with it today's package.
        for name in [name for name in sys.modules if name.partition(".")[0] == "torchrs"]:
            del sys.modules[name]
        sys.path.insert(0, source)


def _process(source: Callable[[], str] | None) -> ProcessPoolExecutor:
    """With the package in a folder, or with today's."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use, (source() if source else None,))


def _fit(data: Data, C: float, device: str, first_call: bool) -> None:
    from torchrs.svm import SVC

    _JOB[:] = SVC(C=C, gamma=1 / data.X.shape[1], device=device).fit(data.X, data.y), data.X_test, first_call


def _predict() -> np.ndarray:
    model, X, first_call = _JOB
    # A copy has none of what a model derives while it predicts.
    return (deepcopy(model) if first_call else model).predict(X)


def predicting(
    load: Callable[[], Data], C: float, device: str, first_call: bool, source: Callable[[], str] | None
) -> Callable[[], np.ndarray]:
    """`SVC.predict` of the package in a folder, or of today's. Both pay for sending the labels back."""
    pool = _process(source)
    pool.submit(_fit, load(), C, device, first_call).result()
    return lambda: pool.submit(_predict).result()


def _tune(data: Data, device: str) -> np.ndarray:
    from torchrs.svm import SVC, tune

    chosen = tune(SVC(device=device), data.X, data.y)
    return SVC(**chosen, device=device).fit(data.X, data.y).predict(data.X_test)


def tuning(load: Callable[[], Data], device: str, source: Callable[[], str] | None) -> Callable[[], np.ndarray]:
    """The default search for C and gamma, a fit, and the labels of the test samples."""
    pool = _process(source)
    data = load()
    # A few samples load the kernels.
    pool.submit(_tune, data._replace(X=data.X[::20], y=data.y[::20]), device).result()
    return lambda: pool.submit(_tune, data, device).result()
