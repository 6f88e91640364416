"""The building extractor. Its maps are held against the truth with a known error, such as a shift of one pixel."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from papers import building_experiments, building_tiles, building_weights
from papers.building_tiles import object_scores, pixel_scores
from scipy import ndimage
from support import saved_and_loaded
from towns import ROAD, ROOFS, degrees_apart, hamlet, terraces, town

from torchrs.core.errors import TorchrsError
from torchrs.pu import BaggingPU, BuildingExtractor


def shifted(truth, pixels=1):
    return ndimage.shift(truth, (0, round(pixels)), order=0)


def assert_nearer_to_truth(mask, baseline, truth):
    assert pixel_scores(mask, truth).f1 > pixel_scores(baseline, truth).f1


def off_the_road(mask):
    """A grey road with shadows beside it can pass for a long roof. Its verges go with it."""
    mask = mask.copy()
    mask[ROAD.start - 2 : ROAD.stop + 2] = False
    return mask


@pytest.mark.parametrize("azimuth", [20, 150, 265])
def test_planted_buildings_and_the_sun_are_found(azimuth, device):
    image, truth, trees = town(azimuth)
    extractor = BuildingExtractor(0.5, device=device)
    result = extractor.fit_extract(image[:3], stages=True)
    # That is half the step between the directions that it tries.
    assert degrees_apart(extractor.sun_azimuth_, azimuth) < 15
    # At 265 degrees the road runs towards the sun.
    mask = off_the_road(result.mask) if azimuth == 265 else result.mask
    assert_nearer_to_truth(mask, shifted(truth), truth)
    assert object_scores(mask, truth) == (1, 1, 1)
    assert pixel_scores(result.stages["samples"], truth).precision > pixel_scores(shifted(truth), truth).precision
    crowns = ndimage.binary_erosion(trees)
    assert not result.mask[crowns].any()
    assert (result.stages["vegetation"][crowns] > 0.5).all()
    # Confidence is sharper than the truth averaged over windows of four metres, and than the share of roofs.
    blurred = ndimage.uniform_filter(truth.astype(float), 8)
    assert result.confidence[truth].mean() > blurred[truth].mean()
    assert result.confidence[~truth].mean() < truth.mean()


@pytest.mark.parametrize(
    "options",
    [{"segmenter": "watershed"}, {"segmenter": "felzenszwalb"}, {"learner": "elkan-noto"}, {"learner": "biased"}],
)
def test_other_segmenters_and_learners(options, device):
    image, truth, _ = town()
    result = BuildingExtractor(0.5, 150, device=device, **options).fit_extract(image[:3])
    assert_nearer_to_truth(result.mask, ndimage.binary_erosion(truth), truth)
    assert not np.array_equal(result.confidence, BuildingExtractor(0.5, 150).fit_extract(image[:3]).confidence)


def test_bit_depth_and_a_colour_cast_do_not_matter():
    image = town().image[:3]
    deep = image * np.array([30, 41, 25], np.uint16)[:, None, None]
    masks = [BuildingExtractor(0.5, 150).fit_extract(version).mask for version in (image, deep)]
    assert pixel_scores(*masks).f1 > 0.99


def test_near_infrared_tells_a_green_roof_from_plants():
    image, truth, trees = town()
    image[:3, truth] = np.array([120, 190, 120])[:, None]
    with_it, without = (BuildingExtractor(0.5, 150).fit_extract(image[:n], stages=True) for n in (4, 3))
    roofs = ndimage.binary_erosion(truth, iterations=2)
    crowns = ndimage.binary_erosion(trees)
    assert (with_it.stages["vegetation"][roofs] < 0.5).all()
    assert (with_it.stages["vegetation"][crowns] > 0.5).all()
    assert without.stages["vegetation"][truth].mean() > 2 * with_it.stages["vegetation"][truth].mean()
    assert_nearer_to_truth(with_it.mask, without.mask, truth)
    assert_nearer_to_truth(off_the_road(with_it.mask), shifted(truth), truth)


def test_fine_pixels_are_averaged_and_results_keep_their_shape():
    image, truth, _ = town(rows=110, cols=150)
    image, truth = (a.repeat(5, -2).repeat(5, -1)[..., :-1, :-1] for a in (image[:3], truth))
    assert_nearer_to_truth(BuildingExtractor(0.1, 150).fit_extract(image).mask, shifted(truth, 5), truth)


@pytest.mark.parametrize("side", [500, 700])
def test_a_few_houses_in_open_country_bring_no_false_ones(side):
    image, truth, _ = hamlet(side, side, 208, 200)
    result = BuildingExtractor(0.5).fit_extract(image[:3])
    assert result.labels.max() == 9
    assert_nearer_to_truth(result.mask, ndimage.binary_erosion(truth), truth)


def test_a_roof_of_two_hectares_is_found_whole():
    image, roof = town(rows=500, cols=600).image[:3].astype(float), np.s_[130:370, 100:500]
    image[:, 116:384, 86:514] = np.array([95, 120, 80])[:, None, None]
    image[:, 122:362, 95:495] *= 0.3
    image[:, *roof] = np.array([175, 175, 180])[:, None, None]
    labels = BuildingExtractor(0.5).fit_extract(image + np.random.default_rng(0).normal(0, 2, image.shape)).labels
    # It is one building, to within a segment's width of its edge.
    assert (labels[roof][4:-4, 4:-4] == labels[250, 300]).all()
    assert labels[250, 300] > 0


@pytest.mark.parametrize("fill", [0, 4095, np.ma.masked], ids=["black", "white", "masked"])
def test_a_collar_or_a_masked_array_is_nodata(fill, device):
    image, (rows, cols) = town().image[:3] * np.uint16(8), np.indices((200, 250))
    valid = rows + cols > 130
    expected = BuildingExtractor(0.5, device=device).fit_extract(image, valid)
    image = np.ma.masked_array(image) if fill is np.ma.masked else image
    image[:, ~valid] = fill
    np.testing.assert_array_equal(BuildingExtractor(0.5, device=device).fit_extract(image).labels, expected.labels)


def test_a_saturated_roof_on_the_edge_is_no_collar():
    image, truth, _ = town(road=False)
    image[:3, truth] = 255
    image = image[:3, :, 25:]
    truth = truth[:, 25:]
    mask = BuildingExtractor(0.5, 150).fit_extract(image).mask
    np.testing.assert_array_equal(mask, BuildingExtractor(0.5, 150, find_collar=False).fit_extract(image).mask)
    assert_nearer_to_truth(mask[:, :5], ndimage.binary_erosion(truth)[:, :5], truth[:, :5])


@pytest.mark.parametrize(
    ("colours", "line", "houses"),
    [(ROOFS[:2], 1, 4), (ROOFS[1:2], 0.5, 4), (ROOFS[:1], 0.5, 4), (ROOFS[1:2], 1, 1)],
    ids=["two colours", "dark lines on grey", "dark lines on red", "no border"],
)
def test_attached_houses_are_parted_where_the_image_shows_a_border(colours, line, houses):
    image, planted = terraces(colours, line)
    labels = BuildingExtractor(0.5, 150).fit_extract(image).labels
    found = [np.bincount(labels[planted == number]) for number in range(1, 5)]
    assert len({counts.argmax() for counts in found} - {0}) == houses
    assert all(counts.max() > 0.85 * counts.sum() for counts in found)


def test_the_slopes_of_a_roof_are_one_building():
    image, _ = terraces(ROOFS[1:2])
    image[:, 116:127, 60:124] = image[:, 116:127, 60:124] * 0.8
    labels = BuildingExtractor(0.5, 150).fit_extract(image).labels
    assert labels[120, 90] == labels[134, 90] > 0


def every_third(truth):
    return ndimage.label(truth)[0] % 3 == 1


@pytest.mark.parametrize("learner", ["bagging", "elkan-noto", "biased"])
def test_known_footprints_teach_roofs_that_are_otherwise_missed(learner, device):
    image, truth, _ = town(rows=300, cols=350, road=False)
    is_green = truth & (ndimage.label(truth)[0] % 2 == 1)
    image = image[:3]
    image[:, is_green] = np.array([90, 116, 76])[:, None] + np.random.default_rng(0).normal(0, 2, (3, is_green.sum()))
    known = every_third(truth)
    extractor = BuildingExtractor(0.5, 150, learner=learner, device=device)
    missed = ~extractor.fit_extract(image).mask[is_green & ~known]
    taught = extractor.fit_extract(image, known=known)
    assert (~taught.mask[is_green & ~known]).sum() < missed.sum() / 3
    assert pixel_scores(taught.mask, truth).precision > 0.9
    again = saved_and_loaded(extractor, type(extractor.learner_)).set_params(device=device).extract(image, known=known)
    np.testing.assert_array_equal(again.labels, taught.labels)


@pytest.mark.parametrize("offset", [(0, 0), (3, -2), (-5, 4)])
def test_the_offset_of_known_footprints_is_found(offset):
    image, truth, _ = town()
    extractor = BuildingExtractor(0.5, 150).fit(image[:3], known=ndimage.shift(every_third(truth), offset, order=0))
    assert extractor.known_offset_ == (-offset[0], -offset[1])


def test_known_footprints_stand_in_for_shadows():
    image, truth, _ = town(150)
    extractor = BuildingExtractor(0.5, 330)
    assert extractor.fit(image[:3]).refused_
    mask = extractor.fit_extract(image[:3], known=every_third(truth)).mask
    assert_nearer_to_truth(off_the_road(mask), shifted(truth), truth)


def test_footprints_that_are_all_gone_teach_nothing(caplog):
    gone = every_third(town().truth)
    assert not BuildingExtractor(0.5).fit_extract(town(houses=False).image[:3], known=gone).mask.any()
    assert "Too few of the known footprints" in caplog.text


def test_a_polygon_around_the_whole_scene_teaches_nothing():
    image, truth, _ = town(road=False)
    extractor = BuildingExtractor(0.5, 150)
    assert_nearer_to_truth(extractor.fit_extract(image, known=np.ones_like(truth)).mask, shifted(truth), truth)
    assert "Too few of the known" in extractor.warning_


def test_known_footprints_must_fit_the_image_and_the_fit():
    image, truth, _ = town()
    with pytest.raises(TorchrsError, match="known has shape"):
        BuildingExtractor(0.5).fit(image, known=truth[1:])
    with pytest.raises(TorchrsError, match="only if `fit` had"):
        BuildingExtractor(0.5).fit(image).extract(image, known=truth)


def test_holes_are_never_buildings():
    image, truth, _ = town()
    image = image[:3].astype(np.float32)
    image[1, :, :30] = np.nan
    image[:, 120:150, 100:140] = 9999
    valid = image[0] != 9999
    extractor = BuildingExtractor(0.5, 150)
    result = extractor.fit_extract(image, valid)
    assert not extractor.extract(image, np.zeros_like(valid)).mask.any()
    valid[:, :30] = False
    assert not result.confidence[~valid].any()
    assert not result.mask[~valid].any()
    assert_nearer_to_truth(result.mask, ndimage.binary_erosion(truth) & valid, truth & valid)


@pytest.mark.parametrize(
    ("image", "azimuth"),
    [
        (town(houses=False).image[:3], None),
        (town(150).image[:3], 330),
        (np.random.default_rng(0).integers(0, 256, (3, 90, 90)), None),
        (np.zeros((3, 40, 40)), None),
        (np.full((4, 8, 8), 200), 10),
    ],
    ids=["no houses", "sun reversed", "noise", "black", "tiny"],
)
def test_without_shadow_evidence_nothing_is_marked_and_it_says_so(image, azimuth, caplog):
    extractor = BuildingExtractor(0.5, azimuth)
    assert not extractor.fit_extract(image).mask.any()
    assert not extractor.extract(image).mask.any()
    assert "Too little shadow evidence" in caplog.text


def test_an_overcast_scene_comes_with_a_warning():
    sunny, overcast = (BuildingExtractor(0.5).fit(town(shadows=shadows).image[:3]) for shadows in (True, False))
    assert sunny.warning_ is None
    assert "shadow" in overcast.warning_.lower()


def test_a_fitted_extractor_maps_more_of_its_scene_after_saving(device):
    image, truth, _ = town(cols=400)
    fitted = BuildingExtractor(0.5, device=device).fit([image[:, :100, :200], image[:, 100:, :200]])
    result = saved_and_loaded(fitted, BaggingPU).set_params(device=device).extract(image[..., 200:])
    np.testing.assert_array_equal(result.labels, fitted.extract(image[..., 200:]).labels)
    assert_nearer_to_truth(off_the_road(result.mask), shifted(truth[:, 200:]), truth[:, 200:])
    with pytest.raises(TorchrsError, match="3 bands, but 4"):
        fitted.extract(image[:3])


def test_tensors_stay_on_their_device_and_the_seed_decides(device):
    image = town().image
    tensor = torch.as_tensor(image, device=device)
    with torch.device("meta"):
        result = BuildingExtractor(0.5).fit_extract(tensor, stages=True)
    assert all(part.device == tensor.device for part in (result.labels, result.confidence, *result.stages.values()))
    same, other = (BuildingExtractor(0.5, random_state=s, device="cpu").fit(image).extract(image) for s in (0, 1))
    assert pixel_scores(result.mask.cpu().numpy(), same.mask).f1 > 0.99
    np.testing.assert_array_equal(BuildingExtractor(0.5, device="cpu").fit_extract(image).confidence, same.confidence)
    assert not np.array_equal(other.confidence, same.confidence)


@pytest.mark.parametrize("segmenter", ["slic", "watershed", "felzenszwalb"])
def test_threads_share_a_fitted_extractor(segmenter, device, monkeypatch):
    image = town().image
    extractor = BuildingExtractor(0.5, segmenter=segmenter, device=device).fit(image)
    parts = [image[:, 10 * number : 100 + 10 * number, 15 * number :] for number in range(8)]
    expected = [extractor.extract(part) for part in parts]
    # A copy has yet to put its learner on the device, so the threads race to do that too.
    shared = copy.deepcopy(extractor)
    state = pickle.dumps(shared)
    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        # It swaps the whole process's filters, so nothing that threads run may use it.
        patch.delattr(warnings, "catch_warnings")
        results = list(pool.map(shared.extract, parts))
    assert all(result.mask.any() for result in results)
    np.testing.assert_equal(results, expected)
    assert pickle.dumps(shared) == state


@pytest.mark.parametrize("learner", ["bagging", "elkan-noto", "biased"])
def test_a_copy_runs_wholly_on_its_own_device(learner, device):
    image = town().image
    fitted = BuildingExtractor(0.5, 150, learner=learner, device=device).fit(image)
    expected = fitted.extract(image)
    # As if it had been fitted on a GPU that this machine lacks.
    fitted.learner_.set_params(device="cuda:99")
    fitted.set_params(device="cuda:99")
    np.testing.assert_equal(copy.deepcopy(fitted).set_params(device=device).extract(image), expected)
    with pytest.raises(TorchrsError, match="cuda:99 is not available"):
        fitted.extract(image)


def test_min_area_is_in_square_metres():
    labels = BuildingExtractor(0.5, 150, min_area=110).fit_extract(town().image).labels
    areas = np.bincount(labels.ravel())[1:] * 0.25
    assert areas.min() >= 110
    assert 0 < len(areas) < 20


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"pixel_size": 10}, (3, 40, 40), "pixel_size"),
        ({"sun_azimuth": np.nan}, (3, 40, 40), "sun_azimuth"),
        ({"segmenter": "quick"}, (3, 40, 40), "segmenter"),
        ({"thresholds": (0.6, 0.4)}, (3, 40, 40), "high threshold"),
        ({"thresholds": 0.5}, (3, 40, 40), "a low and a high"),
        ({"thresholds": (0.2, (0.3, 0.4))}, (3, 40, 40), "high threshold"),
        ({"weights": 3}, (3, 40, 40), "weights must map"),
        ({"aspect": 0}, (3, 40, 40), "aspect"),
        ({"weights": {"height": 1}}, (3, 40, 40), "weight's name"),
        ({}, (40, 40, 3), "bands, rows, cols"),
        ({}, (3, 2, 40), "at least 8 pixels"),
    ],
)
def test_bad_input(options, shape, message):
    with pytest.raises(TorchrsError, match=message):
        BuildingExtractor(**options).fit(np.ones(shape))


def test_reference_tiles(data, device):
    tiles = [tile for tile in building_tiles.tiles() if tile.usable]

    def extract(tile):
        return BuildingExtractor(tile.pixel_size, tile.azimuth, device=device).fit_extract(tile.image, stages=True)

    def mean_f1(scores, masks):
        return np.mean([scores(mask, tile.truth).f1 for mask, tile in zip(masks, tiles, strict=True)])

    def truth_shifted(metres):
        return [shifted(tile.truth, metres / tile.pixel_size) for tile in tiles]

    results = [extract(tile) for tile in tiles]
    masks = [result.mask for result in results]
    without_learner = [result.stages["evidence"] > 0.4 for result in results]
    with_labels = [building_experiments.supervised(building_weights.example(tile)) for tile in tiles]
    for baseline in (without_learner, truth_shifted(2.5)):
        assert mean_f1(pixel_scores, masks) > mean_f1(pixel_scores, baseline)
    for baseline in (without_learner, truth_shifted(3), with_labels):
        assert mean_f1(object_scores, masks) > mean_f1(object_scores, baseline)
    # Having no labels costs less than two points against a forest that is given half of each tile's.
    assert mean_f1(pixel_scores, masks) > mean_f1(pixel_scores, with_labels) - 0.02
    squares = [square for tile in tiles for square in building_tiles.open_ground(tile)]
    assert max(extract(square).mask.mean() for square in squares) < 0.01
