"""Finding roads, streams and other thin lines that a classifier is sure of, so that smoothing can spare them.

Each pixel has its most probable class, and a gain that grows with that probability. Its score is the highest sum of
gains along a path of its class that runs through it. Speckle makes paths too, but they are short and crooked and have
gaps, unless the class is common nearby. So turns and gaps have a cost, and a crowded class needs a higher score.
"""

import torch
from torch import Tensor

from torchrs.ops.paths import HEADINGS, LONGEST_MOVE, count_alike, highest_alike, path_scores
from torchrs.ops.softmax import first_highest

# A pixel gains nothing at the neutral probability, loses below it, and gains in full from the sure one up.
_NEUTRAL = 0.55
_SURE = 0.8
_FULL_GAIN = 4
# The costs of jumping over one pixel, and of turning by 45 degrees.
_JUMP_COST = 6
_TURN_COST = 4
# The pixels that a path visits on each side of the one that it scores.
_ARM = 13
# A line needs the least score plus n^2 / _CROWDING, where n pixels of the crowd's window have its class. Ten sure
# pixels in a row suffice on a clean background, and no path does where the class fills a third of the window.
_LEAST_SCORE = 36
_CROWD_WINDOW = 15
_CROWDING = 70
# Where more pixels of that window than this lie outside blocks, the classifier is noisy, and each one more has a cost.
_USUAL_LOOSE = 90
_LOOSE_COST = 0.25
# Speckle near a line borrows one arm from it. It scores well below the line, which has two.
_SPUR_WINDOW = 7
_SPUR_SHORTFALL = 20

# Pixels of context that a tile needs on each side: for blocks, paths, spurs and lone pixels.
HALO = 2 + LONGEST_MOVE * _ARM + _SPUR_WINDOW // 2 + 1


def sure_lines(probabilities: Tensor, valid: Tensor) -> Tensor:
    """(rows, cols), True at the pixels on a long, thin path of pixels that are confidently of one class.

    A marked pixel's line is of its most probable class. The gaps in a line are not marked, and nor is anything in
    which a block of 3 x 3 pixels fits.

    Args:
        probabilities: (classes, rows, cols), which sum to 1 at valid pixels and may be anything elsewhere.
        valid: (rows, cols) bool, False at nodata.
    """
    labels, highest = _winners(probabilities, valid)
    thin_labels = labels * ~_in_blocks(labels)
    scores = _scores(thin_labels, highest)

    long_enough = scores >= _needed_scores(labels, thin_labels)
    spur = scores < highest_alike(thin_labels, scores, _SPUR_WINDOW) - _SPUR_SHORTFALL
    marked = long_enough & ~spur
    return marked & (count_alike(labels * marked, 3) > 1)


def _winners(probabilities: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's most probable class, counted from 1, and its probability. Both are 0 at nodata."""
    winners = first_highest(probabilities)
    labels = (winners + 1).to(torch.uint8 if len(probabilities) < 256 else torch.int32)
    return labels * valid, probabilities.gather(0, winners[None])[0].where(valid, 0)


def _in_blocks(labels: Tensor) -> Tensor:
    """Whether each pixel belongs to a block of 3 x 3 pixels with one label."""
    centres = count_alike(labels, 3) == 9
    return highest_alike(labels, centres.to(torch.int8), 3).bool()


def _scores(labels: Tensor, highest: Tensor) -> Tensor:
    """The score of the best path through each pixel, whose two arms leave it on opposite headings."""
    gains = (highest - _NEUTRAL).mul_(_FULL_GAIN / (_SURE - _NEUTRAL)).clamp_(-_FULL_GAIN, _FULL_GAIN).round_()
    gains = gains.to(torch.int8) * labels.bool()
    arms = path_scores(labels, gains, _ARM, _JUMP_COST, _TURN_COST)
    return (arms[: HEADINGS // 2] + arms[HEADINGS // 2 :]).amax(0) + gains


def _needed_scores(labels: Tensor, thin_labels: Tensor) -> Tensor:
    """The score that makes a line at each thin pixel. It rises with the odds that speckle there forms a path."""
    crowd = count_alike(labels, _CROWD_WINDOW).float()
    loose = count_alike(thin_labels.bool().byte(), _CROWD_WINDOW).float()
    for_crowd = crowd.square_().div_(_CROWDING)
    for_noise = loose.sub_(_USUAL_LOOSE).clamp_(min=0).mul_(_LOOSE_COST)
    return for_crowd.add_(for_noise).add_(_LEAST_SCORE)
