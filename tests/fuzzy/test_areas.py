import numpy as np
import pytest
import torch

from torchrs.core.errors import TorchrsError
from torchrs.fuzzy import alpha_cuts


def test_cuts_of_a_pure_a_mixed_and_a_vague_pixel(device):
    memberships = torch.tensor([[0.75, 0.25, 0], [0.1, 0.5, 0.4], [0.34, 0.33, 0.33]], device=device)
    for alpha in (0.25, 0.75):
        lower, upper = alpha_cuts(memberships, alpha)
        assert lower.tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0]]
        assert upper.tolist() == [[1, 0, 0], [0, 1, 1], [1, 1, 1]]


@pytest.mark.parametrize("classes", [1, 2, 12])
def test_cuts_bracket_the_crisp_map_and_nest(classes):
    random = np.random.default_rng(classes)
    memberships = torch.tensor(random.multinomial(8, np.ones(classes) / classes, 500) / 8)
    inner = outer = torch.tensor(np.eye(classes, dtype=bool)[memberships.argmax(1)])
    for alpha in np.linspace(0.5, 1, 9):
        lower, upper = alpha_cuts(memberships, alpha)
        assert (lower <= inner).all()
        assert (outer <= upper).all()
        inner, outer = lower, upper
    assert torch.equal(inner, memberships == 1)
    assert torch.equal(outer, memberships > 0)


def test_bad_input():
    with pytest.raises(TorchrsError, match="alpha"):
        alpha_cuts(torch.ones(2, 2), 1.5)
    with pytest.raises(TorchrsError, match="samples, classes"):
        alpha_cuts(torch.ones(2), 0.5)
