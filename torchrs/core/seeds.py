"""The seeds that users give."""

from torchrs.core.errors import check_number


def check_seed(seed: int) -> None:
    """Require one that every generator takes. scikit-learn's have 32 bits."""
    check_number("seed", seed, 0, 2**32 - 1, whole=True)
