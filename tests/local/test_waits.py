"""How often the host would wait for a GPU: at each call whose result it reads, or whose size depends on the data."""

import pytest
from support import blobs
from waits import counting_waits

from torchrs.local import BKNNSVM, DAGLSVM, KNN, KNNSVM, knnsvm


# A local SVM picks the mixed pixels and checks convergence. BKNNSVM picks twice, and DAGLSVM once more before its first
# round.
@pytest.mark.parametrize(("method", "per_chunk"), [(KNN, 0), (KNNSVM, 2), (BKNNSVM, 3), (DAGLSVM, 3)])
def test_the_host_waits_once_a_round(monkeypatch, method, per_chunk):
    X, y, queries = blobs(600, classes=7, spread=2)
    model = method(device="cpu").fit(X, y)
    model.predict(queries)
    rounds = []
    duel = knnsvm.duel
    monkeypatch.setattr(knnsvm, "duel", lambda *arguments: rounds.append(None) or duel(*arguments))
    with counting_waits() as waits:
        model.predict(queries)
    assert len(rounds) > 2 or method is KNN
    # Every estimator moves and checks its input and output, which other tests count.
    own = [count for place, count in waits.items() if "arrays.py" not in place]
    assert sum(own) == per_chunk + len(rounds)
