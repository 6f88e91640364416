"""Gaussian mixtures in Triton: one kernel scores blocks of samples, and one sums their moments. No TF32."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.core.memory import chunks, table_budget
from torchrs.ops.gaussian import Gaussians

_ROWS = 64
# Enough programs to fill a large GPU.
_PROGRAMS = 2048


@triton.jit
def _offsets_from(
    samples: tl.tensor, row: tl.tensor, real: tl.tensor, mean: tl.tensor, feature: tl.tensor, FEATURES: tl.constexpr
) -> tl.tensor:
    """(rows, features) of x - mean, and 0 beyond the last feature."""
    inside = feature < FEATURES
    x = tl.load(samples + row[:, None] * FEATURES + feature[None, :], real[:, None] & inside[None, :], 0.0)
    return x - tl.load(mean + feature, inside, 0.0)[None, :]


@triton.jit
def _score(
    samples: tl.tensor, spans: tl.tensor, bounds: tl.tensor, means: tl.tensor, whiteners: tl.tensor,
    offsets: tl.tensor, scores: tl.tensor, out: tl.tensor, length: tl.tensor, batch: tl.tensor,
    FEATURES: tl.constexpr, FULL: tl.constexpr, KEEP: tl.constexpr, ROWS: tl.constexpr, SIDE: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    b, position = program % batch, program // batch * ROWS + tl.arange(0, ROWS)
    row = tl.load(spans + 2 * b) + position
    real = (row < tl.load(spans + 2 * b + 1)) & (position < length)
    dtype = samples.dtype.element_ty
    highest, sums = tl.full((ROWS,), -3e38, dtype), tl.zeros((ROWS,), dtype)
    c, last = tl.load(bounds + b), tl.load(bounds + b + 1)
    while c < last:
        distances = tl.zeros((ROWS,), dtype)
        for top in range(0, FEATURES, SIDE):
            j = top + tl.arange(0, SIDE)
            if FULL:
                z = tl.zeros((ROWS, SIDE), dtype)
                for left in range(0, top + SIDE, SIDE):
                    f = left + tl.arange(0, SIDE)
                    inside = (f < FEATURES)[:, None] & (j < FEATURES)[None, :]
                    block = tl.load(whiteners + (c * FEATURES + j[None, :]) * FEATURES + f[:, None], inside, 0.0)
                    x = _offsets_from(samples, row, real, means + c * FEATURES, f, FEATURES)
                    z = tl.dot(x, block, z, input_precision="ieee", out_dtype=dtype)
            else:
                scales = tl.load(whiteners + c * FEATURES + j, j < FEATURES, 0.0)
                z = _offsets_from(samples, row, real, means + c * FEATURES, j, FEATURES) * scales[None, :]
            distances += tl.sum(z * z, 1)
        score = tl.load(offsets + c) - 0.5 * tl.where(distances < 1e36, distances, 1e36)
        if KEEP:
            tl.store(scores + c * length + position, score, real)
        higher = tl.maximum(highest, score)
        sums, highest = sums * tl.exp(highest - higher) + tl.exp(score - higher), higher
        c += 1
    tl.store(out + position * batch + b, highest + tl.log(sums), real)
    if KEEP:
        # Subtracting the log density instead would lose the responsibilities of very distant samples.
        tl.debug_barrier()
        c = tl.load(bounds + b)
        while c < last:
            at = scores + c * length + position
            tl.store(at, tl.exp(tl.load(at, real, -3e38) - highest) / sums, real)
            c += 1


@triton.jit
def _sum(
    samples: tl.tensor, spans: tl.tensor, owners: tl.tensor, means: tl.tensor, shares: tl.tensor, out: tl.tensor,
    length: tl.tensor, FEATURES: tl.constexpr, FULL: tl.constexpr, ROWS: tl.constexpr, SIDE: tl.constexpr,
) -> None:  # fmt: skip
    c, split, blocks = tl.program_id(0).to(tl.int64), tl.program_id(2).to(tl.int64), FEATURES // SIDE + 1
    down, across = tl.program_id(1) // blocks, tl.program_id(1) % blocks
    i, j = down * SIDE + tl.arange(0, SIDE), across * SIDE + tl.arange(0, SIDE)
    span = spans + 2 * tl.load(owners + c)
    first, mean = tl.load(span), means + c * FEATURES
    count = tl.load(span + 1) - first
    if FULL:
        count = tl.where(across <= down, count, 0)

    products = tl.zeros((SIDE, SIDE), tl.float64)
    squares, values = tl.zeros((SIDE,), tl.float64), tl.zeros((SIDE,), tl.float64)
    start = split * ROWS
    while start < count:
        position = start + tl.arange(0, ROWS)
        real = position < count
        x = tl.where((j == FEATURES)[None, :], 1.0, _offsets_from(samples, first + position, real, mean, j, FEATURES))
        weighted = x * tl.load(shares + c * length + position, real, 0.0)[:, None]
        if FULL:
            x = tl.where(
                (i == FEATURES)[None, :], 1.0, _offsets_from(samples, first + position, real, mean, i, FEATURES)
            )
            products += tl.dot(tl.trans(x), weighted, input_precision="ieee", out_dtype=x.dtype).to(tl.float64)
        else:
            squares += tl.sum(weighted * x, 0).to(tl.float64)
            values += tl.sum(weighted, 0).to(tl.float64)
        start += tl.num_programs(2) * ROWS

    side, slot = FEATURES + 1, split * tl.num_programs(0) + c
    if FULL:
        target = out + (slot * side + i[:, None]) * side + j[None, :]
        tl.store(target, products, (i < side)[:, None] & (j < side)[None, :])
    else:
        tl.store(out + slot * 2 * side + j, squares, j < side)
        tl.store(out + (slot * 2 + 1) * side + j, values, j < side)


def _block_side(features: int) -> int:
    return 16 if features < 16 else 32


def _launch_score(samples: Tensor, spans: Tensor, gaussians: Gaussians, shares: Tensor | None, out: Tensor) -> None:
    """Fill (length, batch) log densities and (components, length) responsibilities, from the start of each span."""
    (length, batch), features = out.shape, samples.shape[1]
    with on_device(out):
        _score[(triton.cdiv(length, _ROWS) * batch,)](
            samples, spans, *gaussians, out if shares is None else shares, out, length, batch, features,
            gaussians.whiteners.ndim == 3, shares is not None, _ROWS, _block_side(features),
        )  # fmt: skip


def log_densities(samples: Tensor, gaussians: Gaussians, out: Tensor) -> None:
    spans = gaussians.bounds.new_tensor([0, len(samples)]).repeat(out.shape[1], 1)
    _launch_score(samples, spans, gaussians, None, out)


def moments(
    samples: Tensor, spans: Tensor, gaussians: Gaussians, full: bool, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    (components, features), batch, device = gaussians.means.shape, len(spans), samples.device
    owners, side = torch.repeat_interleave(gaussians.bounds.diff(), output_size=components), _block_side(features)
    blocks = (features // side + 1) ** (2 if full else 1)
    sums = samples.new_zeros(components, features + 1 if full else 2, features + 1, dtype=torch.float64)
    likelihoods = sums.new_zeros(batch)
    for chunk in chunks(int(spans.diff().max()), 24 * (components + batch), device):
        length = chunk.stop - chunk.start
        part = (spans[:, :1] + spans.new_tensor([chunk.start, chunk.stop])).minimum(spans[:, 1:])
        shares, densities = samples.new_zeros(components, length), samples.new_zeros(length, batch)
        _launch_score(samples, part, gaussians, shares, densities)
        if weights is not None:
            own = weights.gather(1, (part[:, :1] + torch.arange(length, device=device)).clamp_max(len(samples) - 1))
            shares, densities = shares * own[owners], densities * own.T
        most = min(triton.cdiv(length, _ROWS), _PROGRAMS // (components * blocks), table_budget(device) // sums.nbytes)
        out = sums.new_empty(max(1, most), *sums.shape)
        with on_device(out):
            _sum[(components, blocks, len(out))](
                samples, part, owners, gaussians.means, shares, out, length, features, full, _ROWS, side
            )
        likelihoods += densities.sum(0, dtype=torch.float64)
        sums += out.sum(0)
    return likelihoods, sums
