"""Champions in Triton: a program a pixel, a lane a class. Ranks are as in the CPU body."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.ops.champion import SLOT_MULTIPLE, Duels
from torchrs.ops.pairwise.cuda import kernel_values


@triton.jit
def _products(
    weights: tl.tensor, distances: tl.tensor, gamma: tl.tensor, begins: tl.tensor, counts: tl.tensor,
    STEP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """For each lane, the sum of its weights times the kernel values in its slots."""
    sums = tl.zeros(counts.shape, tl.float64)
    most = tl.max(counts)
    done = most * 0  # a zero of the type that the loop carries
    while done < most:
        slot = begins[:, None] + done + tl.arange(0, STEP)[None, :]
        inside = (done < counts)[:, None]
        values = kernel_values(tl.load(distances + slot, inside, 0.0), gamma, True, 1, 0.0)
        sums += tl.sum(tl.load(weights[:, None] + slot, inside, 0.0) * values, 1).to(tl.float64)
        done += STEP
    return sums


@triton.jit(do_not_specialize=["rounds", "classes", "slots"])
def _champion(
    distances: tl.tensor, gammas: tl.tensor, starts: tl.tensor, weights: tl.tensor, intercepts: tl.tensor,
    errors: tl.tensor, nearest: tl.tensor, winners: tl.tensor, unbeaten: tl.tensor,
    rounds: tl.tensor, classes: tl.tensor, slots: tl.tensor, STEP: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    pixel = tl.program_id(0).to(tl.int64)
    distances += pixel * slots
    gamma = tl.load(gammas)
    rival = tl.arange(0, LANES)
    real = rival < classes
    begins = tl.load(starts + rival, real, 0)
    counts = tl.load(starts + rival + 1, real, 0) - begins
    to_beat = classes * classes
    ranks = tl.where(real, rival, to_beat)
    played = rival >= classes
    contender = tl.sum((real & (begins + counts <= tl.load(nearest + pixel))).to(tl.int32))

    while (contender >= 0) & (rounds > 0):
        is_contender = rival == contender
        begin = tl.load(starts + contender)
        count = tl.where(real, tl.load(starts + contender + 1) - begin, 0)
        own = _products(weights + rival.to(tl.int64) * slots, distances, gamma, begin + 0 * rival, count, STEP)
        against = weights + (contender + 0 * rival).to(tl.int64) * slots
        other = _products(against, distances, gamma, begins, counts, STEP)
        decisions = own - other + tl.load(intercepts + contender * classes + rival, real, 0.0)

        error = tl.load(errors + contender * classes + rival, real, 0.0)
        won = decisions > error
        defeats = tl.sum((decisions < -error).to(tl.int32))
        ranks += tl.where(won & ~played, classes, 0)
        ranks = tl.where(is_contender, defeats * classes + contender, ranks)
        played |= is_contender
        to_beat = tl.minimum(to_beat, (classes - 1 - tl.sum(won.to(tl.int32))) * classes + contender)

        order = ranks - rival + decisions / (1 + tl.abs(decisions))
        order = tl.where((ranks < to_beat) & ~played, order, float("inf"))
        contender = tl.where(tl.min(order) < float("inf"), tl.argmin(order, 0), -1)
        rounds -= 1

    leader = to_beat % classes
    threats = tl.sum(((ranks < to_beat) & (rival != leader)).to(tl.int32))
    tl.store(winners + pixel, tl.where(threats > 0, -1, leader))
    tl.store(unbeaten + pixel, to_beat < classes)


def champion(distances: Tensor, gamma: float, duels: Duels, rounds: int, winners: Tensor, unbeaten: Tensor) -> None:
    classes, slots = duels.weights.shape
    lanes = triton.next_power_of_2(classes)
    nearest = distances.argmin(1).to(torch.int32)
    with on_device(distances):
        _champion[(len(distances),)](
            distances, distances.new_full((1,), gamma), *duels, nearest, winners, unbeaten, rounds,
            classes, slots, SLOT_MULTIPLE // 2, lanes, num_warps=max(1, lanes // 64),
        )  # fmt: skip
