"""The pretrained step on arrays: its values, its lattice, its cache and its weights."""

import hashlib
import json
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from networks import tiny_network
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from torchrs.core.budget import memory_limit
from torchrs.core.errors import TorchrsError
from torchrs.filters import PCA, Chip, FeatureStack, Indices, Pretrained, Texture
from torchrs.filters.chips import narrowed
from torchrs.filters.network import Network
from torchrs.filters.pretrained import _recall, _recent, _remember


def picture(rows, cols, bands=3, seed=0):
    noise = np.random.default_rng(seed).normal(size=(bands, rows, cols))
    return torch.from_numpy(1000 + 500 * gaussian_filter(noise, (0, 1, 1))).float()


def whole_chip(image, valid, count, seed=0):
    rows, cols = torch.from_numpy(np.random.default_rng(seed).permutation(np.argwhere(valid.numpy()))[:count]).T
    return Chip(image, valid, rows, cols, torch.arange(count).flip(0))


@pytest.fixture
def runs(monkeypatch):
    """A list that grows by one each time the network runs, with a cache that starts empty."""
    calls = []
    tokens = Network.tokens
    monkeypatch.setattr(Network, "tokens", lambda *arguments: calls.append(1) or tokens(*arguments))
    _recent.cache_clear()
    return calls


def test_one_window_gives_the_enlarged_principal_components_of_the_networks_tokens(weights, device):
    from transformers import AutoModel

    image = picture(7 * 12, 7 * 15)
    step = Pretrained(weights, n_components=5, device=device).fit(image)

    black, white = np.percentile(image.numpy(), (1, 99), axis=(1, 2))[:, :, None, None]
    shown = ((image.numpy() - black) / (white - black)).clip(0, 1).transpose(1, 2, 0)
    shown = torch.tensor((shown - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(2, 0, 1)
    network = AutoModel.from_pretrained(weights)
    with torch.no_grad():
        layers = network(shown[None], output_hidden_states=True)
        parts = [network.layernorm(layers.hidden_states[2]), network.layernorm(layers.hidden_states[3])]
    tokens = torch.cat([*parts, layers.last_hidden_state], 2)[0, 1:].double()
    standardised = (tokens - tokens.mean(0)) / tokens.std(0)
    scores = standardised @ torch.linalg.svd(standardised).Vh[:5].T
    expected = functional.interpolate(scores.T.reshape(1, 5, 12, 15), scale_factor=7, mode="bilinear")[0]

    result = step.transform(image)[3:].double()
    signs = (result * expected).sum((1, 2), keepdim=True).sign()
    torch.testing.assert_close(result * signs, expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize(("patch_size", "precision"), [(2, "float32"), (3, "float32"), (4, "bfloat16")])
def test_any_part_with_its_halo_gives_what_the_whole_gives(weights, uncached, device, patch_size, precision):
    random = np.random.default_rng(patch_size)
    image = picture(170, 190).to(device)
    valid = torch.from_numpy(random.random((170, 190)) > 0.05).to(device)
    valid[30:120, :80] = False
    step = Pretrained(weights, patch_size=patch_size, precision=precision, device=device).fit(image, valid=valid)
    whole = step.apply(image, valid)
    assert whole.isfinite().all()

    # As in a map, the arrays overhang the scene. What nodata holds does not matter.
    halo = step.halo
    image = functional.pad(image.where(valid, -1e6), [halo] * 4)
    padded = functional.pad(valid, [halo] * 4)
    for _ in range(25):
        top, left = random.integers(0, (150, 170)).tolist()
        rows, cols = random.integers(1, 20, 2).tolist()
        given = slice(top, top + rows + 2 * halo), slice(left, left + cols + 2 * halo)
        own = slice(halo, -halo), slice(halo, -halo)
        part = step.apply_part(image[:, *given], padded[given], own, (top - halo, left - halo))
        place = slice(top, top + rows), slice(left, left + cols)
        assert torch.equal(part[:, valid[place]], whole[:, *place][:, valid[place]])


def test_features_change_no_faster_where_windows_meet(weights):
    image = picture(100, 400)
    features = Pretrained(weights, patch_size=4).fit(image).transform(image)[3:]
    steps = features.diff(dim=2).abs().mean((0, 1))
    assert steps.max() < 1.5 * steps.median()


def test_a_stack_gives_the_same_at_chips_in_parts_and_by_tiles(weights, uncached, device, monkeypatch):
    image = picture(150, 290, bands=5)
    valid = torch.ones(150, 290, dtype=torch.bool)
    valid[60:70, 100:160] = False
    own = Pretrained(weights, bands=(5, 1, 2), patch_size=2, n_components=4)
    near = [Indices({"ratio": "b1 / b2"}), PCA(2), Texture(5)]
    chip = whole_chip(image, valid, 40)
    stack = FeatureStack([own, *near], device=device)
    chips = narrowed(chip, stack.halo)
    assert len(chips) > 3
    stack.fit_chips(chips, None)
    whole = stack.apply(image.to(device), valid.to(device))

    torch.testing.assert_close(stack.at(chips), chip.pick(whole).flip(0), atol=0, rtol=0)
    torch.testing.assert_close(stack.at([chip]), chip.pick(whole).flip(0), atol=0, rtol=0)
    part = slice(80, 110), slice(90, 200)
    result = stack.apply_part(image[:, 9:, 20:].to(device), valid[9:, 20:].to(device), part, (9, 20))
    assert torch.equal(result, whole[:, 89:119, 110:220])
    monkeypatch.setattr("torchrs.filters.base._TILE", 100)
    assert torch.equal(stack.transform(image, valid)[:, valid], whole.cpu()[:, valid])

    # Neither kind of step changes what the other gives.
    alone = own.set_params(device=device).fit_chips(chips, None).at(chips)
    without = FeatureStack(near, device=device).fit_chips(chips, None).at(chips)
    assert torch.equal(stack.at(chips), torch.cat([without[:, :2], alone, without[:, 2:]], 1))


def test_the_units_of_the_bands_do_not_matter(weights):
    counts = (picture(40, 50) * 20).numpy().astype(np.uint16)
    reflectance = counts * 2.75e-5 - 0.2
    first, second = (Pretrained(weights, n_components=3).fit(each).transform(each) for each in (counts, reflectance))
    np.testing.assert_allclose(first[3:], second[3:], atol=5e-3)


@pytest.mark.parametrize("image", [picture(1, 1), picture(3, 200), picture(20, 20, bands=1), torch.ones(3, 30, 30)])
def test_small_grey_and_blank_images(weights, image):
    assert Pretrained(weights).fit(image).transform(image).isfinite().all()


def test_each_window_runs_once_and_only_if_it_is_needed(weights, runs):
    image = picture(36 * 4, 36 * 5)
    valid = torch.ones_like(image[0], dtype=torch.bool)
    step = Pretrained(weights, patch_size=2)
    chips = narrowed(whole_chip(image, valid, 500), step.halo)
    for _ in range(2):
        step.fit_chips(chips, None).at(chips)
    step.transform(image)
    assert len(runs) == 4 * 5

    runs.clear()
    step.apply_part(picture(36 * 4, 36 * 5, seed=1), valid, (slice(52, 66), slice(88, 100)), (0, 0))
    assert len(runs) == 1


def test_the_cache_keeps_the_latest_within_the_memory_limit(monkeypatch):
    monkeypatch.setattr("torchrs.filters.pretrained._RECENT_BYTES", 1200)
    for key in "abc":
        _remember(key, torch.zeros(100))
    _recall("a")
    _remember("d", torch.zeros(100))
    assert [key for key in "abcd" if _recall(key) is not None] == ["a", "c", "d"]
    with memory_limit("1.3GB"):
        for key in "ef":
            _remember(key, torch.zeros(100))
        assert [key for key in "abcdef" if _recall(key) is not None] == ["f"]


def test_threads_share_a_step_and_its_pickle_holds_no_network(weights, uncached):
    images = [picture(50 + seed, 60, seed=seed) for seed in range(8)]
    step = Pretrained(weights, patch_size=2).fit(images[0])
    expected = [step.transform(image) for image in images]
    saved = pickle.dumps(step)
    assert b"Dinov2" not in saved
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(pickle.loads(saved).transform, images)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bands": None}, "three bands or at one, not at 4"),
        ({"bands": (1, 2, 5)}, "Each of bands"),
        ({"patch_size": 0}, "patch_size"),
        ({"n_components": 0}, "n_components"),
        ({"weight": -1}, "weight must"),
        ({"weights": 3}, "Hugging Face Hub or a folder"),
        ({"weights": "./absent"}, "there is no file .*config.json"),
    ],
)
def test_bad_parameters(weights, parameters, message):
    with pytest.raises(TorchrsError, match=message):
        Pretrained(weights, bands=1).set_params(**parameters).fit(picture(9, 9, bands=4))


def test_a_missing_package_is_named(weights, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(TorchrsError, match=r"pip install .*\[pretrained\]"):
        Pretrained(weights).fit(picture(9, 9))


def test_weights_that_moved_or_changed(tmp_path, uncached, monkeypatch):
    image = picture(30, 30)
    step = Pretrained(tiny_network(tmp_path / "first")).fit(image)
    assert step.sha256_ == hashlib.sha256((tmp_path / "first/model.safetensors").read_bytes()).hexdigest()
    saved = pickle.dumps(step)
    (tmp_path / "first").rename(tmp_path / "moved")
    with pytest.raises(TorchrsError, match=r"Cannot get the pretrained weights .*TORCHRS_WEIGHTS"):
        pickle.loads(saved).transform(image)
    tiny_network(tmp_path / "first", seed=1)
    with pytest.raises(TorchrsError, match=f"instead of {step.sha256_}"):
        pickle.loads(saved).transform(image)
    monkeypatch.setenv("TORCHRS_WEIGHTS", str(tmp_path / "moved"))
    assert torch.equal(pickle.loads(saved).transform(image), step.transform(image))


def copy_with(weights, folder, **settings):
    shutil.copytree(weights, folder)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


def test_settings_that_name_code_or_other_files_are_not_read(weights, tmp_path, uncached):
    folder = copy_with(
        weights,
        tmp_path / "copy",
        auto_map={"AutoModel": "own.Model"},
        attn_implementation="absent",
        transformers_weights="adapter_model.bin",
    )
    (folder / "own.py").write_text("raise SystemExit")
    image = picture(30, 30)
    result, expected = (Pretrained(source).fit(image).transform(image) for source in (folder, weights))
    assert torch.equal(result, expected)


def test_pickled_weights_are_refused(weights, tmp_path):
    folder = copy_with(weights, tmp_path / "copy")
    torch.save(safetensors.torch.load_file(weights / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(TorchrsError, match=r"no file .*model\.safetensors"):
        Pretrained(folder).fit(picture(9, 9))
    (folder / "pytorch_model.bin").rename(folder / "model.safetensors")
    with pytest.raises(TorchrsError, match="does not hold a DINOv2 network"):
        Pretrained(folder).fit(picture(9, 9))


@pytest.mark.parametrize("settings", [{"model_type": "vit"}, {"num_hidden_layers": 5}, {"hidden_size": 16}])
def test_settings_that_do_not_fit_the_weights_are_refused(weights, tmp_path, settings):
    with pytest.raises(TorchrsError, match="does not hold a DINOv2 network"):
        Pretrained(copy_with(weights, tmp_path / "copy", **settings)).fit(picture(9, 9))


def test_the_real_network_tells_patterns_of_the_same_colours_apart(device):
    pytest.importorskip("transformers")
    rows, cols = np.mgrid[:112, :112]
    truth = cols >= 56
    waves = np.sin(np.where(truth, rows, cols) * 0.9)
    image = 120 + 60 * waves + np.random.default_rng(0).normal(0, 15, (3, 112, 112))
    try:
        step = Pretrained(n_components=8, device=device).fit(image)
    except TorchrsError as error:
        if "Cannot get" not in str(error):
            raise
        pytest.skip(str(error))
    assert step.sha256_ == "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"

    def accuracy(planes):
        classifier = LogisticRegression(max_iter=1000).fit(planes[:, rows < 40].T, truth[rows < 40])
        return classifier.score(planes[:, rows > 70].T, truth[rows > 70])

    features = step.transform(image)
    assert accuracy(features[:3]) < 0.6
    assert accuracy(features[3:]) > 0.95
