import numpy as np
import pytest
import sklearn.svm
import torch
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs, saved_and_loaded

from torchrs.core.errors import TorchrsError
from torchrs.pu import BaggingPU, BiasedSVM, ElkanNoto

LEARNERS = [BaggingPU(5, random_state=0), ElkanNoto(random_state=0), BiasedSVM()]


def partly_labelled(samples=900, frequency=0.4, gap=4.0):
    """X, which samples are labelled, and which are positive."""
    random = np.random.default_rng(0)
    truth = random.random(samples) < 0.3
    X = random.normal(size=(samples, 3)) + gap * truth[:, None] / np.sqrt(3)
    return X.astype(np.float32), truth & (random.random(samples) < frequency), truth


@parametrize_with_checks(LEARNERS)
def test_scikit_learn_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize("learner", LEARNERS)
def test_hidden_positives_are_found(learner, device):
    X, labelled, truth = partly_labelled()
    model = clone(learner).set_params(device=device).fit(X, np.where(labelled, 7, -1))
    assert np.mean((model.predict(X) == 7) == truth) > 0.93
    assert roc_auc_score(truth, model.predict_proba(X)[:, 1]) > 0.98
    loaded = saved_and_loaded(model).set_params(device=device)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))

    tensors = [torch.as_tensor(array, device=device) for array in (X, labelled)]
    with torch.device("meta"):
        shares = clone(learner).fit(*tensors).predict_proba(tensors[0])
    assert shares.device == tensors[0].device
    np.testing.assert_allclose(shares.cpu(), model.predict_proba(X), atol=2e-3)


@pytest.mark.parametrize("drawn", [None, 40])
@pytest.mark.parametrize("budget", [None, 40_000])
def test_bagging_is_the_mean_of_libsvm_on_the_same_bags(drawn, budget, device, monkeypatch):
    if budget:
        monkeypatch.setattr("torchrs.pu.learners.table_budget", lambda device: budget)
    X, labelled, _ = partly_labelled(gap=2)
    positives, unlabelled = np.flatnonzero(labelled), np.flatnonzero(~labelled)
    size, expected = drawn or len(positives), []
    for draw in np.random.RandomState(3).randint(len(unlabelled), size=(6, size)):
        rows = np.append(positives, unlabelled[draw])
        machine = sklearn.svm.SVC(C=2, gamma=0.3, class_weight={0: len(positives) / size, 1: 1})
        expected.append(machine.fit(X[rows], labelled[rows].astype(int)).decision_function(X))
    model = BaggingPU(6, drawn, 2, 0.3, random_state=3, device=device).fit(X, labelled)
    np.testing.assert_allclose(model.decision_function(X), np.mean(expected, 0), atol=5e-3)


@pytest.mark.parametrize(("weight", "theirs"), [("balanced", "balanced"), (6, {0: 1, 1: 6})])
def test_biased_svm_is_libsvm_with_class_weights(weight, theirs, device):
    X, labelled, _ = partly_labelled(gap=2)
    expected = sklearn.svm.SVC(C=0.5, class_weight=theirs).fit(X, labelled.astype(int)).decision_function(X)
    ours = BiasedSVM(0.5, positive_weight=weight, device=device).fit(X, labelled).decision_function(X)
    np.testing.assert_allclose(ours, expected, atol=5e-3)


@pytest.mark.parametrize("frequency", [0.25, 0.7])
def test_elkan_noto_recovers_the_label_frequency_and_the_share_of_positives(frequency, device):
    X, labelled, truth = partly_labelled(2000, frequency, gap=7)
    model = ElkanNoto(random_state=0, device=device).fit(X, labelled)
    assert model.label_frequency_ == pytest.approx(frequency, abs=0.05)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(truth.mean(), abs=0.04)


@pytest.mark.parametrize("learner", LEARNERS)
def test_one_labelled_sample_is_enough(learner):
    X, _, truth = partly_labelled(60)
    assert np.isfinite(clone(learner).fit(X, np.arange(60) == truth.argmax()).predict_proba(X)).all()


def test_bad_input():
    X, y, _ = blobs()
    with pytest.raises(TorchrsError, match="higher of two codes"):
        BaggingPU().fit(X, y)
    wrong = BaggingPU(0), BaggingPU(max_samples=0.5), ElkanNoto(cv=1), BiasedSVM(positive_weight=0), BiasedSVM(-1)
    for learner, name in zip(wrong, ("n_estimators", "max_samples", "cv", "positive_weight", "C"), strict=True):
        with pytest.raises(TorchrsError, match=f"^{name} must"):
            learner.fit(X, y > 0)
