"""Land-cover maps and building footprints from satellite and aerial images, on PyTorch.

The names here are the command line's jobs as calls. They load on first use, as do the method packages.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "TorchrsError": "core.errors",
    "show_progress": "core.progress",
    "memory_limit": "core.budget",
    "open_scene": "api.scene",
    "sample": "api.sample",
    "train": "api.train",
    "predict": "api.predict",
    "classify": "api.classify",
    "cluster": "api.cluster",
    "write_features": "api.features",
    "extract_buildings": "api.buildings",
    "assess": "api.assess",
    "stratify": "api.stratify",
    "sieve": "api.sieve",
    "polygonise": "api.polygonise",
    "change": "api.change",
    "suggest": "api.suggest",
    "compare": "api.compare",
    "write_report": "api.report",
    **dict.fromkeys(("plot_image", "plot_map", "plot_confusion", "plot_signatures", "plot_learned"), "report.plots"),
    "check": "api.check",
    "load": "model.loading",
    "info": "api.info",
    "demo": "api.demo",
}
_WITHOUT_TORCH = (
    "TorchrsError", "show_progress", "memory_limit", "open_scene", "assess", "stratify", "sieve", "polygonise", "info",
    "change",
)  # fmt: skip
OTHER_SPELLINGS = {"polygonize": "polygonise"}
_PACKAGES = ("svm", "local", "bayes", "fuzzy", "filters", "pu")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    name = OTHER_SPELLINGS.get(name, name)
    if name in _PACKAGES:
        return import_module(f"torchrs.{name}")
    if name in _HOMES:
        if name not in _WITHOUT_TORCH:
            # In this order, and before GDAL, they load about a tenth of a second sooner.
            import_module("numpy")
            import_module("torch")
        return getattr(import_module(f"torchrs.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'torchrs' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES, "__version__"]
