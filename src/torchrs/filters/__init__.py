"""Feature steps: spatial context and band reduction."""

from torchrs.filters.base import Chip, FeatureStep, select, spectra
from torchrs.filters.stack import FeatureStack

__all__ = ["Chip", "FeatureStack", "FeatureStep", "select", "spectra"]
