"""Where `suggest` points, and that its points become labels."""

import json
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from scenes import CODES, NAMES, read_raster, run, stripes, write_raster, write_vectors
from scipy.ndimage import distance_transform_cdt
from scipy.spatial.distance import pdist

import torchrs
from torchrs import TorchrsError
from torchrs.mapping.classes import TileClassifier
from torchrs.tiles.decoding import Decoder


def pixels(places):
    return tuple(np.array([(place.row, place.col) for place in places]).T)


def trained(method="mlc", **options):
    return torchrs.train("scene.tif", "labels.gpkg", "id", method=method, folds=0, **options)


@pytest.mark.parametrize(
    ("method", "options"),
    [(None, {}), ("mlc", {"smooth": "mrf"}), ("fuzzy-mlc", {}), ("nb", {"features": "texture"}), ("rf", {})],
)
def test_places_describe_the_map_and_are_never_nodata(job, method, options):
    image, _ = stripes(noise=300)
    image[:, 30:40] = 0
    write_raster("scene.tif", image, nodata=0)
    model = trained(method, **options)
    places = torchrs.suggest(model, "scene.tif", count=12)
    torchrs.predict(model, "scene.tif", "map.tif", confidence="confidence.tif")
    rows, cols = pixels(places)
    assert len(places) == 12
    assert image[0, rows, cols].all()
    assert [place.code for place in places] == read_raster("map.tif")[0, rows, cols].tolist()
    assert [place.name for place in places] == [NAMES[CODES.index(place.code)] for place in places]
    confidences = read_raster("confidence.tif")[0]
    np.testing.assert_allclose([place.confidence for place in places], confidences[rows, cols], atol=1e-3)
    assert [(place.x, place.y) for place in places] == list(
        zip(500_005 + 10 * cols, 3_999_995 - 10 * rows, strict=True)
    )
    assert pdist(np.column_stack([rows, cols]), "chebyshev").min() > 5
    assert torchrs.suggest(model, "scene.tif", count=12) == places != torchrs.suggest(model, "scene.tif", seed=1)[:12]


@pytest.mark.parametrize("seed", range(3))
def test_doubtful_ground_and_unknown_cover_come_first(job, seed):
    model = trained(None)
    image, _ = stripes()
    image[:, 10:20, 14:24] = (image[:, 10:20, 14:24] + image[:, 10:20, 34:44]) // 2
    image[:, 30:40, 75:85] += 4000
    rows, cols = pixels(torchrs.suggest(model, image, count=4, seed=seed))
    assert ((abs(rows - 14.5) < 6) & (abs(cols - 18.5) < 6)).any()
    assert ((abs(rows - 34.5) < 6) & (abs(cols - 79.5) < 6)).any()


def test_places_keep_away_from_labels_also_across_their_tiles(job, caplog):
    model = trained()
    image, truth = stripes(cols=600)
    labels = truth.copy()
    labels[20:35, 505:530] = 0
    places = torchrs.suggest(model, image, labels=labels)
    assert distance_transform_cdt(labels == 0)[pixels(places)].min() > 5
    assert f"Only {len(places)} places" in caplog.text
    with pytest.raises(TorchrsError, match="No place is left"):
        torchrs.suggest(model, image, labels=truth)


def test_a_large_scene_is_sampled_all_over_and_a_small_island_is_found(job, monkeypatch):
    monkeypatch.setattr("torchrs.suggestions.candidates._PIXELS", 16 * 32**2)
    monkeypatch.setattr("torchrs.suggestions.windows._SIDE", 32)
    seen = []
    compute = TileClassifier.compute
    monkeypatch.setattr(TileClassifier, "compute", lambda *given: seen.append(given[1]) or compute(*given))
    model = trained()
    image, _ = stripes(rows=512, cols=512)
    torchrs.suggest(model, image)
    assert len({(tile.row // 128, tile.col // 128) for tile in seen}) == len(seen) == 16

    island = np.zeros((512, 512), bool)
    island[300:330, 400:430] = True
    assert island[pixels(torchrs.suggest(model, image, count=5, mask=island))].tolist() == [True] * 5
    with pytest.raises(TorchrsError, match="no valid pixels"):
        torchrs.suggest(model, np.full((4, 200, 200), np.nan))


@pytest.mark.parametrize("storage", [{}, {"tiled": True, "blockxsize": 256, "blockysize": 256}])
def test_little_is_decoded_of_a_file_with_strips_or_large_blocks(job, monkeypatch, storage):
    for name, value in {"candidates._PIXELS": 16 * 32**2, "windows._SIDE": 32, "windows._LARGE_BLOCK": 256}.items():
        monkeypatch.setattr(f"torchrs.suggestions.{name}", value)
    model = trained()
    write_raster("large.tif", stripes(rows=1536, cols=1536)[0], **storage)
    scene = torchrs.open_scene("large.tif")
    decoded = []
    decode = Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda own, block: decoded.append(block.tile.pixels) or decode(own, block))
    assert len(torchrs.suggest(model, scene)) == 20
    assert 0 < sum(decoded) <= 1536**2 / 4


def test_a_clustering(job):
    model, _ = torchrs.cluster("scene.tif", method="fcm", params={"n_clusters": 3})
    assert {place.code for place in torchrs.suggest(model, "scene.tif")} == set(model.codes)


@pytest.mark.parametrize("field", ["id", "label"])
def test_the_points_are_filled_in_and_train_the_next_model(job, field):
    labelling = "--labels", "labels.gpkg", "--field", field
    run("train", "scene.tif", *labelling, "--method", "mlc", "--folds", "0", "-o", "model")
    printed = run("suggest", "model", "scene.tif", *labelling, "--count", "9", "-o", "next.gpkg", "--json").stdout
    places = json.loads(printed)
    _, _, points, (numbers, classes) = pyogrio.raw.read("next.gpkg")
    points = shapely.from_wkb(points)
    assert shapely.get_coordinates(points).tolist() == [[place["x"], place["y"]] for place in places]
    assert (numbers.tolist(), classes.tolist()) == (list(range(1, 10)), [None] * 9)

    names = [NAMES[place["col"] // 30] for place in places[:-1]]
    Path("next.gpkg").unlink()
    write_vectors("next.gpkg", points, point=numbers, **{"class": [*names, None]})
    more = "--also", "scene.tif", "next.gpkg", "--field", "class"
    run("train", "scene.tif", *labelling, *more, "--method", "mlc", "--folds", "0", "-o", "better")
    first, second = torchrs.load("model"), torchrs.load("better")
    added = {first.legend.names_by_code[code]: second.samples[code] - count for code, count in first.samples.items()}
    assert added == {name: names.count(name) for name in NAMES}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-o", "labels.gpkg", "--labels", "labels.gpkg", "--overwrite"), "also an input"),
        (("-o", "a.gpkg", "--field", "id"), "--field cannot be used"),
        (("-o", "a.gpkg", "--count", "0"), "count must be"),
        (("-o", "a.shp"), ".gpkg, .geojson or .csv"),
    ],
)
def test_bad_options(job, words, message):
    trained(output="model")
    assert message in run("suggest", "model", "scene.tif", *words, status=1).stderr


def test_a_second_round_keeps_away_from_the_labels_and_from_the_first_rounds_points(job):
    model = trained(output="model")
    first = torchrs.suggest(model, "scene.tif", labels="labels.gpkg", field="id", count=8)
    points = shapely.points([(place.x, place.y) for place in first])
    write_vectors("first.gpkg", points, **{"class": [place.code for place in first]})
    labelling = "--labels", "labels.gpkg", "--labels", "first.gpkg", "--field", "id", "--field", "class"
    second = json.loads(run("suggest", "model", "scene.tif", *labelling, "-o", "second.csv", "--json").stdout)
    found = shapely.points([(place["x"], place["y"]) for place in second])
    labelled = shapely.union_all([*points, *shapely.from_wkb(pyogrio.raw.read("labels.gpkg")[2])])
    assert len(found) > 4
    assert shapely.distance(found, labelled).min() >= 50
