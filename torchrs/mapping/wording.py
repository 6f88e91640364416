"""A model in a few words, for the command line and for a map's tags. Importing this does not import PyTorch."""

from collections.abc import Mapping
from typing import Any


def describe_method(summary: Mapping[str, Any]) -> str:
    """The method, its features and any use of the surroundings, from a model's `summary()`."""
    bands = len(summary["bands"])
    words = [f"{summary['method']} on {bands} {'band' if bands == 1 else 'bands'}", *summary["features"]]
    if context := summary["context"]:
        words.append(
            f"pooled with the surroundings within {context['reach']} pixels ({context['share']:.0%} of the vote)"
        )
    return ", ".join(words)
