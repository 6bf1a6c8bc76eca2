"""Layers that compute what a model's own do, faster or more precisely."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class PackedLinear(nn.Module):
    """oneDNN's product, on weights laid out for it once. On AMD processors it is 2 to 3 times as fast as MKL's."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 64)
        self.bias = bias

    def forward(self, vectors: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(vectors, self.packed, self.bias, "none", [], "")


def prepare_for_decoding(model: Any) -> Any:
    model.requires_grad_(False)
    warn_if_emulated(model.dtype, model.device)
    fuse_activations(model)
    if model.dtype != torch.float32:
        head = model.get_output_embeddings()
        head.weight = nn.Parameter(centred(model, head.weight), requires_grad=False)
    if model.device.type == "cpu" and _can_pack(model.dtype):
        _replace(model, _packed)
    return model


def centred(model: Any, weight: Tensor) -> Tensor:
    """Output weights that give the same probabilities from logits near 0.

    GPT-2's are near -100, where bfloat16 has steps of 0.5. A model that caps its logits needs them as they are.
    """
    if getattr(model.config, "final_logit_softcapping", None):
        return weight
    return (weight.float() - weight.float().mean(0)).to(weight.dtype)


def fuse_activations(model: nn.Module) -> None:
    """GPT-2 spells its GELU out in eight passes over memory."""
    _replace(model, lambda layer: nn.GELU("tanh") if type(layer).__name__ == "NewGELUActivation" else layer)


def warn_if_emulated(dtype: torch.dtype, device: torch.device) -> None:
    if device.type == "cpu" and not _native(dtype):
        name = str(dtype).removeprefix("torch.")
        warnings.warn(f"This processor has no {name} arithmetic. float32 is many times faster on it.", stacklevel=2)


def _can_pack(dtype: torch.dtype) -> bool:
    return torch.backends.mkldnn.is_available() and dtype in (torch.float32, torch.bfloat16) and _native(dtype)


def _native(dtype: torch.dtype) -> bool:
    """Whether this processor multiplies such numbers."""
    if dtype not in (torch.bfloat16, torch.float16):
        return True
    if not torch.backends.mkldnn.is_available():
        return False
    ops = torch.ops.mkldnn
    return ops._is_mkldnn_bf16_supported() if dtype == torch.bfloat16 else ops._is_mkldnn_fp16_supported()


def _packed(layer: Any) -> nn.Module:
    if type(layer) is nn.Linear:
        return PackedLinear(layer.weight, layer.bias)
    return PackedLinear(layer.weight.T, layer.bias) if type(layer).__name__ == "Conv1D" else layer


def _replace(model: nn.Module, replacement: Callable[[nn.Module], nn.Module]) -> None:
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            setattr(parent, name, replacement(child))
