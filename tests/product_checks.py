"""Checking and altering the products that `products` builds."""

import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import products
from products import CIRRUS, CLOUD, FILL, SHADOW, marked, reflectance

from torchrs.tiles.reading import read_window

CLOUDS = "cloud, cirrus or cloud shadow"

S2_BANDS = ["B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12"]


def pixels(scene):
    return read_window(scene, scene.grid.extent)


def check(scene, metres, clouds=(CLOUD, CIRRUS, SHADOW)):
    """The scene is the builders' ground, at a pixel size."""
    assert scene.grid.transform.a == metres
    thinned = np.s_[:: metres // 10, :: metres // 10]
    values, valid, causes = pixels(scene)
    np.testing.assert_array_equal(valid, ~marked(FILL, *clouds)[thinned])
    np.testing.assert_array_equal(causes.get(CLOUDS, np.zeros_like(valid)), marked(*clouds)[thinned])
    for band, plane in zip(scene.bands, values, strict=True):
        np.testing.assert_allclose(plane[valid], reflectance(band.role)[thinned][valid], atol=1e-4)


def check_description(scene, sensor, level, date):
    [product] = scene.products
    assert product[1:3] == (sensor, level)
    assert product.time == datetime(*date, 10, 10, 31, 24000, UTC)
    assert product[4:] == (products.SUN_AZIMUTH, products.SUN_ELEVATION, 0.125)


def edit(path, old, new):
    text = path.read_text()
    assert re.search(old, text)
    path.write_text(re.sub(old, new, text))


def one(folder, pattern):
    [path] = Path(folder).rglob(pattern)
    return path
