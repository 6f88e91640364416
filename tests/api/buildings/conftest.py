import pytest
from footprints import HALF_METRE
from scenes import write_raster
from towns import town


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """The buildings of town.tif, in the working folder."""
    monkeypatch.chdir(tmp_path)
    image, planted, _ = town(road=False)
    write_raster("town.tif", image[:3], transform=HALF_METRE)
    return planted
