"""Finding the few best of a vocabulary's tokens."""

from __future__ import annotations

import numba
import numpy as np
import torch
from torch import Tensor


def largest(values: Tensor, count: int, width: int = 16) -> Tensor:
    """The places of each row's `count` largest values. They lie in the groups with the largest maxima."""
    groups, places = values.shape[1] // width, torch.arange(width, device=values.device)
    if groups <= 2 * count:
        return values.topk(min(count, values.shape[1]), sorted=False).indices
    best = values[:, : groups * width].unflatten(1, (width, groups)).amax(1).topk(count, sorted=False).indices
    rest = places[: values.shape[1] % width] + groups * width
    chosen = torch.cat([(best[:, :, None] + places * groups).flatten(1), rest.expand(len(values), -1)], dim=1)
    return chosen.gather(1, values.gather(1, chosen).topk(count, sorted=False).indices)


def shortlisted(log_probs: Tensor, by_class: Tensor, classes: Tensor, count: int) -> Tensor:
    """[row, place]: the `count` tokens with the largest `log_probs + by_class[:, classes]`."""
    if not log_probs.is_cpu:
        return largest(by_class.index_select(1, classes).add_(log_probs), count)
    tokens = classes.new_zeros(len(log_probs), count)
    _best(*(tensor.contiguous().numpy() for tensor in (log_probs, by_class.to(log_probs), classes, tokens)))
    return tokens


@numba.njit(cache=True, nogil=True)
def _best(log_probs: np.ndarray, by_class: np.ndarray, classes: np.ndarray, tokens: np.ndarray) -> None:
    """One pass, with a heap whose root is the worst that is kept."""
    count = tokens.shape[1]
    for row in range(len(tokens)):
        own, added, kept = log_probs[row], by_class[row], tokens[row]
        # NaN, which no comparison keeps, marks the places that are still empty.
        heap = np.full(count, np.nan, own.dtype)
        worst = heap[0]
        for token in range(len(own)):
            value = own[token] + added[np.uint64(classes[token])]
            if value <= worst:
                continue
            place, child = 0, 1
            while child < count:
                if child + 1 < count and (heap[child + 1] < heap[child] or np.isnan(heap[child + 1])):
                    child += 1
                if value <= heap[child]:
                    break
                heap[place], kept[place] = heap[child], kept[child]
                place, child = child, 2 * child + 1
            heap[place], kept[place] = value, token
            worst = heap[0]
