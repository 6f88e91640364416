"""Timing torchrs and its peers on the same work, and checking that they agree."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any

import numpy as np
import psutil
import torch
from datasets import Data, Missing

Run = Callable[[], Any]


def same_labels(ours: Any, theirs: Any) -> float:
    return float(np.mean(np.asarray(ours) == np.asarray(theirs)))


def as_accurate(truth: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> float:
    """1 less whatever accuracy torchrs lacks, on as many samples as have a truth."""
    return min(1.0, 1 + same_labels(ours[: len(truth)], truth) - same_labels(theirs[: len(truth)], truth))


def same_values(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.isclose(ours, theirs, rtol=1e-3, atol=1e-3).mean())


@dataclass
class Case:
    """One job.

    `ours` and each of `peers` set the job up, untimed, and return the function to time. A set-up that raises
    ImportError or Missing is skipped. `agreement` scores our result against a peer's, from 0 to 1, and must
    reach `least` for the first peer that runs, which is the reference. Cases with a `scene` make a table with
    a column for each.
    """

    name: str
    ours: Callable[[], Run]
    peers: dict[str, Callable[[], Run]] = field(default_factory=dict)
    agreement: Callable[[Any, Any], float] = same_labels
    least: float = 0.995
    scene: str = ""


def fitting(model: Any, load: Callable[[], Data]) -> Run:
    data = load()
    return partial(model.fit, data.X, data.y)


def predicting(model: Any, load: Callable[[], Data], method: str = "predict") -> Run:
    data = load()
    model.fit(data.X, data.y)
    return partial(getattr(model, method), data.X_test)


def same_predictions(load: Callable[[], Data], *models: Any) -> float:
    """The agreement of two fits."""
    return same_labels(*(model.predict(load().X_test[:3000]) for model in models))


def _timed(run: Run) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def _resident() -> int:
    """Bytes in memory of this process and its children."""
    own, total = psutil.Process(), 0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _watch_memory(before: int, done: Event) -> int:
    """The most bytes beyond `before` until `done`, looking every 10 ms."""
    peak = before
    while not done.wait(0.01):
        peak = max(peak, _resident())
    return max(peak, _resident()) - before


def time_run(run: Run, budget: float = 0.7) -> tuple[dict[str, float], Any]:
    """The best time, the memory added at the peak, and the result.

    The first run warms up and shows the memory. Unless it takes over ten seconds, more fill the budget.
    """
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    with ThreadPoolExecutor(1) as pool:
        memory = pool.submit(_watch_memory, _resident(), done := Event())
        try:
            first, result = _timed(run)
        finally:
            done.set()
    times: list[float] = []
    while (first < 10 or torch.cuda.is_available()) and len(times) < 50 and sum(times) < budget:
        times.append(_timed(run)[0])
    figures = {"seconds": round(min([first, *times]), 6), "megabytes": memory.result() // 10**6}
    if torch.cuda.is_available():
        figures["gpu_megabytes"] = torch.cuda.max_memory_allocated() // 10**6
    return figures, result


def measure(case: Case) -> dict[str, Any]:
    """Time a case, as a record for the results file."""
    (figures, result), peers = time_run(case.ours()), {}
    for name, set_up in case.peers.items():
        try:
            peer_figures, theirs = time_run(set_up())
        except (ImportError, Missing) as error:
            print(f"  skipped {name}: {error}")
            continue
        peers[name] = peer_figures | {"agreement": round(case.agreement(result, theirs), 5)}
    agrees = all(peer["agreement"] >= case.least for peer in list(peers.values())[:1])
    return {"name": case.name, "scene": case.scene, **figures, "peers": peers, "agrees": agrees}
