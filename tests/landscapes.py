"""Seeded scenes of fields, with their true maps, for the tests of the default model and its figures."""

import numpy as np
from scenes import box, write_vectors
from scipy import ndimage

SPECTRA = np.array([[300, 400, 200, 100, 90], [400, 700, 500, 3000, 1500], [1500, 1600, 1800, 2200, 2600]])


def chequers(side=120):
    """Square fields of 30 pixels, of the classes 1 to 3."""
    return ((np.indices((side, side)) // 30).sum(0) % 3 + 1).astype(np.uint8)


def regions(shape=(150, 150), classes=3, size=6, seed=0):
    """Rounded regions of the classes from 1."""
    noise = np.random.default_rng(seed).normal(size=(classes, *shape))
    return (ndimage.gaussian_filter(noise, (0, size, size), mode="wrap").argmax(0) + 1).astype(np.uint8)


def clear_picture(truth):
    """Five bands in which every pixel shows its class."""
    noise = np.random.default_rng(0).integers(0, 80, (5, *truth.shape))
    return (SPECTRA[truth - 1].transpose(2, 0, 1) + noise).astype(np.uint16)


def noisy_picture(truth, noise=0.7, haze=0.0, seed=0):
    """A band for each class, which is 1 there. `haze` is the deviation of noise that neighbours share."""
    random = np.random.default_rng(seed)
    signal = truth == np.unique(truth)[:, None, None]
    shared = ndimage.gaussian_filter(random.normal(size=signal.shape), (0, 3, 3))
    return (signal + noise * random.normal(size=signal.shape) + haze * shared / shared.std()).astype(np.float32)


def scattered(truth, count, seed=0):
    """Labels at random pixels, whatever their class."""
    labels = np.zeros_like(truth)
    chosen = np.random.default_rng(seed).permutation(truth.size)[:count]
    labels.flat[chosen] = truth.flat[chosen]
    return labels


def squares(path, truth):
    """Write a polygon in the middle of each field of `chequers`. Returns the same labels as an array."""
    corners = [(row + 12, col + 12) for row in range(0, len(truth), 30) for col in range(0, len(truth), 30)]
    write_vectors(path, [box(*corner, 8, 8) for corner in corners], id=[int(truth[corner]) for corner in corners])
    labels = np.zeros_like(truth)
    for row, col in corners:
        labels[row : row + 8, col : col + 8] = truth[row, col]
    return labels
