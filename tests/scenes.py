"""Small real rasters and vector files with a known answer."""

import subprocess
import sys
import warnings

import numpy as np
import pyogrio
import rasterio
import shapely
from click.testing import CliRunner
from rasterio.transform import Affine

from torchrs.cli import commands

CRS = "EPSG:32633"
TRANSFORM = Affine(10, 0, 500_000, 0, -10, 4_000_000)
CODES = (3, 20, 311)
NAMES = ("forêt", "water", "<b>a & b</b>")


def write_raster(path, values, crs=CRS, transform=TRANSFORM, **profile):
    values = values if values.ndim == 3 else values[None]
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    profile = {"driver": "GTiff", "dtype": values.dtype, "crs": crs, "transform": transform} | shape | profile
    with warnings.catch_warnings(action="ignore"), rasterio.open(path, "w", **profile) as dataset:
        dataset.write(values)
    return path


def read_raster(path):
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as dataset:
        return dataset.read()


def box(row, col, rows, cols):
    """A polygon around some pixels of the standard grid."""
    return shapely.box(
        500_000 + 10 * col, 4_000_000 - 10 * (row + rows), 500_000 + 10 * (col + cols), 4_000_000 - 10 * row
    )


def point(row, col):
    return box(row, col, 1, 1).centroid


def write_vectors(path, geometries, crs=CRS, layer=None, **fields):
    columns = [np.array(v, dtype=object if any(isinstance(x, str) for x in v) else None) for v in fields.values()]
    wkb = shapely.to_wkb(np.array(geometries, dtype=object))
    with warnings.catch_warnings(action="ignore"):
        pyogrio.raw.write(
            path,
            wkb,
            columns,
            list(fields),
            crs=crs,
            layer=layer,
            driver="KML" if str(path).endswith("kml") else None,
            geometry_type="Unknown",
        )
    return path


def stripes(noise=40, rows=60, cols=90):
    """A 4-band image of three upright stripes, and its map."""
    classes = np.broadcast_to(np.arange(cols) * 3 // cols, (rows, cols))
    spectra = np.array([[1000, 2000, 3000, 900], [1400, 1500, 2500, 1000], [2000, 2400, 2600, 1500]])
    image = spectra[classes].transpose(2, 0, 1) + np.random.default_rng(0).normal(0, noise, (4, rows, cols))
    return image.clip(1).astype(np.uint16), np.array(CODES)[classes]


def training_polygons(path):
    """Three polygons in each stripe."""
    places = [(row, stripe) for stripe in range(3) for row in (2, 22, 42)]
    return write_vectors(
        path,
        [box(row, 30 * stripe + 5, 5, 6) for row, stripe in places],
        id=[CODES[stripe] for _, stripe in places],
        label=[NAMES[stripe] for _, stripe in places],
    )


def run(*arguments, status=0):
    """Run a command in this process. An exception that would show a traceback fails the test."""
    result = CliRunner().invoke(commands, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def in_a_process(*arguments, status=0, **options):
    """Run a command as users do."""
    done = subprocess.run(
        [sys.executable, "-m", "torchrs", *arguments], capture_output=True, text=True, timeout=240, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done
