"""What a GPU needs of the calls to PyTorch: no more of them for more problems, and no rounded products."""

import numpy as np
import pytest
import torch
from support import blobs
from torch.utils._python_dispatch import TorchDispatchMode

from torchrs import bayes, filters, fuzzy, local, pu, svm


class Calls(TorchDispatchMode):
    count = float32_products = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.count += 1
        result = function(*arguments, **(keywords or {}))
        self.float32_products += (
            function.__name__.split(".")[0].rstrip("_").endswith("mm") and result.dtype == torch.float32
        )
        return result


def classify(model, samples=480, features=4, classes=3):
    X, y, queries = blobs(samples, features, classes)
    model.set_params(device="cpu").fit(X, y).predict_proba(queries)


def swarm(particles):
    random = np.random.default_rng(0)
    image, labels = random.normal(size=(2, 40, 40)), random.integers(1, 3, (40, 40))
    filters.MatchedFilters((3, 5), particles=particles, iterations=2, search_samples=60, device="cpu").fit(
        image, labels
    )


JOBS = {
    "class pairs": lambda n: classify(svm.SVC(), classes=2 + n // 2),
    "gammas": lambda n: classify(svm.TunedSVC([1], np.geomspace(0.1, 1, n))),
    "folds": lambda n: classify(svm.TunedSVC([1], [1], cv=n)),
    "local problems": lambda n: classify(local.KNNSVM(8), samples=100 * n),
    "bags": lambda n: classify(pu.BaggingPU(n), classes=2),
    "particles": swarm,
    "Gaussians": lambda n: classify(bayes.MaximumLikelihood(), classes=n),
    "mixtures": lambda n: classify(bayes.GMMNBC(1, ridge=0), classes=n),
    "restarts": lambda n: classify(bayes.GaussianMixture(2, n_init=n, tol=1, init_params="k-means++")),
    "c-means starts": lambda n: classify(fuzzy.FuzzyCMeans(2, m=2, n_init=n, max_iter=10, tol=0)),
    "binned features": lambda n: classify(bayes.NaiveBayes(), features=n),
    "tree edges": lambda n: classify(bayes.TAN(), features=n),
    "fuzzy terms": lambda n: classify(fuzzy.FuzzyRules(2), features=n),
    "windows": lambda n: classify(bayes.PNN(), classes=n),
}


@pytest.mark.parametrize("job", JOBS)
def test_calls_do_not_grow_with_the_problems(job):
    counts = []
    for problems in (2, 16):
        with Calls() as calls:
            JOBS[job](problems)
        counts.append(calls.count)
    assert counts[1] < 1.25 * counts[0]


def test_no_product_is_rounded_though_a_script_allows_tf32():
    def count_products():
        with Calls() as calls:
            for job in JOBS.values():
                job(2)
            for model in (
                fuzzy.FuzzyCMeans(2),
                bayes.GMMUC(2),
                bayes.SelectiveNB(),
                bayes.HNBC(),
                svm.SVC(kernel="linear"),
            ):
                classify(model, samples=90)
            filters.PCA(device="cpu").fit_transform(blobs()[0])
        return calls.float32_products

    assert count_products() > 0
    torch.set_float32_matmul_precision("high")
    try:
        assert count_products() == 0
    finally:
        torch.set_float32_matmul_precision("highest")
