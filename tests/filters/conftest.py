import pytest
from networks import tiny_network


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return tiny_network(tmp_path_factory.mktemp("network"))


@pytest.fixture
def uncached(monkeypatch):
    """Every window goes through the network each time that it is needed."""
    monkeypatch.setattr("torchrs.filters.pretrained._RECENT_BYTES", 0)
