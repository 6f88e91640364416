"""Data and checks that the tests of all estimators share."""

import json

import numpy as np
import torch
from sklearn.base import clone

from torchrs.core.state import decode, encode


def blobs(samples=120, features=4, classes=3, spread=1.0, seed=0):
    """Overlapping classes: X, y and as many test samples."""
    random = np.random.default_rng(seed)
    y = np.arange(2 * samples) % classes
    X = random.normal(size=(classes, features))[y] + spread * random.normal(size=(len(y), features))
    return X[:samples].astype(np.float32), y[:samples], X[samples:].astype(np.float32)


def saved_and_loaded(estimator, *nested_classes):
    arrays = {}
    text = json.dumps(encode(estimator, arrays), allow_nan=False)
    return decode(json.loads(text), arrays, {cls.__name__: cls for cls in (type(estimator), *nested_classes)})


def check_classifier(estimator, device, *nested_classes):
    """What every classifier promises, beyond scikit-learn's checks."""
    X, y, queries = blobs()
    names = np.array(["forêt", "water", "<b>"])[y]
    model = clone(estimator).set_params(device=device).fit(X, names)
    labels, probabilities = model.predict(queries), model.predict_proba(queries)
    assert np.mean(labels == names) > 0.55
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(1)], labels)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert probabilities.min() >= 0

    loaded = saved_and_loaded(model, *nested_classes).set_params(device=device)
    np.testing.assert_array_equal(loaded.predict(queries), labels)
    np.testing.assert_allclose(loaded.predict_proba(queries), probabilities, atol=1e-6)

    # Under the meta device, a tensor made without `device=` cannot mix with the inputs.
    tensors = [torch.as_tensor(array, device=device) for array in (X, y, queries)]
    with torch.device("meta"):
        model = clone(estimator).set_params(device=device).fit(*tensors[:2])
        results = model.predict(tensors[2]), model.predict_proba(tensors[2])
    assert all(result.device == tensors[2].device for result in results)
    assert np.mean(np.array(["forêt", "water", "<b>"])[results[0].cpu()] == labels) > 0.9
