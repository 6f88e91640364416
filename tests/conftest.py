import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_limits

HAS_CUDA = torch.cuda.is_available()
if not HAS_CUDA:
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers share the cores, and threads that spin while they wait would starve each other.
    torch.set_num_threads(1)
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
    threadpool_limits(1)

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not HAS_CUDA, reason="needs a GPU"))


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture
def interpreter(monkeypatch):
    """Send CPU tensors through the CUDA bodies, in Triton's interpreter."""
    if HAS_CUDA or not find_spec("triton"):
        pytest.skip("the interpreter stands in for an absent GPU, and needs Triton")
    monkeypatch.setattr("torchrs.ops.backend", lambda device: "cuda")


@pytest.fixture(params=["cpu", "interpreter", CUDA])
def body(request):
    """A device for each body of an op. The interpreter is slow, so keep the work small."""
    if request.param != "interpreter":
        return request.param
    request.getfixturevalue("interpreter")
    return "cpu"


@pytest.fixture(scope="session")
def data():
    """The folder of real data."""
    if not Path(os.environ.get("TORCHRS_DATA", ""), "landsat7_nc").is_dir():
        pytest.skip("TORCHRS_DATA does not name the data folder")
    return Path(os.environ["TORCHRS_DATA"])


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A working folder with scene.tif and labels.gpkg. The value is the true map."""
    from scenes import stripes, training_polygons, write_raster

    monkeypatch.chdir(tmp_path)
    image, truth = stripes()
    write_raster("scene.tif", image)
    training_polygons("labels.gpkg")
    return truth


def pytest_ignore_collect(collection_path):
    """The array tests also run on machines without GDAL."""
    needs_gdal = collection_path.name in ["api", "cli", "model", "patches", "raster", "report", "scripts", "tiles"]
    return True if needs_gdal and not (find_spec("rasterio") and find_spec("pyogrio")) else None
