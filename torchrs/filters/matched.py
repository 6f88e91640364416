"""Matched filters: a hierarchy of kernels whose coefficients a particle swarm chooses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_choice, check_number, check_shape
from torchrs.core.folds import thin
from torchrs.core.memory import cache_budget
from torchrs.filters.banks import RawBank, SymmetricBank
from torchrs.filters.chips import Chip, select, spectra
from torchrs.filters.components import project
from torchrs.filters.fitness import FITNESSES, make_fitness
from torchrs.filters.module import MatchedFiltersModule
from torchrs.filters.separability import class_numbers
from torchrs.filters.swarm import particle_swarm
from torchrs.filters.windowed import WindowedStep

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MatchedFilters(WindowedStep):
    """Responses of 2D kernels of growing size, fitted to the classes by particle swarm optimisation.

    Args:
        windows: the odd side of the kernel at each level of the hierarchy.
        form: "symmetric" searches kernels between a box and a Gaussian together with spectral detectors, and adds
            local energies. "raw" searches every coefficient, as the paper does, and gives the responses alone.
        fitness: "svm-accuracy" is the cross-validated accuracy of an SVM, and "svm" the same with each sample
            counted by its margin. "bhattacharyya" is the distance between the classes.
        n_components: the most principal components to filter.
        n_detectors: the spectral detectors of the symmetric form.
        particles, iterations: the size and the length of the search. With 0 iterations the best start is kept.
        search_samples: about the most training pixels on which particles are scored.
        random_state: seeds the swarm.

    Attributes:
        position_: the best particle.
        history_: (iterations + 1,) the best fitness in the starting swarm and after each iteration.
    """

    LEARNS_CLASSES = True

    def __init__(
        self,
        windows: int | Sequence[int] = (3, 7, 15, 31, 63),
        *,
        form: str = "symmetric",
        fitness: str = "svm",
        n_components: int = 8,
        n_detectors: int = 4,
        particles: int = 12,
        iterations: int = 20,
        search_samples: int = 2000,
        random_state: Any = 0,
        device: Device = "auto",
    ) -> None:
        self.windows = windows
        self.form = form
        self.fitness = fitness
        self.n_components = n_components
        self.n_detectors = n_detectors
        self.particles = particles
        self.iterations = iterations
        self.search_samples = search_samples
        self.random_state = random_state
        self.device = device

    @property
    def halo(self) -> int:
        # The detail filter looks one pixel beyond the largest kernel.
        return max(self._sizes()) // 2 + 1

    def _bank(self) -> RawBank | SymmetricBank:
        check_choice("form", self.form, ("symmetric", "raw"))
        check_number("n_detectors", self.n_detectors, 0, 64, whole=True)
        if self.form == "raw":
            return RawBank(self._sizes(), len(self.projection_))
        return SymmetricBank(self._sizes(), len(self.projection_), self.n_detectors)

    def _fit(self, chips: list[Chip], y: np.ndarray | None, groups: np.ndarray | None) -> None:
        check_choice("fitness", self.fitness, FITNESSES)
        check_number("particles", self.particles, 1, 1024, whole=True)
        check_number("search_samples", self.search_samples, 10, whole=True)
        device = chips[0].image.device
        random = check_random_state(self.random_state)
        labels = class_numbers(y, "MatchedFilters", device)
        super()._fit(chips, y, groups)
        bank = self._bank()
        chosen = thin(to_numpy(labels), self.search_samples)
        raw_patch_bytes = 8 * len(chosen) * (bank.channels + 1) * bank.dimensions
        if self.form == "raw" and raw_patch_bytes > cache_budget(device):
            raise TorchrsError("The raw form's patches would not fit in memory. Lower windows or search_samples.")

        chips = select(chips, chosen)
        own_channels = self._channels_at(chips)
        filtered = bank.scorer(chip._replace(image=project(chip.image, chip.valid, self.projection_)) for chip in chips)
        score = make_fitness(self.fitness, labels[chosen], None if groups is None else groups[chosen])

        def fitness(positions: Tensor) -> Tensor:
            return score(torch.cat([own_channels.expand(len(positions), -1, -1), filtered(positions)], 2))

        start = to_tensor(bank.start(self.particles, random), device, torch.float32)
        result = particle_swarm(fitness, start, self.iterations, bounds=(-1, 1), random_state=random, device=device)
        self.position_ = to_numpy(result.best.clone())
        self.history_ = to_numpy(result.scores)

    def _channels_at(self, chips: Sequence[Chip]) -> Tensor:
        """(samples, channels) of the training pixels, in y's order."""
        one_row = spectra(chips).T[:, None]
        valid = torch.ones_like(one_row[0], dtype=torch.bool)
        return project(one_row, valid, self.projection_).flatten(1).T.contiguous()

    def _position(self, device: torch.device) -> Tensor:
        check_is_fitted(self)
        check_shape("position_", self.position_, (self._bank().dimensions,))
        return to_tensor(self.position_, device, torch.float32)

    @property
    def kernels_(self) -> list[np.ndarray]:
        """The (size, size) kernel of each level."""
        position = self._position(torch.device("cpu"))
        return [to_numpy(kernel) for kernel in self._bank().kernels(position)]

    def fill(self, image: Tensor, valid: Tensor, out: Tensor) -> None:
        position = self._position(image.device)
        channels = project(image, valid, self.projection_)
        levels = out.unflatten(0, (len(self._sizes()), -1))
        self._bank().layers(channels, valid, position, levels)

    def to_module(self) -> MatchedFiltersModule:
        """The fitted filters as a `torch.nn.Module` of `Conv2d` layers that gives what `transform` does.

        It is on the CPU, and has its own trainable copy of the weights.
        """
        cpu = torch.device("cpu")
        position = self._position(cpu)
        return MatchedFiltersModule(to_tensor(self.projection_, cpu, torch.float64), self._bank(), position)

    def feature_names(self, input_names: Sequence[str]) -> list[str]:
        return self._bank().names(self._channel_names())

    def plot(self) -> "Figure":
        """A Matplotlib figure of the kernels above the convergence curve."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        kernels = self.kernels_
        figure = Figure(figsize=(max(6, 1.8 * len(kernels)), 5), layout="constrained")
        grid = figure.add_gridspec(2, len(kernels))
        for level, kernel in enumerate(kernels):
            axes = figure.add_subplot(grid[0, level])
            peak = np.abs(kernel).max()
            axes.imshow(kernel, cmap="RdBu_r", vmin=-peak, vmax=peak)
            axes.set(title=f"{len(kernel)} x {len(kernel)}", xticks=[], yticks=[])
        curve = figure.add_subplot(grid[1, :], xlabel="Iteration", ylabel=f"Best fitness ({self.fitness})")
        curve.plot(self.history_, marker=".")
        curve.xaxis.set_major_locator(MaxNLocator(integer=True))
        return figure
