"""Finding roads, streams and other lines that a classifier is sure of, so that smoothing can spare them."""

import torch
from torch import Tensor

from torchrs.ops.paths import BORDER, HEADINGS, count_alike, path_scores

WINDOW = 7
THIN_SHARE = 0.41
FULL_GAIN = 4
NEUTRAL = 0.6
SURE = 0.8
JUMP_COST = 4
TURN_COST = 4
ARM = 14
NEEDED = 52
HALO = BORDER * ARM + WINDOW // 2


def sure_lines(probabilities: Tensor, valid: Tensor) -> Tensor:
    """(rows, cols), True at the pixels on a long, thin path of pixels that are confidently of one class."""
    highest = probabilities.amax(0)
    labels = valid.new_zeros(valid.shape, dtype=torch.uint8 if len(probabilities) < 256 else torch.int32)
    for label, plane in enumerate(probabilities, 1):
        labels = torch.maximum(labels, (plane == highest).to(labels.dtype) * label)
    labels *= valid
    thin = valid & (count_alike(labels, WINDOW) <= THIN_SHARE * count_alike(valid.byte(), WINDOW))
    gains = ((highest - NEUTRAL) * (FULL_GAIN / (SURE - NEUTRAL))).clamp_(-FULL_GAIN, FULL_GAIN).round_()
    gains = gains.to(torch.int8) * thin
    arms = path_scores(labels * thin, gains, ARM, JUMP_COST, TURN_COST)
    through = (arms[: HEADINGS // 2] + arms[HEADINGS // 2 :]).amax(0)
    return thin & (through + gains >= NEEDED)
