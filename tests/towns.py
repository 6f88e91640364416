"""Synthetic aerial images with planted buildings."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

ROOFS = ((190, 110, 90), (175, 175, 180), (225, 220, 210))
# The rows that the road crosses.
ROAD = slice(46, 54)


class Town(NamedTuple):
    image: np.ndarray  # (4, rows, cols) uint8 red, green, blue and near-infrared, at 0.5 m
    truth: np.ndarray  # (rows, cols)
    trees: np.ndarray  # (rows, cols)


def town(azimuth=150, rows=200, cols=250, houses=True, shadows=True, road=True, seed=0):
    """Lawn and a road, with a tree and a turned rectangular house in each 25 m plot. Both cast shadows."""
    random = np.random.default_rng(seed)
    y, x = np.indices((rows, cols))
    patchiness = 60 * ndimage.gaussian_filter(random.normal(size=(rows, cols)), 3)
    image = np.array([95.0, 120, 80, 170]) + patchiness[..., None]
    if road:
        image[ROAD] = 115, 115, 115, 100
    truth = np.zeros((rows, cols), bool)
    trees = np.zeros((rows, cols), bool)
    paint = np.zeros_like(image)
    for row in range(22, rows - 20, 52):
        for col in range(25, cols - 20, 50):
            angle = random.uniform(0, np.pi)
            half_length, half_width = random.uniform((11, 7), (15, 10))
            rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
            along, across = np.tensordot(rotation, [y - row, x - col], 1)
            roof = (abs(along) < half_length) & (abs(across) < half_width) & houses
            truth |= roof
            paint[roof] = *ROOFS[random.integers(3)], 140
            trees |= np.hypot(y - row - 17, x - col - 23) < random.uniform(4, 6)
    trees &= ~truth
    paint[trees] = np.array([60, 100, 50, 190]) * random.uniform(0.7, 1.3, (trees.sum(), 1))
    raised = truth | trees
    if shadows:
        fall = np.array([np.cos(np.radians(azimuth)), -np.sin(np.radians(azimuth))])
        shaded = np.any([ndimage.shift(raised, step * fall, order=0) for step in range(1, 7)], 0)
        image[shaded] *= 0.3
    image[raised] = paint[raised]
    image = ndimage.gaussian_filter(image, (0.5, 0.5, 0)) + random.normal(0, 2, image.shape)
    return Town(image.clip(1, 255).astype(np.uint8).transpose(2, 0, 1), truth, trees)


def hamlet(rows, cols, row, col):
    """Lawn and trees, with nine houses in the 80 m square at `row` and `col`."""
    scene = town(rows=rows, cols=cols, houses=False, road=False, seed=3)
    part = town(rows=160, cols=160, road=False)
    for whole, planted in zip(scene, part, strict=True):
        whole[..., row : row + 160, col : col + 160] = planted
    return scene


def degrees_apart(a, b):
    return abs((a - b + 180) % 360 - 180)


def terraces(colours, line=1.0, azimuth=150):
    """A town with a row of four attached houses of 8 x 11 m in place of its third row, and each house's number.

    The roofs take the colours in turn, and a line of a pixel between them has this share of their brightness.
    """
    image = town(azimuth, road=False).image[:3].astype(float)
    image[:, 104:152] = town(azimuth, houses=False, road=False, shadows=False).image[:3, :1].mean(2, keepdims=True)
    houses = np.zeros(image.shape[1:], int)
    houses[116:138, 60:124] = np.arange(64) // 16 + 1
    fall = np.array([np.cos(np.radians(azimuth)), -np.sin(np.radians(azimuth))])
    image[:, np.any([ndimage.shift(houses, step * fall, order=0) for step in range(1, 7)], 0)] *= 0.3
    for number in range(4):
        image[:, houses == number + 1] = np.array(colours[number % len(colours)])[:, None]
    image[:, 116:138, 76:124:16] *= line
    image[:, 104:152] = ndimage.gaussian_filter(image[:, 104:152], (0, 0.5, 0.5))
    image[:, 104:152] += np.random.default_rng(0).normal(0, 2, (3, 48, 250))
    return image.clip(1, 255).astype(np.uint8), houses
