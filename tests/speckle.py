"""Random class maps with patches of all sizes."""

import numpy as np
from scipy.ndimage import gaussian_filter


def random_map(seed, shape=None, most_side=40):
    """Codes from 1, and for odd seeds 0 as nodata. The seed also picks how smooth the map is."""
    random = np.random.default_rng(seed)
    shape = shape or random.integers(1, most_side, 2)
    scores = random.normal(size=(random.integers(2, 5) + seed % 2, *shape))
    smooth = gaussian_filter(scores, (0, 2, 2))
    scores = smooth + random.choice([0.02, 0.1, 0.3, 5]) * scores[::-1]
    return (scores.argmax(0) + 1 - seed % 2).astype(np.uint8)
