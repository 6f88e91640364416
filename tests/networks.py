"""A network of DINOv2's kind that is small enough for any test."""

import pytest
import torch


def tiny_network(folder, seed=0):
    """Save one with random weights, which are large enough that every patch of a window sways all the others."""
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=4, num_attention_heads=2, patch_size=7, image_size=28, initializer_range=0.3
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        transformers.Dinov2Model(config).save_pretrained(folder)
    return folder
