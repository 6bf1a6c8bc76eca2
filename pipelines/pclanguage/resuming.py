"""The checkpoint of a fine-tuning."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

import pccore as pc


def snapshot(
    steps: int, optimizer: torch.optim.Optimizer, scaling: dict[str, Any], random: Mapping[str, Any]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    arrays = {
        f"{number}.{name}": value.numpy(force=True)
        for number, weight in enumerate(optimizer.param_groups[0]["params"])
        for name, value in {"weight": weight, **optimizer.state[weight]}.items()
    }
    return arrays, {"steps": steps, "scaling": scaling, "random": random}


@torch.no_grad()
def restored(
    snapshots: pc.Snapshots, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler, rng: np.random.Generator
) -> int:
    """Put back what `snapshot` kept, if anything, and return its steps."""
    if (found := snapshots.read()) is None:
        return 0
    arrays, about = found
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, array in arrays.items():
        number, name = key.split(".")
        value = torch.from_numpy(array)
        if name == "weight":
            optimizer.param_groups[0]["params"][int(number)].copy_(value)
        else:
            state.setdefault(int(number), {})[name] = value.reshape(()) if name == "step" else value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    scaler.load_state_dict(about["scaling"])
    rng.bit_generator.state = about["random"]
    return about["steps"]
