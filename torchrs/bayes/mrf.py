"""A Potts prior over any classifier's probabilities.

A map x has the energy  sum_i -log p_i(x_i) + sum_(i, j) w_ij [x_i != x_j],  over pixels i and pairs of horizontal,
vertical and diagonal neighbours. Both solvers visit one colour class at a time and compute, for its pixels,

    field_i(c) = log p_i(c) + sum_j w_ij belief_j(c).

Mean field sets the belief to softmax(field / T); annealing draws one class from that distribution. After
cooling, a last sweep at T = 1 draws nothing, so that both end with probabilities.

That energy erases thin lines, whose every pixel pays for two borders. So the pixels of lines that the classifier is
sure of get their own probabilities back at the end, wherever smoothing has made their class less likely.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.bayes.lines import HALO as LINES_HALO
from torchrs.bayes.lines import sure_lines
from torchrs.bayes.smoothing import Smoother
from torchrs.core.arrays import Array, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.core.memory import chunks, large_empty
from torchrs.ops.potts import NEIGHBOURS, Update, potts_updates
from torchrs.ops.potts.fields import colour_class, to_field, write_planes

# The share of the uniform distribution that is mixed into the probabilities. It bounds what one pixel's evidence
# can weigh, so that one strength serves calibrated and over-confident classifiers, and exact zeros.
DOUBT = 0.01
MAX_HALO = 32
# The parities of a pixel's row and column in the scene. In this order each parity changes only twice a sweep, so
# a sweep carries a pixel's influence two pixels at most.
_COLOURS = ((0, 0), (0, 1), (1, 1), (1, 0))
_LOW_BITS = 0xFFFFFFFF

Origin = tuple[int, int]


class _Schedule(NamedTuple):
    """A solver's default number of sweeps, and the temperatures between which it cools."""

    sweeps: int
    hottest: float
    coldest: float


_SCHEDULES = {"mean-field": _Schedule(15, 3.0, 1.0), "anneal": _Schedule(100, 2.0, 0.25)}


def band_contrast(image: Array, valid: Tensor) -> Tensor:
    """(neighbours, rows, cols) mean squared differences of the bands between each pixel and its neighbours."""
    rows, cols = valid.shape
    # In float64, so that the sum does not depend on how the bands fall into chunks.
    total = valid.new_zeros(len(NEIGHBOURS), rows, cols, dtype=torch.float64)
    for some in chunks(len(image), 16 * valid.numel(), valid.device):
        bands = to_tensor(image[some], valid.device, torch.float32).where(valid, 0)
        if not bands.isfinite().all():
            raise TorchrsError("image is not finite at some pixels. Mark nodata with `valid`.")
        padded = pad(bands, (1, 1, 1, 1))
        for sums, (down, right) in zip(total, NEIGHBOURS, strict=True):
            neighbours = padded.narrow(1, 1 + down, rows).narrow(2, 1 + right, cols)
            sums += (neighbours - bands).square_().sum(0, dtype=torch.float64)
    return total.div_(len(image)).float()


def _doubted(probabilities: Tensor, classes: int) -> Tensor:
    """Probabilities with a little of the uniform distribution mixed in."""
    doubted = large_empty(probabilities.shape, probabilities.dtype, probabilities.device)
    return torch.mul(probabilities, 1 - DOUBT, out=doubted).add_(DOUBT / classes)


def _scramble(keys: Any) -> Any:
    """A 32-bit hash of integers. Its products stay inside int64."""
    keys = (keys + 0x9E3779B9) & _LOW_BITS
    for _ in range(2):
        keys = ((keys ^ (keys >> 16)) * 0x45D9F3B) & _LOW_BITS
    return keys ^ (keys >> 16)


def scene_noise(rows: Tensor, cols: Tensor, seed: int, sweep: int) -> Tensor:
    """Uniform numbers in [0, 1) that depend on nothing but the arguments, so that overlapping tiles draw the same."""
    keys = _scramble(seed)
    for part in (sweep, rows, cols):
        keys = _scramble(keys + part)
    return (keys >> 8).float() / (1 << 24)


def draw(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Overwrite (classes, rows, cols) with one-hot draws from it, by inverting the cumulative distribution."""
    for c in range(1, len(probabilities)):
        probabilities[c] += probabilities[c - 1]
    reached = probabilities.gt_(uniform)
    reached[-1] = 1
    for c in range(len(reached) - 1, 0, -1):
        reached[c] -= reached[c - 1]
    return reached


class MRF(Smoother):
    """Smooths class probabilities with a Markov random field in which neighbours tend to share a class.

    Args:
        strength: the cost of two side-by-side pixels that differ, in nats. A diagonal pair costs 1 / sqrt(2) of it.
        solver: "mean-field" is deterministic; "anneal" is simulated annealing with a Gibbs sampler.
        edges: how much a difference between neighbours in `image` weakens their bond. 0 ignores the image.
        sweeps: passes over the pixels. By default 15 for mean field and 100 for annealing.
        random_state: the seed of annealing. None counts as 0, since all tiles must draw the same numbers.
        keep_lines: whether roads, streams and other thin lines of confident pixels are left as they are.
    """

    def __init__(
        self,
        strength: float = 1.5,
        solver: str = "mean-field",
        edges: float = 0.0,
        sweeps: int | None = None,
        random_state: int | None = 0,
        device: Device = "auto",
        keep_lines: bool = True,
    ) -> None:
        self.strength = strength
        self.solver = solver
        self.edges = edges
        self.sweeps = sweeps
        self.random_state = random_state
        self.device = device
        self.keep_lines = keep_lines

    @property
    def halo(self) -> int:
        """It covers all influence up to 15 sweeps. What more sweeps carry further is left out."""
        sweeps = len(self._cooling()) + 1
        reach = min(2 * sweeps + 1, MAX_HALO)
        return max(reach, LINES_HALO) if self.keep_lines else reach

    def _cooling(self) -> list[float]:
        """Check the parameters, and give the temperature of each sweep but the last."""
        check_number("strength", self.strength, 0, 1000)
        check_number("edges", self.edges, 0, 1000)
        check_choice("solver", self.solver, _SCHEDULES)
        if self.keep_lines not in (True, False):
            raise TorchrsError(f"keep_lines must be True or False; not {self.keep_lines!r}.")
        if self.random_state is not None:
            check_number("random_state", self.random_state, 0, whole=True)
        schedule = _SCHEDULES[self.solver]
        sweeps = schedule.sweeps if self.sweeps is None else self.sweeps
        check_number("sweeps", sweeps, 1, 100_000, whole=True)
        return np.geomspace(schedule.hottest, schedule.coldest, sweeps - 1).tolist()

    def _weights(self, image: Any, valid: Tensor) -> Tensor:
        """w_ij as a field of the neighbours, or as (neighbours,) without edges."""
        bonds = [self.strength / math.hypot(*offset) for offset in NEIGHBOURS]
        weights = valid.new_tensor(bonds, dtype=torch.float32)
        if not self.edges:
            return weights
        shape = tuple(np.shape(image))
        if shape[1:] != valid.shape or shape[0] == 0:
            raise TorchrsError(
                f"edges={self.edges} needs an image of shape (bands, {len(valid)}, {valid.shape[1]}); got"
                f" {'none' if image is None else shape}. Pass the standardised bands, or set edges=0."
            )
        return to_field(weights[:, None, None] / (1 + self.edges * band_contrast(image, valid)))

    def _smooth(self, probabilities: Tensor, valid: Tensor, image: Any, origin: Origin) -> Tensor:
        if not self.keep_lines:
            return self._solve(probabilities, valid, image, origin)
        rows, cols = sure_lines(probabilities, valid).nonzero(as_tuple=True)
        before = _doubted(probabilities[:, rows, cols], len(probabilities))
        smoothed = self._solve(probabilities, valid, image, origin)
        after = smoothed[:, rows, cols]
        line_class = before.argmax(0, keepdim=True)
        weakened = after.gather(0, line_class) < before.gather(0, line_class)
        smoothed[:, rows, cols] = before.where(weakened, after)
        return smoothed

    def _solve(self, probabilities: Tensor, valid: Tensor, image: Any, origin: Origin) -> Tensor:
        """Lower the Potts energy, and overwrite the probabilities with the result."""
        beliefs = to_field(probabilities)
        evidence = _doubted(beliefs, len(probabilities)).log_()
        present = to_field(valid[None].float())
        run = partial(potts_updates, beliefs, evidence, self._weights(image, valid), present, valid.shape[1])
        colours = [((row - origin[0]) % 2, (col - origin[1]) % 2) for row, col in _COLOURS]
        sweeps = [[Update(*colour, temperature) for colour in colours] for temperature in (*self._cooling(), 1.0)]
        if self.solver == "mean-field":
            run([update for sweep in sweeps for update in sweep])
            return write_planes(beliefs, probabilities)

        for number, sweep in enumerate(sweeps[:-1]):
            for update in sweep:
                run([update])
                self._draw_classes(beliefs, present, update, origin, number)
        run(sweeps[-1])
        return write_planes(beliefs, probabilities)

    def _draw_classes(self, beliefs: Tensor, present: Tensor, update: Update, origin: Origin, sweep: int) -> None:
        """Replace the beliefs that an update has set by one class each."""
        row_parity, col_parity, _ = update
        own = colour_class(beliefs, row_parity, col_parity)
        rows = origin[0] + row_parity + 2 * torch.arange(own.shape[1], device=own.device)
        cols = origin[1] + col_parity + 2 * torch.arange(own.shape[2], device=own.device)
        noise = scene_noise(rows[:, None], cols, int(self.random_state or 0), sweep)
        draw(own, noise).mul_(colour_class(present, row_parity, col_parity))
