"""Feature steps: spectral indices, spatial context and band reduction."""

from torchrs.filters.bands import PCA, BandSelector
from torchrs.filters.base import FeatureStep
from torchrs.filters.chips import Chip, select, spectra
from torchrs.filters.indices import Indices
from torchrs.filters.matched import MatchedFilters
from torchrs.filters.morphology import Morphology
from torchrs.filters.pretrained import Pretrained
from torchrs.filters.stack import FeatureStack
from torchrs.filters.swarm import SwarmResult, particle_swarm
from torchrs.filters.texture import Texture

__all__ = [
    "PCA",
    "BandSelector",
    "Chip",
    "FeatureStack",
    "FeatureStep",
    "Indices",
    "MatchedFilters",
    "Morphology",
    "Pretrained",
    "SwarmResult",
    "Texture",
    "particle_swarm",
    "select",
    "spectra",
]
