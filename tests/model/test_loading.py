"""Where a model is tried as it is loaded."""

import sys

import numpy as np
import pytest
import torch

import torchrs
from torchrs.api.models import as_model
from torchrs.model import rehearsal
from torchrs.ops.proof import OPS

GPU = torch.device("cuda", 0)


@pytest.fixture
def model(job):
    model = torchrs.train("scene.tif", "labels.gpkg", "id", method="mlc", features="select", folds=0, device="cpu")
    model.save("model")
    return model


@pytest.fixture
def placed(model, interpreter, monkeypatch):
    """Mock a proven GPU, whose bodies run in Triton's interpreter. The value lists where the pixels went."""
    devices = []
    to_tensor = rehearsal.to_tensor

    def place(values, device, dtype):
        devices.append(device)
        return to_tensor(values, torch.device("cpu"), dtype)

    monkeypatch.setattr(rehearsal, "to_tensor", place)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("torchrs.core.device.find_fault", lambda _: None)
    for op in OPS:
        monkeypatch.setitem(sys.modules, f"torchrs.ops.{op}.cpu", None)
    return devices


def test_a_gpu_user_needs_no_cpu_kernel(model, placed):
    loaded = torchrs.load("model")
    assert (loaded.digest(), placed) == (model.digest(), [])
    as_model(loaded, "auto")
    as_model(loaded, "auto")
    torchrs.load("model", device="cuda:1,cuda:0")
    assert placed == [GPU, torch.device("cuda", 1)]


def test_the_gpu_is_left_alone_unless_it_is_asked_for(placed, monkeypatch):
    monkeypatch.setattr("torchrs.core.device.find_fault", lambda _: pytest.fail("the GPU was proved"))
    torchrs.load("model")
    torchrs.info("model")
    torchrs.load("model", device="cpu")
    assert placed == [torch.device("cpu")]


USES = {
    "job": lambda loaded: as_model(loaded, "auto"),
    "predict": lambda loaded: loaded.predict(loaded.bands.mean[None]),
    "predict_proba": lambda loaded: loaded.predict_proba(loaded.bands.mean[None]),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("damage", ["index", "shape", "number"])
def test_damage_is_explained_on_a_gpu_too(model, placed, damage, use):
    if damage == "index":
        model.pipeline.stack.spectral_[0].bands_[0] = 99
    elif damage == "shape":
        model.estimator.means_ = model.estimator.means_[:, :-1]
    else:
        model.estimator.covariances_ = np.full_like(model.estimator.covariances_, np.nan)
    model.save("damaged")
    with pytest.raises(torchrs.TorchrsError, match="damaged"):
        USES[use](torchrs.load("damaged"))
    assert set(placed) <= {GPU}


def test_a_model_is_tried_on_the_gpu_that_holds_the_scene(placed, monkeypatch):
    monkeypatch.setattr("torchrs.tiles.engine.Run.devices", lambda *_: [torch.device("cuda", 1)])
    monkeypatch.setattr("torchrs.tiles.engine.Run.describe", lambda *_: "the second GPU")
    monkeypatch.setattr("torchrs.api.reporting.Reporting.map_and_report", lambda *_: None)
    torchrs.predict("model", "scene.tif")
    assert placed == [torch.device("cuda", 1)]


def test_a_full_gpu_is_not_called_a_damaged_file(placed, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(rehearsal, "to_tensor", fail)
    with pytest.raises(torchrs.TorchrsError, match="GPU is out of memory"):
        torchrs.load("model", device="auto")


INDEXINGS = {
    "getitem": lambda values, rows: values[rows, None],
    "getitem of a list": lambda values, rows: values[rows.tolist()],
    "setitem": lambda values, rows: values.__setitem__(rows, 1.0),
    "index_select": lambda values, rows: torch.index_select(values, 0, index=rows),
    "index_add_": lambda values, rows: values.index_add_(0, rows, torch.ones(1)),
    "gather": lambda values, rows: values.gather(0, rows),
    "scatter_": lambda values, rows: values.scatter_(0, rows, 1.0),
    "take": lambda values, rows: values.take(rows),
}


@pytest.mark.parametrize("name", INDEXINGS)
def test_a_wrong_index_never_reaches_the_gpu(name):
    reached = []

    class OnGPU(torch.Tensor):
        is_cuda = True

        def to(self, *_, **__):
            return torch.tensor(self.tolist())

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function.__name__.strip("_") == name.split()[0].strip("_"):
                reached.append(name)
            return super().__torch_function__(function, types, args, kwargs)

    values = torch.zeros(3).as_subclass(OnGPU)
    with rehearsal._IndicesTriedOnHost():
        with pytest.raises((IndexError, RuntimeError)):
            INDEXINGS[name](values, torch.tensor([3]))
        assert reached == []
        INDEXINGS[name](values, torch.tensor([2]))
    assert reached == [name]
    assert sum(values.tolist()) <= 1


@pytest.fixture
def default_model(job):
    torchrs.train("scene.tif", "labels.gpkg", "id", folds=0, per_class=20, device="cpu").save("default")


def test_nor_does_the_default_model_need_a_cpu_kernel(default_model, placed):
    assert torchrs.load("default", device="auto").context is not None
    assert placed == [GPU]
