import numpy as np
import pytest
import torch
from scipy import special

from torchrs.ops.softmax import first_highest, softmax


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("samples", "classes"), [(1, 1), (67, 2), (2100, 19)])
def test_softmax(body, samples, classes, dtype, planar):
    random = np.random.default_rng(classes)
    # Whole numbers tie often.
    scores, offsets = random.integers(-9, 9, (samples, classes)), random.integers(-2, 2, classes)
    given = [torch.tensor(part, dtype=dtype, device=body) for part in (scores, offsets)]
    given[0] = given[0].T.contiguous().T if planar else given[0]
    winners, shares, doubtful = (part.cpu() for part in softmax(*given, 1e-5))
    assert (shares.T if planar else shares).is_contiguous()
    sums = scores + offsets
    np.testing.assert_array_equal(winners, sums.argmax(1))
    np.testing.assert_allclose(shares, special.softmax(sums, 1), rtol=1e-5)
    np.testing.assert_array_equal(doubtful, (sums == sums.max(1, keepdims=True)).sum(1) > 1)
    assert softmax(*given, None)[0].tolist() == winners.tolist()


def test_scores_that_are_not_finite(body):
    scores = torch.tensor([[np.nan, 0, 5], [-np.inf, np.nan, 5], [np.inf, 1, np.inf], [0, -200, 0]], device=body)
    winners, shares, _ = softmax(scores, torch.tensor([0.25, 0.75, 0], device=body).log(), 1e-5)
    assert winners.tolist() == [1, 1, 0, 0]
    np.testing.assert_allclose(shares.cpu(), [[0, 1, 0], [0.25, 0.75, 0], [1, 0, 0], [1, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 5), (512, 9), (3, 4, 50), (4, 1), (3, 0)])
def test_first_highest_is_the_arg_max(device, shape):
    scores = np.random.default_rng(0).integers(0, 4, shape).astype(np.float32)
    np.testing.assert_array_equal(first_highest(torch.tensor(scores, device=device)).cpu(), scores.argmax(0))
