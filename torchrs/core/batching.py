"""Applying a function of samples to an array of any length."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchrs.core.arrays import Array, is_planar, require_in_range, to_features
from torchrs.core.device import check_interval
from torchrs.core.memory import chunks, large_empty
from torchrs.core.overlap import ahead, behind
from torchrs.core.transfer import crosses, download, uploader

# Takes checked (samples, features). Each result is None, or has the samples on its first axis.
RowFunction = Callable[[Tensor], tuple[Tensor | None, ...]]
# Turns a chunk of the array, on the device, into the samples. Whole, they might not stay in the cache.
Scaling = Callable[[Tensor], Tensor]


def _room_for(part: Tensor, samples: int, device: torch.device | str) -> Tensor:
    """An empty result, laid out as its parts are."""
    if is_planar(part):
        return large_empty((part.shape[1], samples), part.dtype, device).T
    return large_empty((samples, *part.shape[1:]), part.dtype, device)


def map_rows(
    X: Array, function: RowFunction, row_bytes: int, device: torch.device, scaling: Scaling = torch.detach
) -> list[Any]:
    """Apply `function` to chunks of X on the device, and join each of its results where X lives.

    Chunks travel to and from a GPU while it works on another. If its memory runs out, they shrink. The host
    asks a GPU only once, at the end, whether their values were in range.
    """
    home = X.device if isinstance(X, Tensor) else "cpu"
    travels = crosses(X, device)
    verdicts: list[Tensor] | None = [] if check_interval(device) > 1 else None
    upload = uploader(device, lambda chunk: to_features(scaling(chunk), device, verdicts))
    joined: list[Any] = []

    def store(chunk: slice, results: Callable[[], Any]) -> None:
        parts = results()
        is_whole = chunk == slice(0, len(X))
        if is_whole and not travels:
            joined[:] = [None if part is None else part.to(home) for part in parts]
            return
        if not joined:
            joined[:] = [None if part is None else _room_for(part, len(X), home) for part in parts]
        for whole, part in zip(joined, parts, strict=True):
            if part is not None:
                whole[chunk] = part

    pending = list(chunks(len(X), row_bytes, device))
    done = 0
    while True:
        threaded = travels and len(pending) > 1
        try:
            with (
                ahead(lambda chunk: upload(X[chunk]), pending, threaded) as inputs,
                behind(store, threaded) as keep,
            ):
                for chunk, features in zip(pending, inputs, strict=True):
                    parts = function(features)
                    # `store` takes a function, so that it is the one to wait for a download.
                    keep(chunk, download(parts) if travels else partial(list, parts))
                    done = chunk.stop
            if verdicts:
                require_in_range(torch.stack(verdicts).all())
            return joined
        except torch.OutOfMemoryError:
            half = (pending[0].stop - pending[0].start) // 2
            if half == 0:
                raise
            pending = [slice(at, min(at + half, len(X))) for at in range(done, len(X), half)]
