"""Which program does which operations, in which launch.

A *lane* is a run of operations that one program walks for its tile of rows, and a *stage* is the lanes of one launch.
An operation joins a lane if all that it needs is in that lane or in earlier stages. So a chain is one launch, and a
tree takes as many as the logarithm of its size. A wide operation is instead shared out, by units, among many lanes.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pccore.circuit.structure import starts
from pccore.kernels.cuda.ops import DENSE, LONG_PRODUCT, SPARSE, Op
from pccore.kernels.cuda.tiles import Tiles, pieces

WHOLE = 2**30
STRIPS = 6  # That a program walks in one operation without a matrix product.


class Stages(NamedTuple):
    lanes: np.ndarray  # [lane] Its first and last operation, and its first and last unit in each.
    spans: list[tuple[int, int]]  # The lanes of each launch.


class Schedule(NamedTuple):
    order: np.ndarray  # Of the operations, lane by lane.
    upward: Stages
    downward: Stages
    shares: bool  # Whether any operation is shared out.


def schedule(ops: Op, needs: list[list[int]], tiles: Tiles) -> Schedule:
    """`ops` has an array for each field."""
    dense, sums = ops.kind == DENSE, (ops.kind == DENSE) | (ops.kind == SPARSE)
    steps = -(-ops.units // tiles.units) * -(-ops.width // tiles.depth)
    wide = np.where(dense, steps > tiles.walk, np.maximum(ops.units, ops.width) > STRIPS * tiles.strip)
    wide = np.array(wide & (ops.kind != LONG_PRODUCT))
    lane, stage = _lanes(needs, wide.tolist())
    length = np.bincount(lane)
    lanes = np.lexsort((-length, stage))  # The longest start first.
    order = np.argsort(np.argsort(lanes)[lane], kind="stable")
    bounds = starts(length[lanes])
    heads = order[bounds[:-1]]
    piece = np.where(wide, np.where(dense, tiles.units, tiles.strip), WHOLE)[heads]

    def stages(units: np.ndarray) -> Stages:
        owner, first = pieces(units[heads], piece)
        table = np.stack([bounds[owner], bounds[owner + 1], first, first + piece[owner]], 1)
        return Stages(table.astype(np.int32), list(pairwise(starts(np.bincount(stage[lanes][owner])).tolist())))

    return Schedule(order, stages(np.array(ops.units)), stages(np.where(sums, ops.width, ops.units)), bool(wide.any()))


def _lanes(needs: list[list[int]], wide: list[bool]) -> tuple[np.ndarray, np.ndarray]:
    """Each operation's lane, and each lane's stage."""
    lane: list[int] = []
    stage: list[int] = []
    closed: list[bool] = []
    for needed, alone in zip(needs, wide, strict=True):
        latest = max((stage[lane[need]] for need in needed), default=-1)
        last = {lane[need] for need in needed if stage[lane[need]] == latest}
        if len(last) == 1 and not alone and not closed[min(last)]:
            lane.append(min(last))
        else:
            lane.append(len(stage))
            stage.append(latest + 1)
            closed.append(alone)
    return np.array(lane), np.array(stage)
