"""A trained model, which a job takes as it is or as the path of its file."""

from torchrs.core.device import Device
from torchrs.core.files import PathLike
from torchrs.model.loading import load
from torchrs.model.model import Model
from torchrs.raster.datasets import own_files


def as_model(model: Model | PathLike, device: Device | None = None) -> Model:
    """A job that maps with the model names its device."""
    if not isinstance(model, Model):
        return load(model, device=device)
    if device is not None:
        model.try_once(device)
    return model


def model_files(model: Model | PathLike | None) -> list[str]:
    """Its file, or those that it came from, which no output may replace."""
    return list(model.sources) if isinstance(model, Model) else own_files(model)
