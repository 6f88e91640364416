"""Reading the footprints that a test has written."""

import numpy as np
import pyogrio
import shapely
from rasterio.transform import Affine
from rasterio.warp import transform_geom

HALF_METRE = Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)


def footprints(path):
    meta, _, geometries, fields = pyogrio.raw.read(path)
    return shapely.from_wkb(geometries), dict(zip(meta["fields"], fields, strict=True)), meta["crs"]


def reprojected(geometries, source, target):
    return np.array([shapely.geometry.shape(transform_geom(source, target, shape)) for shape in geometries])
