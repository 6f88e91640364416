import numpy as np
import pytest
import sklearn.svm
import torch
from support import blobs

from torchrs.core.errors import TorchrsError
from torchrs.ops import Kernel
from torchrs.svm import SVC, TunedSVC, halving, path, tune
from torchrs.svm.dual import MAX_STEPS, Problems
from torchrs.svm.kernels import KernelTable
from torchrs.svm.multiclass import to_signs

CS = [1.0, 4.0, 16.0, 64.0, 256.0]


@pytest.fixture
def always_halve(monkeypatch):
    monkeypatch.setattr(halving, "_FEW_SAMPLES", 0)


def one_problem(X, y, gamma, device):
    sign = to_signs(torch.tensor(y, device=device))[None]
    members = torch.arange(len(y), device=device)[None]
    problems = Problems(members, sign, torch.ones_like(sign), sign.new_tensor([gamma]))
    return KernelTable(torch.tensor(X, device=device), Kernel()), problems


def count_solves(monkeypatch):
    calls = []
    solve = path.solve
    monkeypatch.setattr(path, "solve", lambda *a, **k: calls.append(1) or solve(*a, **k))
    return calls


@pytest.mark.parametrize("carry_residuals", [False, True])
@pytest.mark.parametrize("spread", [0.5, 3])
def test_a_path_decides_as_libsvm_does_at_each_C(device, spread, carry_residuals):
    X, y, _ = blobs(200, classes=2, spread=spread)
    samples, problems = one_problem(X, y, 0.02, device)
    Cs = [16.0, 0.25, 256.0, 1.0, 16.0]
    solutions = path.solve_path(samples, problems, Cs, 1e-3, MAX_STEPS, carry_residuals=carry_residuals)
    decisions = path.decide_path(samples, problems, Cs, solutions, problems.members, 1e-3)[0].cpu()
    expected = [sklearn.svm.SVC(C=C, gamma=0.02, tol=1e-6).fit(X, y).decision_function(X) for C in Cs]
    np.testing.assert_allclose(decisions, expected, atol=0.02)


def test_separable_classes_are_not_solved_again_for_a_larger_C(device, monkeypatch):
    calls = count_solves(monkeypatch)
    X, y, _ = blobs(classes=2, spread=0.05)
    path.solve_path(*one_problem(X, y, 0.5, device), CS[1:], 1e-3, MAX_STEPS)
    assert len(calls) == 1


def test_a_problem_stalls_only_where_a_larger_C_gains_nothing(device, monkeypatch):
    monkeypatch.setattr(path, "_SLOW_STEPS", 0)
    monkeypatch.setattr(path, "_SLOW_STEPS_A_VARIABLE", 0)
    calls = count_solves(monkeypatch)
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (600, 1)).astype(np.float32)
    path.solve_path(*one_problem(X, random.random(600) < 0.3, 1, device), CS, 1e-3, MAX_STEPS, skip_stalled=True)
    assert len(calls) == 2
    calls.clear()
    path.solve_path(*one_problem(X, np.sin(6 * X[:, 0]) > 0, 1, device), CS, 1e-3, MAX_STEPS, skip_stalled=True)
    assert len(calls) == len(CS)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_problem_gets_the_choice_of_the_whole_grid(device, seed):
    X, y, _ = blobs(200, classes=4, seed=seed)
    groups = np.arange(200) // 8
    assert tune(SVC(device=device), X, y, groups) == TunedSVC(device=device).fit(X, y, groups=groups).best_params_


@pytest.mark.parametrize("budget", [None, 20_000])
@pytest.mark.parametrize(("scheme", "classes"), [("ovo", 2), ("ovo", 6), ("dag", 6), ("ovr", 4)])
def test_a_fold_marks_the_samples_that_a_fitted_svm_gets_right(device, monkeypatch, scheme, classes, budget):
    X, y, _ = blobs(240, classes=classes, spread=1.5)
    train, test = np.split(np.random.default_rng(0).permutation(240), [170])
    Cs, gammas = [0.5, 20.0], [0.05, 1.0]
    expected = [
        [SVC(C, gamma, multiclass=scheme, tol=1e-5).fit(X[train], y[train]).predict(X[test]) for gamma in gammas]
        for C in Cs
    ]
    if budget:
        monkeypatch.setattr("torchrs.core.memory._TABLE_BYTES", {device: budget})
    training, _ = TunedSVC(multiclass=scheme, device=device)._start_search(X, y, None, None)
    correct = halving._Fold(training, train, test, Cs, 1e-5, MAX_STEPS).correct(gammas)
    np.testing.assert_array_equal(correct, np.array(expected) == y[test])


@pytest.mark.parametrize("seed", range(3))
def test_halving_chooses_nearly_the_best_with_half_the_trials(device, monkeypatch, always_halve, seed):
    trials = []
    correct = halving._Fold.correct
    monkeypatch.setattr(halving._Fold, "correct", lambda fold, gammas: trials.extend(gammas) or correct(fold, gammas))
    X = np.random.default_rng(seed).uniform(-1, 1, (900, 2)).astype(np.float32)
    rings = (4 * np.hypot(*X.T)).astype(int) % 3
    groups = np.arange(900) // 10
    chosen = tune(SVC(device=device), X, rings, groups)
    whole = TunedSVC(device=device).fit(X, rings, groups=groups)
    score = whole.cv_scores_[whole.Cs_ == chosen["C"], np.isclose(whole.gammas_, chosen["gamma"])]
    assert np.median(whole.cv_scores_) < whole.best_score_ - 0.05
    assert score.item() >= whole.best_score_ - 0.01
    assert 5 <= len(trials) <= 12


def test_one_polygon_cannot_make_a_candidate_hopeless():
    alive = np.ones((2, 1), bool)
    one_polygon = np.array([[[100, 5, 5]], [[0, 5, 5]]])
    assert halving._survivors(alive, one_polygon, (0, 0)).all()
    many_polygons = np.array([[[5] * 10], [[4] * 10]])
    assert halving._survivors(alive, many_polygons, (0, 0)).tolist() == [[True], [False]]


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("fixed", ["C", "gamma"])
def test_halving_leaves_fixed_parameters_alone(device, always_halve, kernel, fixed):
    X, y, _ = blobs(spread=0.05)
    names = np.array(["water", "crop", "town"])[y]
    chosen = tune(SVC(3, 0.3, kernel=kernel, class_weight="balanced", device=device), X, names, fixed={fixed})
    assert chosen.keys() == {"C", "gamma"} - {fixed}


def test_halving_checks_its_input(always_halve):
    X, y, _ = blobs()
    with pytest.raises(TorchrsError, match="tol"):
        tune(SVC(tol=-1), X, y)
