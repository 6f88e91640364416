"""A frozen DINOv2 network: finding its weights, checking them, and running it. Only this file uses transformers.

A model file names the weights, and may come from anyone. So transformers never sees their folder, where a file could
name code or a pickle. It gets the tensors of one safetensors file and the few settings that give the architecture.
"""

import hashlib
import json
import os
import re
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from torchrs.core.errors import TorchrsError

# It may name a folder in which a fitted step finds its weights, in place of where they were in training.
FOLDER_VARIABLE = "TORCHRS_WEIGHTS"

_FILES = "config.json", "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_ARCHITECTURE = {
    "hidden_act", "hidden_size", "image_size", "layer_norm_eps", "mlp_ratio", "num_attention_heads",
    "num_hidden_layers", "patch_size", "qkv_bias", "use_mask_token", "use_swiglu_ffn",
}  # fmt: skip
# ImageNet's colours, by which DINOv2's pictures were standardised.
_MEAN = 0.485, 0.456, 0.406
_DEVIATION = 0.229, 0.224, 0.225
_LOADING = threading.Lock()


class Network(NamedTuple):
    module: Any  # a Dinov2Model
    sha256: str  # of model.safetensors

    @torch.no_grad()
    def tokens(self, picture: Tensor, valid: Tensor, patches: tuple[int, int]) -> Tensor:
        """(rows, cols, width) float32 for a (3, height, width) picture from 0 to 1 that is cut into so many patches.

        A token joins the layers at a half, three quarters and the whole of the network's depth. The earlier ones
        know more of texture, and the last more of objects. Nodata is shown to the network as its mean colour.
        """
        mean = picture.new_tensor(_MEAN)[:, None, None]
        deviation = picture.new_tensor(_DEVIATION)[:, None, None]
        standardised = ((picture - mean) / deviation).where(valid, 0)
        config = self.module.config
        size = [count * config.patch_size for count in patches]
        resized = functional.interpolate(standardised[None], size, mode="bilinear", antialias=True)
        result = self.module(resized.to(self.module.dtype), output_hidden_states=True)
        depths = config.num_hidden_layers // 2, config.num_hidden_layers * 3 // 4
        earlier = [self.module.layernorm(result.hidden_states[depth]) for depth in depths]
        joined = torch.cat([*earlier, result.last_hidden_state], -1)
        # The first token stands for the whole picture.
        return joined[0, 1:].float().unflatten(0, patches)


def source_of(weights: Any) -> str:
    """A hub name as it is, or the absolute path of a folder."""
    name = os.fspath(weights) if isinstance(weights, os.PathLike) else weights
    if not isinstance(name, str) or not name:
        raise TorchrsError(f"weights must be a name on the Hugging Face Hub or a folder, not {weights!r}.")
    if _HUB_NAME.fullmatch(name) and not os.path.isdir(name):
        return name
    return os.path.abspath(os.path.expanduser(name))


def open_network(source: str, device: torch.device, dtype: torch.dtype, sha256: str | None = None) -> Network:
    """The network of a `source_of`, downloaded if need be. With `sha256`, its weights must have that hash."""
    remedy = "Give pretrained.weights a folder that holds config.json and model.safetensors."
    if sha256 is not None:
        remedy = (
            f"The model was trained with {source}. Put that network's config.json and model.safetensors in a folder,"
            f" and name the folder in the environment variable {FOLDER_VARIABLE}."
        )
        if os.environ.get(FOLDER_VARIABLE):
            source = os.path.abspath(os.environ[FOLDER_VARIABLE])
    with _LOADING:
        _require_transformers()
        try:
            config, weights = (_fetch(source, name) for name in _FILES)
            with weights.open("rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
        # The hub's client raises the errors of whichever HTTP library it uses.
        except Exception as error:
            raise TorchrsError(f"Cannot get the pretrained weights {source} ({_cause(error)}). {remedy}") from error
        if sha256 not in (None, found):
            raise TorchrsError(f"The weights in {source} have the SHA-256 {found} instead of {sha256}. {remedy}")
        return _load(config.read_bytes(), weights, found, device, dtype)


def _require_transformers() -> None:
    try:
        import transformers  # noqa: F401
    except ImportError as error:
        raise TorchrsError(
            'Pretrained features need transformers. Install it with: pip install ".[pretrained]"'
        ) from error


def _fetch(source: str, name: str) -> Path:
    if not os.path.isabs(source):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(source, name))
    path = Path(source, name)
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    return path


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


@lru_cache(maxsize=8)
def _load(config: bytes, weights: Path, sha256: str, device: torch.device, dtype: torch.dtype) -> Network:
    try:
        module = _build(json.loads(config), safetensors.torch.load_file(weights), dtype)
    # Each version of transformers has errors of its own for settings that do not fit.
    except Exception as error:
        raise TorchrsError(f"{weights.parent} does not hold a DINOv2 network ({_cause(error)}).") from error
    return Network(module.to(device).eval().requires_grad_(False), sha256)


def _build(settings: dict[str, Any], tensors: dict[str, Tensor], dtype: torch.dtype) -> Any:
    from transformers import Dinov2Config, Dinov2Model
    from transformers.utils import logging

    if settings.get("model_type") != "dinov2":
        raise ValueError(f"its model_type is {settings.get('model_type')!r}")
    config = Dinov2Config(**{name: settings[name] for name in _ARCHITECTURE & settings.keys()})
    shows_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        module, report = Dinov2Model.from_pretrained(
            None, config=config, state_dict=tensors, dtype=dtype, output_loading_info=True
        )
    finally:
        if shows_progress:
            logging.enable_progress_bar()
    # transformers would fill what is missing with random numbers.
    if report["missing_keys"]:
        raise ValueError(f"it lacks {min(report['missing_keys'])}")
    return module
