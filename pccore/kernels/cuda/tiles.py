"""The shapes that the kernels are compiled for. There are few, so that circuits share compiled code."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from pccore.circuit.structure import Kind, Structure, ranges

# A float32 is the sum of three bfloat16 *planes*. The fewer are kept, the fewer products the tensor cores do.
PLANES = {"float32": 3, "bfloat16x3": 2, "bfloat16": 1}
PADDING = 16  # Packed weights have a multiple of this many rows and columns.


class Card(NamedTuple):
    capability: int  # 75 for sm_75.
    shared: int  # Bytes of shared memory that a program may have.
    memory: int


H100 = Card(90, 227 << 10, 80 << 30)


@cache
def card_of(device: torch.device) -> Card:
    """Triton's interpreter stands in for an H100 with little memory."""
    if device.type != "cuda":
        return H100._replace(memory=1 << 30)
    found = torch.cuda.get_device_properties(device)
    shared = found.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return Card(10 * found.major + found.minor, shared, found.total_memory)


@dataclass(frozen=True)
class Tiles:
    rows: int  # Of one program.
    units: int  # That a matrix product gives at a time...
    depth: int  # ...and takes at a time.
    warps: int
    stages: int
    walk: int  # A matrix product of more steps than this is shared out among programs.
    counted: int  # The side of a square of edges whose flows one program adds up.
    counting_warps: int = 4
    counting_stages: int = 2
    strip: int = 32  # Units at a time, where there is no matrix product.
    planes: int = 3  # 0 where there are no tensor cores for bfloat16.
    align: int = 4  # Divides the place and the width of every table and dense sum.


BY_WIDTH = {
    16: Tiles(rows=32, units=16, depth=16, warps=2, stages=1, walk=32, counted=16),
    32: Tiles(rows=16, units=32, depth=32, warps=4, stages=1, walk=32, counted=32),
    64: Tiles(rows=16, units=64, depth=64, warps=4, stages=1, walk=16, counted=64),
    # Larger tiles, or fewer warps, spill registers on sm_90.
    2**31: Tiles(rows=64, units=128, depth=32, warps=8, stages=3, walk=4, counted=64),
}


def tiles_for(s: Structure, card: Card, precision: str) -> Tiles:
    """Those that suit the sums that most of the edges are in."""
    sums = s.kind == Kind.SUM
    edges = np.diff(s.parameter_start)[s.group[sums]]
    # A very sparse sum is as narrow as its rows are short.
    width = _median(np.minimum(np.minimum(s.size, s.fan_in)[sums], 16 * edges // s.size[sums]), edges)
    tiles = tiles_of_width(width, card, precision)
    if tiles.rows <= 32 and _median(s.size[sums], edges) > 2 * tiles.units:
        tiles = replace(tiles, strip=128)
    whole = np.flatnonzero(~s.sparse)
    widths = np.where(s.family < 0, s.fan_in[s.group_block], s.size[s.group_block])
    aligned = not (np.stack([s.parameter_start[whole], s.flow_start[whole], widths[whole]]) % 4).any()
    return replace(tiles, align=4 if aligned else 1)


def tiles_of_width(width: int, card: Card, precision: str) -> Tiles:
    if card.capability < 80:
        width = min(width, 32)
    elif card.shared < 160 << 10:
        width = min(width, 64)
    tiles = next(tiles for most, tiles in BY_WIDTH.items() if width <= most)
    return replace(tiles, planes=planes_for(card, precision))


def planes_for(card: Card, precision: str) -> int:
    return PLANES[precision] if card.capability >= 80 else 0


def padded(count: int, step: int = PADDING) -> int:
    return -(-count // step) * step


def pieces(lengths: np.ndarray, step: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each length into steps: whose each is, and where it starts."""
    counts = -(-lengths // step)
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.broadcast_to(step, len(counts))[owner] * ranges(0 * counts, counts)


def _median(values: np.ndarray, weights: np.ndarray) -> int:
    return int(np.quantile(values, 0.5, weights=weights, method="inverted_cdf")) if len(values) else 1
