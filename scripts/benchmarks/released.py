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


def _fit(source: str | None, data: Data, C: float, device: str, first_call: bool) -> None:
    if source is not None:
        # Starting the process imports the main script, and with it today's package.
        for name in [name for name in sys.modules if name.partition(".")[0] == "torchrs"]:
            del sys.modules[name]
        sys.path.insert(0, source)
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
    path = source() if source else None
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(_fit, path, load(), C, device, first_call).result()
    return lambda: pool.submit(_predict).result()
