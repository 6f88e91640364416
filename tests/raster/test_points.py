"""Points that are written for labelling come back where they were drawn."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from scenes import stripes, write_raster

import torchrs


@pytest.mark.parametrize("crs", ["EPSG:32633", "+proj=laea +lat_0=41 +lon_0=13 +datum=WGS84"])
def test_geojson_holds_the_points_of_a_geopackage_in_any_crs(tmp_path, crs):
    geopandas = pytest.importorskip("geopandas")
    map = write_raster(tmp_path / "map.tif", stripes()[1].astype(np.uint16), crs=crs)
    places = []
    for name in ("points.gpkg", "points.geojson"):
        torchrs.stratify(map, tmp_path / name, per_class=5)
        places.append(geopandas.read_file(tmp_path / name).to_crs(crs).get_coordinates())
    assert np.abs(places[0] - places[1]).to_numpy().max() < 0.1


def test_a_geopackage_of_points_has_the_version_that_older_readers_know(tmp_path):
    map = write_raster(tmp_path / "map.tif", stripes()[1].astype(np.uint16))
    torchrs.stratify(map, tmp_path / "points.gpkg", per_class=5)
    with closing(sqlite3.connect(tmp_path / "points.gpkg")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (10200,)
