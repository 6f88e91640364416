"""How often the host would wait for a GPU. The CPU stands in for one, and is checked as seldom."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from support import blobs
from waits import counting_waits

from torchrs import bayes, filters, fuzzy
from torchrs.bayes.em import covariance_model, run_em
from torchrs.bayes.gaussians import CentredSamples
from torchrs.bayes.starts import k_means_start
from torchrs.core.device import _CHECK_INTERVALS
from torchrs.core.errors import TorchrsError
from torchrs.ops.c_means import c_means_sums
from torchrs.ops.families import States, log_evidence, sums_of_n_log_n
from torchrs.ops.gaussian import flat_gaussians, moments, try_whiten

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def like_a_gpu(monkeypatch):
    monkeypatch.setitem(_CHECK_INTERVALS, "cpu", _CHECK_INTERVALS["cuda"])


def waits_by_chunks(model, method, monkeypatch):
    """The waits of a call in one chunk, and of one in dozens."""
    X, y, queries = blobs(600)
    X[:, 3] = X[:, 3].round()
    call = getattr(clone(model).set_params(device="cpu").fit(X, y), method)
    queries = torch.from_numpy(queries)
    whole = call(queries)
    with counting_waits() as few:
        call(queries)
    monkeypatch.setattr("torchrs.core.memory._CHUNK_BYTES", {"cpu": 1000})
    with counting_waits() as many:
        joined = call(queries)
    torch.testing.assert_close(joined, whole)
    return few, many


PREDICTORS = [
    bayes.MaximumLikelihood(reject=0.01),
    bayes.GMMNBC(2),
    bayes.HNBC([[0, 1], [2, 3]], classifiers=[None, bayes.NaiveBayes()]),
    bayes.GaussianMixture(2, random_state=0),
    bayes.GMMUC(3),
    bayes.NaiveBayes(categorical=[3]),
    bayes.BayesMultinet(),
    fuzzy.FuzzyCMeans(3, random_state=0),
    fuzzy.FuzzyMaximumLikelihood(),
    fuzzy.FuzzyRules(4),
    filters.PCA(2),
    filters.BandSelector(2),
]


@pytest.mark.parametrize("model", PREDICTORS, ids=lambda model: type(model).__name__)
def test_a_prediction_waits_once_however_many_chunks(model, like_a_gpu, monkeypatch):
    few, many = waits_by_chunks(model, "transform" if hasattr(model, "transform") else "predict_proba", monkeypatch)
    assert few == many
    assert many.total() == 1


def test_the_counter_sees_a_check_in_each_chunk(monkeypatch):
    few, many = waits_by_chunks(bayes.MaximumLikelihood(), "predict_proba", monkeypatch)
    assert many.total() > 20 * few.total() > 0


@pytest.mark.parametrize("bad", [np.nan, np.inf, -2e15])
def test_a_bad_value_is_an_error_and_reaches_no_kernel(like_a_gpu, monkeypatch, bad):
    X, y, queries = blobs(600)
    model = bayes.NaiveBayes(device="cpu").fit(X, y)
    largest = []
    classify = model._classify
    monkeypatch.setattr("torchrs.core.memory._CHUNK_BYTES", {"cpu": 5000})
    model._classify = lambda chunk, wanted: largest.append(chunk.abs().max()) or classify(chunk, wanted)
    queries[300, 1] = bad
    with pytest.raises(TorchrsError, match="NaN"):
        model.predict(queries)
    assert len(largest) > 10
    assert torch.stack(largest).max() < 100


@pytest.mark.parametrize(
    ("model", "waits_a_check"),
    [
        (bayes.GaussianMixture(3, n_init=2, tol=0, random_state=0), 3),
        (bayes.GaussianMixture(3, covariance_type="diag", tol=0, random_state=0), 3),
        (fuzzy.FuzzyCMeans(3, m=2, tol=0, random_state=0), 1),
    ],
    ids=["EM", "diagonal EM", "c-means"],
)
def test_steps_wait_only_at_their_checks(model, waits_a_check, monkeypatch):
    def count(steps):
        with counting_waits() as waits:
            assert clone(model).set_params(max_iter=steps, device="cpu").fit(blobs()[0]).n_iter_ == steps
        return waits.total()

    monkeypatch.setitem(_CHECK_INTERVALS, "cpu", 50)
    assert count(5) == count(45)
    monkeypatch.setitem(_CHECK_INTERVALS, "cpu", 4)
    assert 0 < count(44) - count(4) <= 10 * waits_a_check


def test_the_bodies_for_a_gpu_do_not_wait(interpreter):
    samples = torch.from_numpy(blobs(40)[0])
    spans = torch.tensor([[0, 40]])
    states = States((samples.T > 0).int().contiguous(), torch.tensor([0, 9, 40]), torch.full((4,), 2))
    pairs = torch.tensor([[0, 1], [2, 3]])
    sums = torch.zeros(1, 3, 6, dtype=torch.float64)
    wanted = torch.tensor([True])
    with counting_waits() as waits:
        squares = moments(samples, spans, flat_gaussians(samples[:1]), True, longest=40).squares
        try_whiten(squares)
        c_means_sums(samples, samples[None, :3], 1.5, wanted, sums)
        sums_of_n_log_n(states, pairs, 4)
        log_evidence(states, pairs[None], sums.new_full((2, 4, 2), 0.5), 1, 4)
    assert not waits


FITTED = {
    bayes.GaussianMixture(4, n_init=3, random_state=0): ("means_", "covariances_", "n_iter_", "converged_"),
    bayes.GaussianMixture(3, covariance_type="diag", max_iter=6, tol=0, random_state=0): ("means_", "n_iter_"),
    bayes.GMMNBC(): ("n_components_", "ridge_", "means_", "covariances_"),
    bayes.GMMUC(4): ("means_", "message_length_"),
    fuzzy.FuzzyCMeans(4, random_state=0): ("cluster_centers_", "n_iter_", "objective_"),
}


@pytest.mark.parametrize("model", FITTED, ids=repr)
def test_a_fit_does_not_depend_on_how_often_it_is_checked(model, monkeypatch):
    X, y, _ = blobs(600, classes=6, spread=0.5)
    fits = []
    for interval in (1, 4, 7):
        monkeypatch.setitem(_CHECK_INTERVALS, "cpu", interval)
        fits.append(clone(model).set_params(device="cpu").fit(X, y % 2))
    for name in FITTED[model]:
        for fit in fits[1:]:
            np.testing.assert_allclose(getattr(fit, name), getattr(fits[0], name), rtol=0, atol=1e-9)


@pytest.mark.parametrize("trouble", ["precision", "indefinite"])
def test_em_stops_for_the_host_between_checks_when_it_must(trouble, monkeypatch):
    """A component closes in on a line, and so outgrows float32. Or it is said to be indefinite once it does."""
    random = np.random.default_rng(0)
    line = random.normal(size=(150, 1)) * [1, 1] + 1e-4 * random.normal(size=(150, 2))
    samples = CentredSamples(torch.tensor(np.r_[line, random.normal(size=(150, 2))]), exact=trouble == "indefinite")
    spans = samples.spans(2)
    model = covariance_model("full")
    start = k_means_start(samples, spans, torch.tensor([2, 3]), model, np.random.RandomState(0))
    troubles = []

    def whiten(covariances):
        whiteners, failed = try_whiten(covariances)
        is_thin = whiteners.abs().amax((1, 2)) > 3000
        troubles.append(bool(is_thin.any()))
        if trouble == "precision":
            return whiteners, failed
        return whiteners.masked_fill(is_thin[:, None, None], torch.nan), is_thin

    monkeypatch.setattr("torchrs.bayes.gaussians.try_whiten", whiten)
    if trouble == "indefinite":
        # Only the repair can then stop a step.
        monkeypatch.setattr("torchrs.bayes.gaussians._MAX_INFLATION", torch.inf)
    fits = []
    for interval in (1, 200):
        monkeypatch.setitem(_CHECK_INTERVALS, "cpu", interval)
        fits.append(run_em(samples, spans, start, model, 60, 1e-5))
    assert any(troubles)
    assert not troubles[0]
    torch.testing.assert_close(*fits, rtol=0, atol=1e-12)
