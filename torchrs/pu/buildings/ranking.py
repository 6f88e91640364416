"""How likely a footprint is to be right."""

import numpy as np
import shapely
from scipy.special import expit

# The log-odds that a footprint matches one building. scripts/papers/building_objects.py fits the weights.
WEIGHTS = {
    "constant": -9.56,
    "confidence": 3.68,
    "solidity": 9.55,
    "smallness": -0.95,
    "largeness": -0.39,
}
_HOUSE_M2 = 150


def footprint_terms(pixels: np.ndarray, frames: np.ndarray, confidence: np.ndarray) -> dict[str, np.ndarray]:
    """(footprints,) terms, from outlines and frames as in `fit_outlines`, and the mean confidence of their pixels."""
    area = shapely.area(pixels)
    size = np.log(area * np.abs(np.linalg.det(frames)) / _HOUSE_M2).clip(-2.5, 2)
    return {
        "constant": np.ones(len(pixels)),
        "confidence": confidence,
        "solidity": area / shapely.area(shapely.convex_hull(pixels)),
        "smallness": np.maximum(-size, 0),
        "largeness": np.maximum(size, 0),
    }


def chance_of_match(pixels: np.ndarray, frames: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """(footprints,) the chance that each matches a building, at an intersection over union above a half."""
    return expit(sum(WEIGHTS[name] * term for name, term in footprint_terms(pixels, frames, confidence).items()))
