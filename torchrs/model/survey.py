"""All that the default model needs of its training scenes, from one pass over the surroundings of the samples."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.filters.nodes import Corners, NodeLattice
from torchrs.filters.pyramid import Pyramid
from torchrs.samples.probes import Probes
from torchrs.samples.samples import Samples


class Survey(NamedTuple):
    """Some probes' own bands, and the nodes around them. It is on the host, and holds zeros at nodata."""

    valid: Tensor  # (probes,)
    bands: Tensor  # (probes, bands)
    corners: Corners
    nodes: Tensor  # (nodes, features)

    @classmethod
    def of(cls, samples: Samples, probes: Probes, pyramid: Pyramid, device: torch.device) -> "Survey":
        valid = torch.zeros(probes.size, dtype=torch.bool, device="cpu")
        bands = torch.zeros(probes.size, samples.X.shape[1], device="cpu")
        corners = Corners(bands.new_zeros(probes.size, 4, dtype=torch.int32), bands.new_zeros(probes.size, 4))
        tables = []
        count = 0
        for on_host in probes.chips(samples, pyramid.halo):
            own = on_host.samples
            valid[own] = True
            bands[own] = on_host.pick(on_host.image)
            chip = on_host.to(device)
            lattice = NodeLattice(chip.valid.shape, chip.origin)
            features, has_data = pyramid.describe(chip.image, chip.valid, lattice)
            around = lattice.corners(chip.rows, chip.cols, has_data)
            used, rows = _distinct(around.nodes, has_data.numel())
            tables.append(features.flatten(1).index_select(1, used).T.cpu())
            corners.nodes[own] = (rows + count).int().cpu()
            corners.weights[own] = around.weights.cpu()
            count += len(used)
        return cls(valid, bands, corners, torch.cat(tables))

    def part(self, probes: slice) -> "Survey":
        """Some of the probes, with only their own nodes."""
        used, rows = _distinct(self.corners.nodes[probes], len(self.nodes))
        corners = Corners(rows, self.corners.weights[probes])
        return Survey(self.valid[probes], self.bands[probes], corners, self.nodes[used])

    def features(self) -> Tensor:
        """(probes, features) interpolated between the nodes."""
        return self.corners.blend(self.nodes)


def _distinct(numbers: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """`unique` with its inverse, for numbers below a limit and without sorting."""
    is_used = torch.zeros(limit, dtype=torch.bool, device=numbers.device)
    is_used[numbers] = True
    return is_used.nonzero()[:, 0], is_used.cumsum(0).sub_(1)[numbers]
