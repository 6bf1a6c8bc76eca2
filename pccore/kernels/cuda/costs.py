"""What one step of EM asks of a GPU, counted from the structure alone."""

from typing import NamedTuple

import numpy as np

from pccore.circuit.chains import chain_of
from pccore.circuit.circuit import Circuit
from pccore.kernels.backends import WIDE_ON_GPU
from pccore.kernels.chain.products import DEPTH
from pccore.kernels.cuda.ops import DENSE, SPARSE, STORED, Factor
from pccore.kernels.cuda.plan import plan_for
from pccore.kernels.cuda.tiles import H100, Card, tiles_for
from pccore.kernels.engine import NO_BLOCKS

TERMS = {0: 1, 1: 1, 2: 3, 3: 6}  # Products of bfloat16 planes that stand for one product.
AROUND_A_PASS = 9  # Launches that load rows and weights, score, count, redo and fetch scores.
AROUND_A_STEP = 13  # Those that take a batch, pack parameters, clear and sum the totals, and re-estimate.
AROUND_A_CHAIN, AT_A_POSITION = 64, 10  # Of a wide tied chain, apart from its products.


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
        read = 2 * TERMS[tiles.planes] if tiles.planes else 4  # Bytes of each weight, in one product.
        moved = length * (2 * read * edges + 64 * rows * chain.states) + 12 * edges
        flops = 3 * 2 * TERMS[tiles.planes] * (length - 1) * rows * edges
        splitting = max(2 * tiles.planes - 1, 0)
        terms = TERMS[tiles.planes] + (tiles.planes == 3) * ((chain.states - 1) // DEPTH)
        launches = AROUND_A_CHAIN + 3 * splitting + terms + (length - 1) * (AT_A_POSITION + 2 * (splitting + terms))
        return Cost(launches, step + moved, flops)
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
    launches = AROUND_A_STEP + passes * (AROUND_A_PASS + stages)
    return Cost(launches, int(step + moved), 3 * 2 * TERMS[tiles.planes] * rows * multiplied)
