"""The usual way to a land-cover map in Python: a random forest on multiscale features, and a majority filter."""

from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier


def describe(image: np.ndarray) -> np.ndarray:
    """(rows, cols, features) of (bands, rows, cols)."""
    return multiscale_basic_features(image, sigma_min=1, sigma_max=16, channel_axis=0)


def fit(features: np.ndarray, pixels: Any) -> RandomForestClassifier:
    """Learn from the `pixels` of torchrs's samples."""
    forest = RandomForestClassifier(100, n_jobs=-1, random_state=0)
    return forest.fit(features[pixels.rows, pixels.cols], pixels.codes)


def map_of(forest: RandomForestClassifier, features: np.ndarray) -> np.ndarray:
    """(rows, cols) codes, after a majority filter of 5 x 5."""
    codes = forest.predict(features.reshape(-1, features.shape[-1])).reshape(features.shape[:2])
    votes = [uniform_filter((codes == code).astype(np.float32), 5) for code in forest.classes_]
    return forest.classes_[np.argmax(votes, 0)]
