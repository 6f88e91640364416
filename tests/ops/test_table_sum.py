import numpy as np
import pytest
import torch

from torchrs.ops.table_sum import TableSum


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("samples", "graphs", "width"), [(1, 1, 1), (131, 3, 1), (1100, 1, 19)])
def test_table_sum(body, dtype, samples, graphs, width):
    random = np.random.default_rng(0)
    # Tenths often lie on a cut, or a float32 rounding away from it.
    features = torch.tensor(random.integers(-3, 12, (samples, 4)) / 10, dtype=dtype)
    cuts = np.array([[0.1, 0.3, 0.7], [0.5, 0.9, np.inf], [np.inf] * 3, [-0.1, 0, 0.2]])
    members, strides = random.integers(0, 4, (graphs, 3, 2)), random.integers(0, 5, (graphs, 3, 2))
    offsets, table = random.integers(0, 6, (graphs, 3)), random.normal(size=(30, width))
    bins = (features.double().numpy()[:, :, None] >= cuts).sum(2)
    expected = table[offsets + (bins[:, members] * strides).sum(3)].sum(2).reshape(samples, -1)

    lookup = TableSum(*(torch.tensor(a, device=body) for a in (cuts, members, strides, offsets, table)))
    np.testing.assert_allclose(lookup(features.to(body)).cpu(), expected, atol=1e-5)
