"""From each pixel's own probabilities to the map's: pooling with the context, and smoothing."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrs.bayes import lines
from torchrs.core.arrays import to_tensor
from torchrs.core.errors import check_choice, check_number
from torchrs.filters.planes import Origin
from torchrs.model.bands import TrainingBands
from torchrs.model.context import Context
from torchrs.model.registry import NO_SMOOTHER, SMOOTHERS, Parameters, build, check_parameters, split_parameters
from torchrs.ops.paths import count_alike
from torchrs.ops.softmax import first_highest

# The bands are sure of a pixel from this probability.
_SURE = 0.99


class Smoothing(NamedTuple):
    """What a user asked for. With no smoother and no refusal, the choice is the model's."""

    smoother: Any = None
    is_refused: bool = False

    @property
    def is_open(self) -> bool:
        return self.smoother is None and not self.is_refused


def read_smoothing(name: str | None, params: Parameters | None, seed: int) -> tuple[Smoothing, Parameters]:
    """The smoothing that `smooth` names, and the parameters that are not its own."""
    check_parameters(params)
    if name is not None:
        check_choice("smooth", name, [*SMOOTHERS, NO_SMOOTHER])
    if name not in SMOOTHERS:
        return Smoothing(is_refused=name == NO_SMOOTHER), dict(params or {})
    own = {key: value for key, value in (params or {}).items() if key.startswith(f"{name}.")}
    others = {key: value for key, value in (params or {}).items() if key not in own}
    smoother = build(SMOOTHERS, name, split_parameters(own, [name])[name], "auto", seed)
    check_number("The smoother's halo", smoother.halo, 0)
    return Smoothing(smoother), others


def smoother_name(smoother: Any) -> str:
    """What `smooth` calls it."""
    names = {entry.path.rpartition(".")[2]: name for name, entry in SMOOTHERS.items()}
    return NO_SMOOTHER if smoother is None else names[type(smoother).__name__]


def smoothing_halo(smoother: Any, context: Context | None) -> int:
    """Pixels around a tile at which `finish` needs the probabilities."""
    return max(smoother.halo if smoother else 0, lines.HALO if _keeps_lines(smoother, context) else 0)


def _keeps_lines(smoother: Any, context: Context | None) -> bool:
    is_wanted = smoother is None or getattr(smoother, "keep_lines", False)
    return is_wanted and context is not None and any(context.clear)


def guide(smoother: Any, bands: TrainingBands, image: Tensor) -> Tensor | None:
    """The standardised (bands, rows, cols), for a smoother that looks at edges."""
    if not getattr(smoother, "edges", 0):
        return None
    mean = to_tensor(bands.mean, image.device, torch.float32)[:, None, None]
    deviation = to_tensor(bands.deviation, image.device, torch.float32)[:, None, None]
    return (image.float() - mean) / deviation.where(deviation > 0, 1)


class Finished(NamedTuple):
    winners: Tensor  # (rows, cols) positions among the classes, -1 for none
    shares: Tensor  # (classes, rows, cols) before smoothing
    smoothed: Tensor | None


def finish(
    winners: Tensor, shares: Tensor, context: Context | None, scores: Tensor | None, smoother: Any,
    edges: Tensor | None, origin: Origin,
) -> Finished:  # fmt: skip
    """Pool the pixels' own (classes, rows, cols) `shares` with a context's `scores`, and smooth them.

    The context is too coarse to see thin lines and small objects, so the bands alone decide where they are clear.
    """
    if context is None and smoother is None:
        return Finished(winners, shares, None)
    valid = winners >= 0
    pooled = shares if context is None or scores is None else context.pool(shares, scores)
    smoothed = None
    if smoother is not None:
        smoothed = smoother.smooth_trusted(pooled, valid, edges, origin)
    if context is not None and _keeps_lines(smoother, context):
        is_clear = torch.tensor(context.clear, device=winners.device)[winners]
        is_kept = lines.sure_lines(shares, valid) & is_clear
        if any(context.certain):
            is_kept |= _sure_objects(winners, shares, context.certain)
        rows, cols = is_kept.nonzero(as_tuple=True)
        for planes in (pooled, smoothed):
            if planes is not None:
                planes[:, rows, cols] = shares[:, rows, cols]
    return Finished(first_highest(pooled if smoothed is None else smoothed).where(valid, -1), pooled, smoothed)


def _sure_objects(winners: Tensor, shares: Tensor, certain: tuple[bool, ...]) -> Tensor:
    """(rows, cols), True where the bands are sure of a `certain` class, at the pixel and at one of its neighbours."""
    is_certain = torch.tensor(certain, device=winners.device)[winners]
    is_sure = is_certain & (winners >= 0) & (shares.amax(0) >= _SURE)
    labels = ((winners + 1) * is_sure).to(torch.uint8 if len(shares) < 256 else torch.int32)
    return is_sure & (count_alike(labels, 3) > 1)
