"""How often the host would wait for a GPU: at each call whose result it reads, or whose size depends on the data."""

import pytest
import torch
from support import blobs
from torch.utils._python_dispatch import TorchDispatchMode

from torchrs.local import BKNNSVM, DAGLSVM, KNN, KNNSVM, knnsvm

READS = ("_local_scalar_dense", "nonzero", "masked_select", "_unique2", "bincount", "equal")


class Waits(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.__name__.split(".")[0]
        indices = arguments[1] if name in ("index", "index_put_", "index_put") else []
        self.count += name in READS or any(index is not None and index.dtype == torch.bool for index in indices)
        return function(*arguments, **(keywords or {}))


# Every chunk is checked for NaN. A local SVM picks the mixed pixels and checks convergence; BKNNSVM picks twice, and
# DAGLSVM once more before its first round.
@pytest.mark.parametrize(("method", "per_chunk"), [(KNN, 1), (KNNSVM, 3), (BKNNSVM, 4), (DAGLSVM, 4)])
def test_the_host_waits_once_a_round(monkeypatch, method, per_chunk):
    X, y, queries = blobs(600, classes=7, spread=2)
    model = method(device="cpu").fit(X, y)
    model.predict(queries)
    rounds = []
    duel = knnsvm.duel
    monkeypatch.setattr(knnsvm, "duel", lambda *arguments: rounds.append(None) or duel(*arguments))
    with Waits() as waits:
        model.predict(queries)
    assert len(rounds) > 2 or method is KNN
    assert waits.count == per_chunk + len(rounds)
