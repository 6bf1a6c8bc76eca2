"""What one step of EM asks of a GPU, counted from the structure alone."""

from typing import NamedTuple

import numpy as np

from pccore.circuit.chains import chain_of
from pccore.circuit.circuit import Circuit
from pccore.kernels.backends import WIDE_ON_GPU
from pccore.kernels.cuda.ops import DENSE, SPARSE, STORED, Factor
from pccore.kernels.cuda.plan import plan_for
from pccore.kernels.cuda.tiles import H100, Card, tiles_for
from pccore.kernels.engine import NO_BLOCKS

TERMS = {0: 1, 1: 1, 2: 3, 3: 6}  # Products of bfloat16 planes that stand for one product.
AROUND_A_PASS = 8  # Launches that load rows and weights, redo rows and fetch scores.
AROUND_A_STEP = 14  # Those that take a batch, pack parameters, clear and sum the totals, and re-estimate.
AT_A_POSITION = 12  # Of a wide tied chain.


class Cost(NamedTuple):
    launches: int
    bytes: int  # If each kernel moves each array that it needs once.
    flops: int  # Of the matrix units, in bfloat16.


def step_cost(circuit: Circuit, rows: int, card: Card = H100, precision: str = "float32") -> Cost:
    s, parameters = circuit.structure, len(circuit.parameters)
    tiles = tiles_for(s, card, precision)
    step = 4 * 4 * parameters  # The flows are cleared and read, and the parameters read and written.
    if (chain := chain_of(s)) is not None and chain.states >= WIDE_ON_GPU:
        length, edges = len(chain.variables), chain.states**2
        moved = 4 * length * (2 * edges + 16 * rows * chain.states) + 12 * edges
        flops = 3 * 2 * TERMS[tiles.planes] * (length - 1) * rows * edges
        return Cost(AROUND_A_STEP + AT_A_POSITION * length, step + moved, flops)
    plan = plan_for(s, NO_BLOCKS, tiles)
    ops, factors = plan.ops, Factor(*plan.factors.T)
    dense, sums = ops.kind == DENSE, (ops.kind == DENSE) | (ops.kind == SPARSE)
    operands = int(np.sum(ops.width * np.sum(np.array([ops.variable, ops.a, ops.b]) >= 0, 0)))
    units, multiplied = int(np.sum(ops.units * sums)), int(np.sum(ops.units * ops.width * dense))
    upward = operands + plan.values + np.sum(factors.units) + np.sum(factors.units * (factors.kind != STORED))
    downward = operands + 2 * units + np.sum(ops.width) + 3 * np.sum(factors.units * (factors.flow >= 0)) + plan.zeroed
    counting = operands + 2 * units + 2 * plan.tables[:, 0].sum()
    packed = plan.patterns.packed * (2 if tiles.planes else 4)
    passes = -(-rows // plan.most_rows(card))
    moved = 4 * rows * (upward + downward + counting) + passes * (2 * packed + 12 * s.edges) + packed + 8 * parameters
    stages = len(plan.schedule.upward.spans) + len(plan.schedule.downward.spans)
    launches = AROUND_A_STEP + passes * (AROUND_A_PASS + stages + 3)
    return Cost(launches, int(step + moved), 3 * 2 * TERMS[tiles.planes] * rows * multiplied)
