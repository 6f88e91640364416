import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import torch
from scenes import in_a_process, read_raster, run, stripes, write_raster
from towns import town

import torchrs
from torchrs import TorchrsError
from torchrs.mapping.buildings.tiles import TileBuildings
from torchrs.mapping.classes import TileClassifier
from torchrs.mapping.features import TileFeatures
from torchrs.tiles.plan import aligned_side, tile_side

ANYWHERE = ("predict", "model", "large.tif", "-o", "map.tif", "--overwrite")
PREDICT = (*ANYWHERE, "--tile-size", "16", "--device", "cpu")


@pytest.fixture
def expected(job):
    """With a model, a scene of many tiles and an earlier output in place: the map that a whole run gives."""
    write_raster("large.tif", stripes(noise=300, rows=400, cols=450)[0])
    torchrs.train("scene.tif", "labels.gpkg", "id", params={"C": 1, "gamma": 0.1}, folds=0).save("model")
    torchrs.predict("model", "large.tif", "whole.tif", device="cpu")
    Path("map.tif").write_text("earlier")
    return read_raster("whole.tif")


def wait_for_tiles(is_running):
    deadline = time.monotonic() + 200
    while len(list(Path().glob(".map.tif.resume/*.npz"))) < 10:
        assert is_running()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def hidden():
    return [name for name in os.listdir() if name.startswith(".")]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_run_loses_nothing_and_resumes(expected, stop):
    listen = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        [sys.executable, "-m", "torchrs", *PREDICT], stderr=subprocess.PIPE, preexec_fn=listen
    ) as process:
        wait_for_tiles(lambda: process.poll() is None)
        process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode != 0
    assert Path("map.tif").read_text() == "earlier"

    assert "the options changed" in run(*PREDICT, "--resume", "--smooth", "majority", status=1).stderr
    torchrs.train("scene.tif", "labels.gpkg", "id", params={"C": 2, "gamma": 0.1}, folds=0).save("other")
    assert "the model changed" in run("predict", "other", *PREDICT[2:], "--resume", status=1).stderr
    stamp = os.stat("large.tif").st_mtime_ns
    os.utime("large.tif", ns=(0, 0))
    assert "the input changed" in run(*PREDICT, "--resume", status=1).stderr
    os.utime("large.tif", ns=(stamp, stamp))

    Path(".map.tif.resume/0_16.npz").write_bytes(Path(".map.tif.resume/0_16.npz").read_bytes()[:300])
    kept = Path(".map.tif.resume/0_0.npz")
    np.savez(kept, **dict(np.load(kept)) | {"layer map": np.full((1, 16, 16), 20, np.uint16)})
    assert "Resuming after" in run(*PREDICT, "--resume").stderr
    expected[0, :16, :16] = 20
    np.testing.assert_array_equal(read_raster("map.tif"), expected)
    assert not hidden()


@pytest.mark.parametrize("extra", [(), ("--cog",)])
def test_a_full_disk_leaves_the_earlier_output(expected, extra):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))  # noqa: E731
    words = *ANYWHERE, "--device", "cpu", "--tile-size", "64", "--proba", "proba.tif", *extra
    assert "Error: " in in_a_process(*words, status=1, preexec_fn=limit).stderr
    assert Path("map.tif").read_text() == "earlier"
    assert not Path("proba.tif").exists()
    run(*words, "--resume")
    np.testing.assert_array_equal(read_raster("map.tif"), expected)


def test_running_out_of_gpu_memory_shrinks_the_work(expected, monkeypatch):
    model, compute, decide = torchrs.load("model"), TileClassifier.compute, torchrs.svm.SVC._decisions
    whole = torchrs.predict(model, "large.tif", "a.tif", smooth="majority", device="cpu")

    def at_most(limit, function, size):
        def limited(self, *arguments):
            if size(*arguments) > limit:
                raise torch.OutOfMemoryError
            return function(self, *arguments)

        return limited

    monkeypatch.setattr(torchrs.svm.SVC, "_decisions", at_most(9000, decide, len))
    monkeypatch.setattr(TileClassifier, "compute", at_most(150, compute, lambda tile, *_: tile.rows))
    shrunk = torchrs.predict(model, "large.tif", "b.tif", smooth="majority", device="cpu")
    np.testing.assert_array_equal(read_raster("b.tif"), read_raster("a.tif"))
    assert [row["pixels"] for row in shrunk.classes] == [row["pixels"] for row in whole.classes]


def test_a_cog_has_overviews_of_classes(job):
    write_raster("wide.tif", stripes(noise=300, rows=60, cols=1200)[0])
    model = torchrs.train("scene.tif", "labels.gpkg", "id", method="knn", folds=0)
    torchrs.predict(model, "wide.tif", "cog.tif", cog=True)
    with rasterio.open("cog.tif") as cog, rasterio.open("cog.tif", overview_level=0) as overview:
        assert cog.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert cog.colormap(1)[20] == (59, 118, 196, 255)
        assert set(np.unique(overview.read())) == {3, 20, 311}
    assert "water" in Path("cog.tif.aux.xml").read_text()


def test_the_memory_limit_sizes_the_tiles():
    sizes = []
    for limit in ("800MB", None, "16 GiB"):
        with torchrs.memory_limit(limit):
            sizes.append(aligned_side(tile_side(1600)))
    assert sizes == [64, 256, 768]
    with pytest.raises(TorchrsError, match="at least 768MB"), torchrs.memory_limit("2000"):
        pass


def test_a_cluster_gives_the_same_map_though_a_worker_is_killed(expected):
    distributed = pytest.importorskip("distributed")
    from concurrent.futures import ThreadPoolExecutor

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, ThreadPoolExecutor(1) as pool:
        victim = cluster.workers[0].pid
        mapping = pool.submit(
            torchrs.predict,
            "model",
            "large.tif",
            "map.tif",
            overwrite=True,
            tile_size=32,
            device="cpu",
            scheduler=cluster.scheduler_address,
        )
        wait_for_tiles(lambda: not mapping.done() or mapping.result())
        os.kill(victim, signal.SIGKILL)
        assert not mapping.done()
        mapping.result(200)
    np.testing.assert_array_equal(read_raster("map.tif"), expected)


def test_several_devices_each_get_a_worker(expected):
    devices = "cuda:0,cuda:1" if torch.cuda.device_count() > 1 else "cpu,cpu"
    in_a_process(*ANYWHERE, "--tile-size", "128", "--device", devices)
    assert np.mean(read_raster("map.tif") == expected) > 0.9999


@contextmanager
def running(*words):
    """A command in a process of its own, stopped once it has finished some tiles, and killed at the end."""
    with subprocess.Popen([sys.executable, "-m", "torchrs", *words], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_tiles(lambda: process.poll() is None)
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            yield
        finally:
            process.kill()


def test_a_second_run_is_refused_and_a_dead_one_blocks_nobody(expected):
    torchrs.train("scene.tif", "labels.gpkg", "id", method="nb", folds=0).save("other")
    with running(*PREDICT):
        kept = set(Path(".map.tif.resume").iterdir())
        for words in (("predict", "other", *PREDICT[2:]), ("cluster", "scene.tif", "-o", "./map.tif", "--overwrite")):
            assert "Another run is writing" in run(*words, status=1).stderr
        words = "predict", "other", "scene.tif", "-o", "b.tif", "--proba", "map.tif", "--overwrite"
        assert "Another run is writing" in run(*words, status=1).stderr
        assert set(Path(".map.tif.resume").iterdir()) == kept
    run(*PREDICT, "--resume")
    np.testing.assert_array_equal(read_raster("map.tif"), expected)
    assert not hidden()


def test_features_resume_in_place_and_redo_what_was_damaged(expected, monkeypatch):
    features = "features", "large.tif", "--features", "morphology", "--device", "cpu", "--overwrite"
    words = *features, "--tile-size", "16"
    run(*words, "-o", "whole.tif")
    with running(*words, "-o", "map.tif"):
        pass
    run(*words, "-o", "map.tif", "--resume")
    assert Path("map.tif").stat().st_size == Path("whole.tif").stat().st_size
    np.testing.assert_array_equal(read_raster("map.tif"), read_raster("whole.tif"))

    computed = interrupt(monkeypatch, TileFeatures, after=3)
    words = *features, "-o", "map.tif", "--tile-size", "256"
    run(*words, status=1)
    assert sum(file.stat().st_size for file in Path(".map.tif.resume").glob("*.npz")) < 10_000
    with rasterio.open(".map.tif.resume/raster/map.tif", "r+") as partial:
        partial.write(np.zeros((1, 1), np.float32), 2, window=((5, 6), (300, 301)))
    run(*words, "--resume")
    assert [tile[:2] for tile in computed[4:]] == [(0, 256), (256, 256)]
    np.testing.assert_array_equal(read_raster("map.tif"), read_raster("whole.tif"))
    assert not hidden()


def interrupt(monkeypatch, task, after):
    """Fail once, after so many tiles. The list gets every tile that is begun."""
    computed, compute = [], task.compute

    def failing(self, tile, *pixels):
        computed.append(tile)
        if len(computed) == after + 1:
            raise OSError("interrupted")
        return compute(self, tile, *pixels)

    monkeypatch.setattr(task, "compute", failing)
    for module in ("plan", "engine"):
        monkeypatch.setattr(f"torchrs.tiles.{module}.thread_count", lambda: 1)
    return computed


def test_a_run_with_a_report_resumes_under_another_memory_limit(expected, monkeypatch):
    monkeypatch.setattr(TileClassifier, "pixel_bytes", 1600)
    computed = interrupt(monkeypatch, TileClassifier, after=2)
    words = "predict", "model", "large.tif", "-o", "a.tif", "--report", "a.html", "--device", "cpu"
    run(*words, status=1)
    run(*words, "--resume", "--memory", "800MB")
    assert [tile[:2] for tile in computed[3:]] == [(256, 0), (256, 256)]
    np.testing.assert_array_equal(read_raster("a.tif"), expected)
    assert not hidden()


@pytest.fixture
def city(tmp_path, monkeypatch):
    """The words of a command that finds buildings in nine tiles, and has written whole.gpkg and whole.tif."""
    monkeypatch.chdir(tmp_path)
    write_raster("town.tif", town(road=False).image[:3], transform=rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 4e6))
    words = "buildings", "town.tif", "--tile-size", "90", "--json"
    run(*words, "-o", "whole.gpkg", "--raster", "whole.tif")
    return *words, "-o", "a.gpkg", "--raster", "a.tif"


def assert_same_buildings():
    np.testing.assert_array_equal(read_raster("a.tif"), read_raster("whole.tif"))
    found, whole = (pyogrio.raw.read(name) for name in ("a.gpkg", "whole.gpkg"))
    assert found[2].tolist() == whole[2].tolist() != []
    np.testing.assert_array_equal(found[3], whole[3])


def test_buildings_resume(city, monkeypatch):
    computed = interrupt(monkeypatch, TileBuildings, after=4)
    run(*city, status=1)
    run(*city, "--resume")
    assert len(computed) == len(set(computed)) + 1
    assert_same_buildings()
    assert not hidden()


def test_features_and_buildings_on_several_devices_and_on_a_cluster(city):
    distributed = pytest.importorskip("distributed")
    features = "features", "town.tif", "--features", "texture", "--tile-size", "64", "--overwrite", "-o"
    run(*features, "plain.tif")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        for where in (("--device", "cpu,cpu"), ("--scheduler", cluster.scheduler_address)):
            run(*city, "--overwrite", *where)
            assert_same_buildings()
            run(*features, "spread.tif", *where)
            np.testing.assert_array_equal(read_raster("spread.tif"), read_raster("plain.tif"))


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_running_out_of_host_memory_shrinks_the_tiles(job, monkeypatch, error):
    torchrs.write_features("scene.tif", "whole.tif", "texture")
    compute = TileFeatures.compute

    def limited(self, tile, *pixels):
        if tile.pixels > 900:
            raise error
        return compute(self, tile, *pixels)

    monkeypatch.setattr(TileFeatures, "compute", limited)
    torchrs.write_features("scene.tif", "parts.tif", "texture")
    np.testing.assert_array_equal(read_raster("parts.tif"), read_raster("whole.tif"))
