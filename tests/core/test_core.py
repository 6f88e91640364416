import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from torchrs.core.device import resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.core.estimator import favour_winners
from torchrs.core.files import check_outputs, replacing
from torchrs.core.folds import best_on_grid, grouped_splits, thin
from torchrs.core.memory import chunks


@pytest.mark.parametrize(("name", "message"), [("cuda:99", "not available"), ("gpu", "Unknown"), ("cuda:x", "Unknown")])
def test_an_absent_device_is_an_error(name, message):
    with pytest.raises(TorchrsError, match=message):
        resolve_device(name)


@pytest.mark.parametrize("seed", range(10))
def test_folds_keep_groups_whole_and_every_class_in_training(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 14, 200)
    labels = np.where(random.random(200) < 0.02, random.integers(0, 6, 200), groups % 5)
    labels[groups == 13] = 9
    splits = grouped_splits(labels, groups, 4)
    tested = np.concatenate([test for _, test in splits])
    assert len(splits) == 4
    assert len(tested) == len(set(tested)) > 100
    assert 9 not in labels[tested]
    for train, test in splits:
        assert not set(groups[train]) & set(groups[test])
        assert set(labels[train]) == set(labels)


def test_thinning_loses_no_class():
    labels = np.r_[np.zeros(5000), 1, np.full(5000, 2)]
    assert np.bincount(labels[thin(labels, 100)].astype(int)).tolist() == pytest.approx([50, 1, 50], abs=1)


def test_ties_on_a_grid_go_to_the_middle_of_the_plateau():
    scores = np.ones((5, 5))
    assert best_on_grid(scores) == (2, 2)
    scores[:, :2] = 0.5
    assert best_on_grid(scores) == (2, 3)


@pytest.mark.parametrize("seed", range(5))
def test_favouring_a_winner_is_the_smallest_change(seed):
    shares = np.random.default_rng(seed).dirichlet(np.ones(5))
    constraints = [{"type": "eq", "fun": lambda p: p.sum() - 1}, {"type": "ineq", "fun": lambda p: p[2] - p}]
    nearest = minimize(lambda p: np.sum((p - shares) ** 2), shares, constraints=constraints, tol=1e-12).x
    result = favour_winners(torch.tensor(shares[None]).float(), torch.tensor([2]))[0]
    assert result.argmax() == 2
    np.testing.assert_allclose(result, nearest, atol=1e-4)


@pytest.mark.parametrize(("items", "size"), [(0, 1), (1, 999), (101, 10), (7, 1)])
def test_chunks_cover_everything_within_the_budget(items, size):
    parts = [range(items)[chunk] for chunk in chunks(items, size, torch.device("cpu"), 100)]
    assert [item for part in parts for item in part] == list(range(items))
    assert all(len(part) == 1 or len(part) * size <= 100 for part in parts)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")

    def fail():
        with replacing(tmp_path / "a", overwrite=True) as partial:
            partial.write_text("new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]


def test_a_file_that_appears_during_the_work_is_not_replaced(tmp_path):
    def race():
        with replacing(tmp_path / "a", overwrite=False) as partial:
            partial.write_text("ours")
            (tmp_path / "a").write_text("theirs")

    with pytest.raises(TorchrsError, match="already exists"):
        race()
    assert (tmp_path / "a").read_text() == "theirs"


def test_an_input_is_recognised_through_a_link(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "b").symlink_to("a")
    with pytest.raises(TorchrsError, match="also an input"):
        check_outputs([tmp_path / "b"], True, [tmp_path / "a"])
