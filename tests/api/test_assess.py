"""What 0 means in maps and labels, and how a reference's classes are matched with a map's."""

import logging

import numpy as np
import pytest
import rasterio
from scenes import CODES, NAMES, box, point, stripes, write_raster, write_vectors

import torchrs
from torchrs import TorchrsError
from torchrs.raster.legend import Legend

pytestmark = pytest.mark.usefixtures("job")
FIELDS = ((np.indices((60, 90)) // 10).sum(0) % 3 + 1).astype(np.uint8)
MASK = (FIELDS == 2).astype(np.uint8)
_IS_WRONG = np.random.default_rng(0).random(FIELDS.shape) < 0.1
NOISY_FIELDS = np.where(_IS_WRONG, FIELDS % 3 + 1, FIELDS)
NOISY_MASK = MASK ^ _IS_WRONG
SPOTS = [(row, col) for row in range(5, 60, 10) for col in range(5, 90, 10)]


def points(path, **fields):
    """A point in each field, with the value there of each (rows, cols) array."""
    columns = {name: [values[spot].item() for spot in SPOTS] for name, values in fields.items()}
    return write_vectors(path, [point(*spot) for spot in SPOTS], **columns)


def named(*names):
    return np.array(["", *names])[FIELDS]


def figures(*arguments, **options):
    accuracy = torchrs.assess(*arguments, **options)
    return accuracy.samples, accuracy.overall


@pytest.mark.parametrize("in_memory", [False, True])
def test_zero_is_a_class_of_a_mask(in_memory):
    real = MASK.copy()
    real[:10, :10] = 1
    if in_memory:
        mapped, reference = MASK, 255 * real
        assert figures(mapped, reference) == (5400, 53 / 54)
    else:
        mapped, reference = write_raster("map.tif", MASK), points("a.gpkg", id=real)
        assert figures(mapped, reference) == (54, 53 / 54)
        assert figures(mapped, write_raster("b.tif", 255 * real)) == (5400, 53 / 54)
        assert figures(write_raster("c.tif", 255 * MASK), reference) == (54, 53 / 54)
        assert figures(write_raster("d.tif", MASK, nodata=255), "b.tif") == (5400, 53 / 54)
    assert torchrs.stratify(mapped, "points.csv", per_class=5) == {0: 5, 1: 5}


def test_zero_is_a_class_of_a_map_unless_it_is_a_border(caplog):
    caplog.set_level(logging.INFO, "torchrs")
    assert list(torchrs.stratify(write_raster("a.tif", FIELDS - 1), "a.csv")) == [0, 1, 2]
    assert "nodata" not in caplog.text
    bordered = np.pad(FIELDS[10:-10, 10:-10], 10)
    assert list(torchrs.stratify(write_raster("b.tif", bordered), "b.csv")) == [1, 2, 3]
    assert "0 is taken as nodata in b.tif" in caplog.text
    assert figures("b.tif", points("a.gpkg", id=FIELDS)) == (28, 1)
    assert figures("b.tif", points("b.gpkg", id=bordered)) == (54, 1)


def test_a_zero_that_the_reference_never_has_is_counted_apart(caplog):
    holed = FIELDS.copy()
    holed[20:30, 40:50] = 0
    assert figures(write_raster("a.tif", holed), points("a.gpkg", id=FIELDS)) == (53, 1)
    assert "name it in --legend): 1" in caplog.text
    assert figures("a.tif", "a.gpkg", legend={0: "water"}) == (54, 53 / 54)


@pytest.mark.parametrize("lowest", [0, 1])
def test_an_array_from_predict_keeps_its_nodata(lowest):
    image, truth = stripes()
    image = image.astype(np.float32)
    image[:, 20:30, 40:50] = np.nan
    codes = np.unique(truth, return_inverse=True)[1].astype(np.uint8) + lowest
    reference = write_raster("truth.tif", codes, None, None, nodata=9)
    mapped = torchrs.predict(torchrs.train(image, reference, method="mlc", folds=0), image)
    assert figures(mapped, reference) == (5300, 1)


def test_zeros_of_a_label_raster_are_counted(caplog):
    caplog.set_level(logging.INFO, "torchrs")
    sparse = np.where(np.indices((60, 90))[0] < 6, FIELDS, 0)
    for codes, count, level in ((FIELDS - 1, "1,800", "WARNING"), (sparse, "4,860", "INFO")):
        caplog.clear()
        labels = write_raster("a.tif", codes)
        torchrs.sample("scene.tif", labels)
        assert figures(write_raster("map.tif", codes), labels) == (np.count_nonzero(codes), 1)
        lines = [record for record in caplog.records if "To keep 0 as a class" in record.message]
        assert [(line.message.split()[0], line.levelname) for line in lines] == [(count, level)] * 2


def test_bare_codes_against_names():
    mapped = write_raster("map.tif", FIELDS)
    names = named("water", "forest", "urban")
    with pytest.raises(TorchrsError, match=r"map.tif has the classes 1, 2, 3, and a.gpkg has forest, urban, water"):
        torchrs.assess(mapped, points("a.gpkg", kind=names))
    assert figures(mapped, "a.gpkg", legend={1: "water", 2: "forest", 3: "urban"}) == (54, 1)
    assert figures(mapped, points("b.gpkg", kind=names, id=FIELDS), "kind") == (54, 1)
    assert figures(mapped, points("c.gpkg", kind=named("a", "b", "c"))) == (54, 1)


def test_a_map_of_names_against_bare_codes():
    _, truth = stripes()
    torchrs.classify("scene.tif", "labels.gpkg", output="map.tif", field="label", method="mlc", folds=0)
    with pytest.raises(TorchrsError, match=r"forêt, water, and a.tif has 3, 20, 311"):
        torchrs.assess("map.tif", write_raster("a.tif", truth.astype(np.uint16)))
    assert figures("map.tif", "a.tif", legend=dict(zip(CODES, NAMES, strict=True))) == (5400, 1)
    assert figures("map.tif", "labels.gpkg", "id") == (270, 1)


def test_names_are_not_scored_against_the_codes_that_a_map_leaves_unnamed():
    write_raster("map.tif", stripes()[1].astype(np.uint16), nodata=0)
    with rasterio.open("map.tif", "r+") as dataset:
        dataset.update_tags(**Legend.of({3: "a", 20: "", 311: ""}).to_tags())
    names = np.array(["a", "b", "c"]).repeat(30)[None].repeat(60, 0)
    with pytest.raises(TorchrsError, match=r"3 a, 20, 311, and a.gpkg has a, b, c"):
        torchrs.assess("map.tif", points("a.gpkg", kind=names))


def test_codes_that_never_agree_are_an_error():
    with pytest.raises(TorchrsError, match=r"classes 1, 2, 3, and b.tif has 10, 20, 30"):
        torchrs.assess(write_raster("a.tif", FIELDS), write_raster("b.tif", 10 * FIELDS))


@pytest.mark.parametrize(
    ("mapped", "reference", "message"),
    [
        (NOISY_MASK, 100 * MASK, "0, 1, and b.tif has 0, 100, and the map's 1 lies mostly on the reference's 100"),
        (NOISY_MASK, MASK + 1, r"0, 1, and b.tif has 1, 2, and only \d.\d% of the samples agree"),
        (NOISY_MASK + 1, MASK, "1, 2, and b.tif has 1, and only"),
        (FIELDS, NOISY_FIELDS - 1, "1, 2, 3, and b.tif has 1, 2, and only"),
        (NOISY_FIELDS, np.where(FIELDS == 3, 30, FIELDS), "1, 2, 3, and b.tif has 1, 2, 30, and the map's 3 lies"),
        (np.where(FIELDS == 3, 255, NOISY_MASK), 255 * MASK, "0, 1, 255, and b.tif has 0, 255, and"),
        (np.pad(NOISY_MASK[:30], ((0, 30), (0, 0)), constant_values=255), 255 * MASK, ".* may be a nodata"),
    ],
)
def test_other_numberings_are_an_error_even_where_some_samples_agree(mapped, reference, message):
    with pytest.raises(TorchrsError, match=f"a.tif has the classes {message}"):
        torchrs.assess(write_raster("a.tif", mapped), write_raster("b.tif", reference))


def test_the_same_codes_in_another_order_are_pointed_out(caplog):
    assert figures(write_raster("a.tif", FIELDS), write_raster("b.tif", FIELDS % 3 + 1)) == (5400, 0)
    assert "1, 2, 3, and b.tif has 1, 2, 3, but only 0.0% of the samples agree" in caplog.text
    caplog.clear()
    assert figures(write_raster("c.tif", NOISY_FIELDS), "a.tif") == (5400, np.mean(NOISY_FIELDS == FIELDS))
    assert not caplog.text


def test_a_legend_vouches_for_the_codes():
    reference = write_raster("b.tif", np.where(FIELDS == 3, 30, FIELDS))
    legend = {1: "water", 2: "forest", 3: "shrub", 30: "grass"}
    assert figures(write_raster("a.tif", FIELDS), reference, legend=legend) == (5400, 2 / 3)


@pytest.mark.parametrize("yes", [1, 255])
def test_masks_match_under_the_legend_of_either(yes):
    mapped, reference = write_raster("a.tif", NOISY_MASK), write_raster("b.tif", 255 * MASK)
    assert figures(mapped, reference, legend={0: "no", yes: "yes"}) == (5400, np.mean(NOISY_MASK == MASK))


def test_a_code_with_two_names_is_pointed_out(caplog):
    labels = points("a.gpkg", id=FIELDS.clip(1, 2), kind=named("water", "forest", "urban"))
    assert torchrs.sample("scene.tif", labels, "id").legend.names == ("water", "")
    assert "2 is both forest and urban (feature 2 is forest, feature 3 is urban)" in caplog.text
    caplog.clear()
    sites = np.char.add("site ", np.arange(5400).reshape(60, 90).astype(str))
    torchrs.sample("scene.tif", points("b.gpkg", id=FIELDS, site=sites), "id")
    assert "disagree" not in caplog.text


@pytest.mark.parametrize(("value", "message"), [(2.5, "the field 'id' holds 2.5"), (2**40, "The class code")])
def test_an_error_names_the_file_and_the_feature(value, message):
    with pytest.raises(TorchrsError, match=f"a.gpkg, feature 2: {message}"):
        torchrs.sample("scene.tif", write_vectors("a.gpkg", [box(0, 0, 2, 2), box(5, 5, 2, 2)], id=[1, value]))
