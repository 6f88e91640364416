import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import torchrs
from torchrs import TorchrsError
from torchrs.core.state import checksum


@pytest.fixture
def saved(job):
    torchrs.train("scene.tif", "labels.gpkg", "id", params={"C": 1, "gamma": 1}, folds=2).save("model")
    return Path("model")


def rewrite(path, change):
    """Alter a model as someone who can also fix its checksum would."""
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["torchrs"])
    arrays = safetensors.numpy.load_file(path)
    change(header, arrays)
    header["sha256"] = checksum(header["model"], arrays)
    safetensors.numpy.save_file(arrays, "altered", {"torchrs": json.dumps(header)})
    return "altered"


def test_a_newer_format_asks_for_an_upgrade(saved):
    with pytest.raises(TorchrsError, match="newer torchrs"):
        torchrs.load(rewrite(saved, lambda header, _: header.update(format=99)))


@pytest.mark.parametrize(
    ("old", "new"), [('"SVC"', '"os.system"'), ('"gamma_"', '"__class__"'), ('"gamma_"', '"predict"')]
)
def test_a_file_can_name_only_known_estimators_and_fitted_attributes(saved, old, new):
    with pytest.raises(TorchrsError, match="damaged"):
        torchrs.load(rewrite(saved, lambda header, _: header.update(model=header["model"].replace(old, new))))


def test_any_damage_is_a_clear_error_or_harmless(saved):
    whole, random, expected = saved.read_bytes(), np.random.default_rng(0), torchrs.load(saved).summary()
    refused = 0
    for trial in range(300):
        damaged, at = bytearray(whole), random.integers(len(whole))
        damaged[at:] = b"" if trial % 3 == 0 else bytes([damaged[at] ^ 1 << random.integers(8)]) + damaged[at + 1 :]
        Path("damaged").write_bytes(damaged)
        try:
            assert torchrs.load("damaged").summary() == expected
        except TorchrsError:
            refused += 1
    assert refused > 290


def test_support_vectors_that_do_not_fit_never_reach_a_compiled_loop(saved):
    def cut(_, arrays):
        name = next(name for name, array in arrays.items() if array.shape[1:] == (4,))
        arrays[name] = arrays[name][:2]

    with pytest.raises(TorchrsError, match="damaged"):
        torchrs.predict(rewrite(saved, cut), "scene.tif", "map.tif")


def test_one_wrong_label_among_the_neighbours_is_found_on_loading(job):
    model = torchrs.train("scene.tif", "labels.gpkg", "id", method="knn", params={"n_neighbors": 1}, folds=0)
    model.estimator.labels_[-1] = 3
    model.save("model")
    with pytest.raises(TorchrsError, match="damaged"):
        torchrs.load("model", device="cpu")


def test_a_wrong_count_of_support_vectors_is_refused_before_it_sizes_a_table(saved):
    model = torchrs.load(saved)
    model.estimator.n_support_[-1] = 2**20
    model.save("altered")
    with pytest.raises(TorchrsError, match="support_vectors_ has shape"):
        torchrs.load("altered", device="cpu")


@pytest.mark.parametrize("method", ["svm", "rf"])
def test_the_digest_follows_what_was_learnt_and_not_the_device(job, method):
    first, same, other = (
        torchrs.train("scene.tif", "labels.gpkg", "id", method=method, folds=0, per_class=20, seed=seed)
        for seed in (0, 0, 1)
    )
    same.estimator.set_params(device="cuda:7")
    assert first.digest() == same.digest() != other.digest()
    assert not hasattr(first.estimator, "sigmoids_")


@pytest.mark.parametrize("name", ["scene.tif", "absent", "."])
def test_other_files(job, name):
    with pytest.raises(TorchrsError, match=r"not a torchrs model|Cannot read"):
        torchrs.load(name)
