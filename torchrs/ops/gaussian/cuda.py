"""Gaussian mixtures in Triton: one kernel scores blocks of samples, and another sums their moments. No TF32.

With few features a thread owns whole samples, and computes only the triangles. With many, blocks go through `tl.dot`.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.core.memory import chunks, table_budget
from torchrs.ops.gaussian import Gaussians, whiten_by_library
from torchrs.ops.pairwise.cuda import FEW_FEATURES, load_features, zero_sums

_ROWS = 64
# Enough programs to fill a large GPU.
_PROGRAMS = 2048
# The bytes of running sums that one thread's registers hold, and the samples of a program that keeps them there.
_THREAD_BYTES = 480
_RUN = 4096


@triton.jit
def _offsets_from(
    samples: tl.tensor, row: tl.tensor, real: tl.tensor, mean: tl.tensor, feature: tl.tensor, FEATURES: tl.constexpr
) -> tl.tensor:
    """(rows, features) of x - mean, and 0 beyond the last feature."""
    inside = feature < FEATURES
    x = tl.load(samples + row[:, None] * FEATURES + feature[None, :], real[:, None] & inside[None, :], 0.0)
    return x - tl.load(mean + feature, inside, 0.0)[None, :]


@triton.jit
def _centre(held: tl.tuple, mean: tl.tensor) -> Any:
    centred = ()
    for feature in tl.static_range(len(held)):
        centred += (held[feature] - tl.load(mean + feature),)  # type: ignore[assignment]
    return centred


@triton.jit
def _held_distances(x: tl.tuple, whitener: tl.tensor, FULL: tl.constexpr) -> tl.tensor:
    """|whitener x|^2, for centred samples with a tensor a feature."""
    distances = tl.zeros(x[0].shape, x[0].dtype)
    for i in tl.static_range(len(x)):
        z = x[i] * tl.load(whitener + (i * len(x) + i if FULL else i))
        if FULL:
            for j in tl.static_range(i):
                z = tl.fma(x[j], tl.load(whitener + i * len(x) + j), z)
        distances = tl.fma(z, z, distances)
    return distances


@triton.jit
def _block_distances(
    samples: tl.tensor, row: tl.tensor, real: tl.tensor, mean: tl.tensor, whitener: tl.tensor,
    FEATURES: tl.constexpr, FULL: tl.constexpr, SIDE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """|whitener (x - mean)|^2, a block of features at a time."""
    squares = tl.zeros((row.shape[0], SIDE), samples.dtype.element_ty)
    for top in range(0, FEATURES, SIDE):
        j = top + tl.arange(0, SIDE)
        if FULL:
            z = tl.zeros(squares.shape, squares.dtype)
            for left in range(0, top + SIDE, SIDE):
                f = left + tl.arange(0, SIDE)
                inside = (f < FEATURES)[:, None] & (j < FEATURES)[None, :]
                block = tl.load(whitener + j[None, :] * FEATURES + f[:, None], inside, 0.0)
                x = _offsets_from(samples, row, real, mean, f, FEATURES)
                z = tl.dot(x, block, z, input_precision="ieee", out_dtype=z.dtype)
        else:
            z = _offsets_from(samples, row, real, mean, j, FEATURES) * tl.load(whitener + j, j < FEATURES, 0.0)[None, :]
        squares += z * z
    return tl.sum(squares, 1)


@triton.jit(do_not_specialize=["length", "batch"])
def _score(
    samples: tl.tensor, spans: tl.tensor, bounds: tl.tensor, means: tl.tensor, whiteners: tl.tensor,
    offsets: tl.tensor, scores: tl.tensor, out: tl.tensor, length: tl.tensor, batch: tl.tensor,
    FEATURES: tl.constexpr, FULL: tl.constexpr, KEEP: tl.constexpr, ROWS: tl.constexpr, SIDE: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0)
    b = (program % batch).to(tl.int64)
    position = (program // batch).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row = tl.load(spans + 2 * b) + position
    real = (row < tl.load(spans + 2 * b + 1)) & (position < length)
    dtype = samples.dtype.element_ty
    highest = tl.full((ROWS,), -3e38, dtype)
    sums = tl.zeros((ROWS,), dtype)
    held = load_features(samples + tl.where(real, row, 0) * FEATURES, 1, FEATURES if FEATURES <= FEW_FEATURES else 0)
    c = tl.load(bounds + b)
    last = tl.load(bounds + b + 1)
    while c < last:
        mean = means + c * FEATURES
        whitener = whiteners + c * FEATURES * (FEATURES if FULL else 1)
        if FEATURES <= FEW_FEATURES:
            distances = _held_distances(_centre(held, mean), whitener, FULL)
        else:
            distances = _block_distances(samples, row, real, mean, whitener, FEATURES, FULL, SIDE)
        score = tl.load(offsets + c) - 0.5 * tl.where(distances < 1e36, distances, 1e36)
        if KEEP:
            tl.store(scores + c * length + position, score, real)
        higher = tl.maximum(highest, score)
        sums = sums * tl.exp(highest - higher) + tl.exp(score - higher)
        highest = higher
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
def _add_products(sums: tl.tuple, x: tl.tuple, share: tl.tensor) -> Any:
    """The sums, plus the lower triangle of share x x', row by row."""
    added = ()
    for i in tl.static_range(len(x)):
        for j in tl.static_range(i + 1):
            added += (tl.fma(share * x[i], x[j], sums[i * (i + 1) // 2 + j]),)  # type: ignore[assignment]
    return added


@triton.jit(do_not_specialize=["length", "components", "step"])
def _sum_held(
    columns: tl.tensor, spans: tl.tensor, owners: tl.tensor, means: tl.tensor, shares: tl.tensor, out: tl.tensor,
    length: tl.tensor, components: tl.tensor, step: tl.tensor, FEATURES: tl.constexpr, FULL: tl.constexpr,
    RUN: tl.constexpr,
) -> None:  # fmt: skip
    """`columns` is (features, samples). Where only diagonals are stored, the compiler drops the other sums."""
    slot = tl.program_id(0).to(tl.int64)
    c = slot % components
    start = slot // components * RUN
    span = spans + 2 * tl.load(owners + c)
    first = tl.load(span)
    end = tl.minimum(tl.load(span + 1) - first, start + RUN)

    ones = tl.full((32,), 1, columns.dtype.element_ty)
    sums = zero_sums((FEATURES + 1) * (FEATURES + 2) // 2, (32,), ones.dtype)
    while start < end:
        position = start + tl.arange(0, 32)
        held = load_features(columns + first + tl.minimum(position, end - 1), step, FEATURES)
        x = _centre(held, means + c * FEATURES)
        x += (ones,)
        sums = _add_products(sums, x, tl.load(shares + c * length + position, position < end, 0.0))
        start += 32

    out += slot * (FEATURES + 1 if FULL else 2) * (FEATURES + 1)
    for i in tl.static_range(FEATURES + 1):
        for j in tl.static_range(i + 1):
            if FULL or (i == j or i == FEATURES):  # noqa: SIM109
                line = i if FULL else i // FEATURES
                tl.store(out + line * (FEATURES + 1) + j, tl.sum(sums[i * (i + 1) // 2 + j].to(tl.float64)))


@triton.jit(do_not_specialize=["length"])
def _sum_blocks(
    samples: tl.tensor, spans: tl.tensor, owners: tl.tensor, means: tl.tensor, shares: tl.tensor, out: tl.tensor,
    length: tl.tensor, FEATURES: tl.constexpr, FULL: tl.constexpr, ROWS: tl.constexpr, SIDE: tl.constexpr,
) -> None:  # fmt: skip
    c = tl.program_id(0).to(tl.int64)
    split = tl.program_id(2).to(tl.int64)
    blocks = FEATURES // SIDE + 1
    down, across = tl.program_id(1) // blocks, tl.program_id(1) % blocks
    i, j = down * SIDE + tl.arange(0, SIDE), across * SIDE + tl.arange(0, SIDE)
    span = spans + 2 * tl.load(owners + c)
    first = tl.load(span)
    mean = means + c * FEATURES
    count = tl.load(span + 1) - first
    if FULL:
        count = tl.where(across <= down, count, 0)

    products = tl.zeros((SIDE, SIDE), tl.float64)
    squares = tl.zeros((SIDE,), tl.float64)
    values = tl.zeros((SIDE,), tl.float64)
    start = split * ROWS
    while start < count:
        position = start + tl.arange(0, ROWS)
        real = position < count
        # A feature of 1 follows the last, so that the products also hold the shifts and the mass.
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

    side = FEATURES + 1
    slot = split * tl.num_programs(0) + c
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
    length, batch = out.shape
    features = samples.shape[1]
    few = features <= FEW_FEATURES.value
    rows = 512 // samples.itemsize if few else _ROWS
    warps = 1 if few else 4
    full = gaussians.whiteners.ndim == 3
    keep = shares is not None
    with on_device(out):
        _score[(triton.cdiv(length, rows) * batch,)](
            samples, spans, *gaussians, shares if keep else out, out, length, batch, features, full, keep, rows,
            _block_side(features), num_warps=warps,
        )  # fmt: skip


def try_whiten(covariances: Tensor) -> tuple[Tensor, Tensor]:
    return whiten_by_library(covariances)


def log_densities(samples: Tensor, gaussians: Gaussians, out: Tensor) -> None:
    spans = gaussians.bounds.new_zeros(out.shape[1], 2)
    spans[:, 1].fill_(len(samples))
    _launch_score(samples, spans, gaussians, None, out)


def moments(
    samples: Tensor, spans: Tensor, gaussians: Gaussians, full: bool, weights: Tensor | None, longest: int
) -> tuple[Tensor, Tensor]:
    components, features = gaussians.means.shape
    batch = len(spans)
    device = samples.device
    owners = torch.repeat_interleave(gaussians.bounds.diff(), output_size=components)
    side = _block_side(features)
    blocks = (features // side + 1) ** (2 if full else 1)
    sums = samples.new_zeros(components, features + 1 if full else 2, features + 1, dtype=torch.float64)
    likelihoods = sums.new_zeros(batch)
    few = (features + 1) * (features + 2) // 2 * samples.itemsize <= _THREAD_BYTES
    columns = samples.T.contiguous() if few else samples
    for chunk in chunks(longest, 24 * (components + batch), device):
        length = chunk.stop - chunk.start
        # The chunk's start and stop, made on the device because a copy would make the host wait.
        ends = torch.arange(chunk.start, chunk.stop + 1, length, device=device)
        part = (spans[:, :1] + ends).minimum(spans[:, 1:])
        shares = samples.new_empty(components, length)
        densities = samples.new_zeros(length, batch)
        _launch_score(samples, part, gaussians, shares, densities)
        if weights is not None:
            own = weights.gather(1, (part[:, :1] + torch.arange(length, device=device)).clamp_max(len(samples) - 1))
            shares = shares * own[owners]
            densities = densities * own.T
        most = min(triton.cdiv(length, _ROWS), _PROGRAMS // (components * blocks), table_budget(device) // sums.nbytes)
        splits = triton.cdiv(length, _RUN) if few else max(1, most)
        out = sums.new_zeros(splits, *sums.shape)
        operands = columns, part, owners, gaussians.means, shares, out, length
        with on_device(out):
            if few:
                _sum_held[(splits * components,)](
                    *operands, components, len(samples), features, full, _RUN, num_warps=1
                )
            else:
                _sum_blocks[(components, blocks, splits)](*operands, features, full, _ROWS, side)
        likelihoods += densities.sum(0, dtype=torch.float64)
        sums += out.sum(0)
    return likelihoods, sums.tril() + sums.tril(-1).mT if full else sums
