"""Model files that were altered, and given a valid checksum again."""

import json
import random
import warnings

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from networks import tiny_network
from scenes import box, read_raster, stripes, training_polygons, write_raster, write_vectors

import torchrs
from torchrs.core.state import checksum
from torchrs.model.registry import AUTOMATIC, CLUSTERERS, FEATURES, METHODS, SMOOTHERS, tags_of

VALUES = (None, -1, 0, 3, 2**40, 0.5, True, "word", [], [[1]], {"float": "nan"}, {"array": "0"}, {"tuple": []})
ARRAY_CHANGES = {
    "shorter": lambda array: array[:-1],
    "narrower": lambda array: array[..., :-1],
    "longer": lambda array: np.concatenate([array, array]),
    "empty": lambda array: array[:0],
    "flat": lambda array: array.ravel(),
    "nested": lambda array: array[None],
    "transposed": lambda array: array.T,
    "reversed": lambda array: array[::-1],
    "zero": np.zeros_like,
    **{f"as {kind}": lambda array, kind=kind: array.astype(kind) for kind in ("?", "u1", "i4", "f2", "f8")},
    **{
        f"last is {value}": lambda array, value=value: (
            np.append(array.flat[:-1], value).astype(array.dtype).reshape(array.shape)
        )
        for value in (-7, 2**20, np.nan)
    },
}


def places(node, path=()):
    """The path to everything in a description."""
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def alter(source, target, seed):
    """Change one array, or change or drop one entry of the description, and say what was done."""
    with safetensors.safe_open(source, "numpy") as file:
        header = json.loads(file.metadata()["torchrs"])
    arrays, description, draw = safetensors.numpy.load_file(source), json.loads(header["model"]), random.Random(seed)
    # Half of the changes are to the fitted state, which is what compiled loops read.
    paths = [path for path in places(description) if seed % 2 or "fitted" in path]
    of_array = draw.random() < 0.6
    *above, key = draw.choice([path for path in paths if not of_array or path[-1] == "array"])
    owner = description
    for step in above:
        owner = owner[step]
    if of_array:
        change = draw.choice(list(ARRAY_CHANGES))
        with np.errstate(all="ignore"):
            arrays[owner[key]] = np.array(ARRAY_CHANGES[change](arrays[owner[key]]), order="C")
    elif draw.random() < 0.2:
        change = "dropped"
        del owner[key]
    else:
        change = owner[key] = draw.choice(VALUES)
    header["model"] = json.dumps(description)
    header["sha256"] = checksum(header["model"], arrays)
    safetensors.numpy.save_file(arrays, target, {"torchrs": json.dumps(header)})
    return f"{[*above, key]}: {change}"


def save_model(name):
    """Train on a scene whose classes overlap, so that every route of a method is taken."""
    image = stripes(noise=400)[0]
    write_raster("noisy.tif", image)
    write_raster("strip.tif", image[:, :6, ::3])
    labels = training_polygons("labels.gpkg")
    if name in CLUSTERERS:
        model, _ = torchrs.cluster("noisy.tif", "clusters.tif", method=name, samples=300)
    elif name == "indices":
        model = torchrs.train("noisy.tif", labels, "id", method="mlc", index="ratio=b1/b2", folds=0, per_class=30)
    elif name == "pretrained":
        params = {"pretrained.weights": tiny_network("./network"), "pretrained.bands": (3, 2, 1)}
        model = torchrs.train("noisy.tif", labels, "id", method="mlc", features=name, params=params, folds=0)
    elif name in SMOOTHERS:
        model = torchrs.train("noisy.tif", labels, "id", method="mlc", smooth=name, folds=2, per_class=30)
    elif name == AUTOMATIC:
        model = torchrs.train("noisy.tif", labels, "id", also=[("noisy.tif", labels)], folds=2, per_class=30)
    elif name in FEATURES:
        model = torchrs.train("noisy.tif", labels, "id", method="mlc", features=name, folds=0, per_class=30)
    else:
        if tags_of(name).learns_from_positives:
            labels = write_vectors("one.gpkg", [box(2, 5, 5, 6)], id=[3])
        model = torchrs.train("noisy.tif", labels, "id", method=name, folds=2 * (name == "mlc"), per_class=30)
    model.save("model")


def use(path):
    """Describe a model and map with it. Returns whether it was accepted."""
    try:
        with warnings.catch_warnings(action="ignore"):
            model = torchrs.load(path, device="cpu")
            json.dumps(model.summary())
            torchrs.predict(model, "strip.tif", "map.tif", proba="proba.tif", overwrite=True, device="cpu")
    except torchrs.TorchrsError:
        return False
    assert np.isin(read_raster("map.tif"), [0, 255, *model.codes]).all()
    assert read_raster("proba.tif").shape == (len(model.codes), 6, 30)
    return True


@pytest.mark.parametrize("name", [AUTOMATIC, *METHODS, *CLUSTERERS, *FEATURES, *SMOOTHERS])
def test_an_altered_model_is_refused_or_makes_a_valid_map(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(name)
    assert use("model")
    accepted = []
    for seed in range(40):
        print(alter("model", "altered", seed))
        accepted.append(use("altered"))
    assert not all(accepted)
