"""Timing torchrs and its peers on the same work, and checking that they agree."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Data, Missing

Run = Callable[[], Any]


def same_labels(ours: Any, theirs: Any) -> float:
    return float(np.mean(np.asarray(ours) == np.asarray(theirs)))


@dataclass
class Case:
    """One job.

    `ours` and each of `peers` set the job up, untimed, and return the function to time. A set-up that raises
    ImportError or Missing is skipped. `agreement` scores our result against a peer's, from 0 to 1, and must
    reach `least` for the first peer that runs, which is the reference.
    """

    name: str
    ours: Callable[[], Run]
    peers: dict[str, Callable[[], Run]] = field(default_factory=dict)
    agreement: Callable[[Any, Any], float] = same_labels
    least: float = 0.995


def fitting(model: Any, load: Callable[[], Data]) -> Run:
    data = load()
    return partial(model.fit, data.X, data.y)


def predicting(model: Any, load: Callable[[], Data], method: str = "predict") -> Run:
    data = load()
    return partial(getattr(model.fit(data.X, data.y), method), data.X_test)


def same_predictions(load: Callable[[], Data], *models: Any) -> float:
    """The agreement of two fits."""
    return same_labels(*(model.predict(load().X_test[:3000]) for model in models))


def best_time(run: Run, budget: float = 1.0) -> tuple[float, Any]:
    """The fastest of as many runs as fit the budget in seconds: two at least, unless one takes over ten."""
    times: list[float] = []
    while len(times) < 50 and sum(times) < (10 if len(times) == 1 else budget):
        start = time.perf_counter()
        result = run()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result


def added_memory(run: Run) -> int | None:
    """Megabytes by which a run raises this process's peak memory, where Linux tells. It is also the warm-up."""
    status = Path("/proc/self/status")
    if not status.exists():
        run()
        return None
    status.with_name("clear_refs").write_text("5")
    before = int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0])
    run()
    return (int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) - before) // 1000


def measure(case: Case) -> dict[str, Any]:
    """Time a case, as a record for the results file."""
    run = case.ours()
    megabytes = added_memory(run)
    seconds, result = best_time(run)
    peers = {}
    for name, set_up in case.peers.items():
        try:
            peer_seconds, theirs = best_time(set_up())
        except (ImportError, Missing) as error:
            print(f"  skipped {name}: {error}")
            continue
        peers[name] = {
            "seconds": round(peer_seconds, 6),
            "agreement": round(case.agreement(result, theirs), 5),
        }
    agrees = all(peer["agreement"] >= case.least for peer in list(peers.values())[:1])
    return {
        "name": case.name,
        "seconds": round(seconds, 6),
        "added_megabytes": megabytes,
        "peers": peers,
        "agrees": agrees,
    }
