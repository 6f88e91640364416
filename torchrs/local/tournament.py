"""Picking each pixel's class from matches between two classes. A round is one batch over all open pixels.

The host waits for the device once a round, to learn which pixels are still open. Classes lie on the first axis,
where PyTorch works on a CPU many times as fast as along a short last one.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchrs.core.arrays import sorted_rows
from torchrs.ops.duel import NO_RIVAL
from torchrs.ops.softmax import first_highest

# Takes (entries,) pixels, (entries,) a class of each, and (turns, entries) the classes that it meets, or `NO_RIVAL`.
# Gives (turns, entries) decision values, positive for the lower class, and 0 where there is no rival.
Play = Callable[[Tensor, Tensor, Tensor], Tensor]
Tournament = Callable[[Play, Tensor], tuple[Tensor, Tensor]]


def _round(play: Play, pixels: Tensor, leaders: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """Whether the leader won each match, and the margin. As in LIBSVM, exactly 0 goes to the higher class."""
    decisions = play(pixels, leaders, rivals)
    return (decisions > 0) == (leaders < rivals), decisions.abs().float()


def vote(play: Play, counts: Tensor) -> tuple[Tensor, Tensor]:
    """One-vs-one voting among the classes with (classes, pixels) counts above 0; ties go to the lowest class.

    In each round one class, the leader, meets all that have not yet led. A leader that has beaten every other
    class cannot be outvoted, so most pixels need one round, of m - 1 matches for m classes.

    Returns:
        The winners, and (classes, pixels) the largest margin by which each class lost.
    """
    classes = torch.arange(len(counts), dtype=torch.int32, device=counts.device)[:, None]
    pixels = torch.arange(counts.shape[1], device=counts.device)
    winners = torch.empty_like(pixels)
    all_defeats = torch.empty_like(counts)
    # From here on, a column is a pixel that is still open. `waiting` is 1 for the classes that have yet to lead.
    waiting = counts.sign()
    opponents = waiting.sum(0) - 1
    # Every class that is present starts with one win, which puts it ahead of those that are absent.
    wins = waiting.clone()
    defeats = torch.zeros_like(counts)
    leaders = first_highest(counts)
    while len(pixels):
        waiting.scatter_(0, leaders[None], 0)
        rivals = (classes - NO_RIVAL) * waiting.int() + NO_RIVAL
        has_won, margins = _round(play, pixels, leaders.int(), rivals)
        beaten = waiting * has_won
        victors = waiting - beaten
        wins += victors
        wins.scatter_add_(0, leaders[None], beaten.sum(0, keepdim=True))
        defeats = defeats.maximum(margins * beaten)
        defeats.scatter_reduce_(0, leaders[None], (margins * victors).amax(0, keepdim=True), "amax")
        winners.index_copy_(0, pixels, first_highest(wins))
        all_defeats.index_copy_(1, pixels, defeats)

        # A pixel stays open if its leader lost a match, and two classes have yet to meet.
        is_open = (wins.amax(0) <= opponents) & (waiting.sum(0) > 1)
        still = is_open.nonzero()[:, 0]
        pixels, opponents = pixels[still], opponents[still]
        counts, waiting, wins, defeats = (values[:, still] for values in (counts, waiting, wins, defeats))
        # The next leader is the class with the mildest defeat, and then with most neighbours.
        promise = counts - 1e6 * defeats
        leaders = first_highest(promise.where(waiting > 0, -torch.inf))
    return winners, all_defeats


def eliminate(play: Play, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The most frequent class left meets the least frequent, and the loser is dropped. Returns as `vote`."""
    ranking = counts.argsort(dim=0, descending=True, stable=True)
    defeats = torch.zeros_like(counts)
    most = torch.zeros_like(ranking[0])
    least = (counts > 0).sum(0) - 1
    while len(pixels := (most < least).nonzero()[:, 0]):
        frequent = ranking[most[pixels], pixels]
        rare = ranking[least[pixels], pixels]
        (has_won,), (margins,) = _round(play, pixels, frequent, rare[None])
        defeats[rare.where(has_won, frequent), pixels] = margins
        most[pixels] += ~has_won
        least[pixels] -= has_won.long()
    return ranking.gather(0, most[None])[0], defeats


def among_neighbours(tournament: Tournament, play: Play, counts: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The result of a tournament, in time that grows with the (pixels, k) `labels` rather than with the classes.

    Each pixel has k slots, which hold its neighbours' classes in rising order. A slot that repeats a class is absent.
    """
    classes = sorted_rows(labels).T.contiguous().long()
    slot_counts = counts.gather(0, classes)
    slot_counts[1:] *= classes[1:] != classes[:-1]

    def play_slots(pixels: Tensor, leaders: Tensor, rivals: Tensor) -> Tensor:
        own = classes[:, pixels]
        rival_classes = own.gather(0, rivals.clamp(min=0).long()).where(rivals != NO_RIVAL, NO_RIVAL)
        return play(pixels, own.gather(0, leaders[None].long())[0], rival_classes)

    winners, defeats = tournament(play_slots, slot_counts)
    return classes.gather(0, winners[None])[0], torch.zeros_like(counts).scatter_add_(0, classes, defeats)
