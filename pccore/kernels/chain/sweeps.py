"""The two sweeps over one pack of a tied chain, in scaled linear space. They never wait for the device.

A slot's *message* is the transitions times the next position's value, and its *value* is its emissions times its
message, rescaled so that the largest is `TOP`. Underflow costs a message less than `FLOOR`, provided that the scale
was above `LEAST_SCALE`. That is only rounding to a message above `RESOLVED`. So a row is exact unless a smaller
message mattered or a scale was too small, and then it scores NaN and has no flow.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.chains import ChainTables
from pccore.kernels.chain.packing import Pack
from pccore.kernels.chain.products import Operand, matrix_product
from pccore.kernels.devices import upload

TOP = 2.0**32  # Far from 1, so that there are few denormals.
RESOLVED = TOP * 2.0**-60
FLOOR = RESOLVED * 2.0**-24
LEAST_SCALE = 2.0**-126 / FLOOR
WEIGHTS = 2.0**-24, 2.0**32  # The sizes of row weights whose flows neither vanish nor overflow.


class Sweeps:
    """Making one runs the upward sweep. `room` is [3, slot, state]."""

    def __init__(self, tables: ChainTables, transitions: Operand, pack: Pack, room: Tensor) -> None:
        self.tables, self.transitions, self.pack, self.device = tables, transitions, pack, room.device
        self.values, self.messages, self.ratios = room[:, : len(pack.codes)]
        scales = self._upward()
        self.roots = (self.values[pack.spans[0]] * tables.initial).sum(1)
        # Where a value is above zero and its message is below RESOLVED, both terms of the minimum are positive.
        doubts = torch.sub(self.values.new_full((), RESOLVED), self.messages, out=self.ratios)
        doubtful = torch.minimum(doubts, self.values, out=doubts).amax(1) > 0
        logs = scales.double().log().masked_fill_(doubtful | (scales < 2 * LEAST_SCALE), torch.nan)
        self.log_prob = logs[upload(pack.slot, self.device)].sum(1) + (self.roots.double() / TOP).log()
        self.log_prob.masked_fill_(self.roots < RESOLVED, torch.nan)

    def _upward(self) -> Tensor:
        values, messages, emissions = self.values, self.messages, self.tables.emissions
        codes, spans = self.pack.codes, self.pack.spans
        torch.index_select(emissions, 0, upload(codes.clip(0), self.device), out=values)
        if len(missing := np.flatnonzero(codes < 0)):
            values.index_fill_(0, upload(missing, self.device), 1)
        scales, least = values.new_empty(len(values), 1), values.new_full((), LEAST_SCALE)
        messages[spans[-1]] = TOP
        later = None
        for span in reversed(spans):
            value, message = values[span], messages[span]
            if later is not None:
                made = matrix_product(later, self.transitions.T, message[: len(later)]).clamp_(min=FLOOR)
                message[len(later) :] = made[-1]
            peak = value.mul_(message).amax(1, keepdim=True)
            later = value.div_(torch.add(least, peak, alpha=1 / TOP, out=scales[span]))
        return scales[:, 0]

    def downward(self, weights: Tensor | None, totals: ChainTables) -> None:
        """Add the flows to `totals`. Those of the transitions lack their own probability as a factor."""
        values, messages, ratios, initial = self.values, self.messages, self.ratios, self.tables.initial
        spans = self.pack.spans
        if weights is not None:
            sizes = weights.abs()
            self.log_prob.masked_fill_((sizes > WEIGHTS[1]) | ((sizes < WEIGHTS[0]) & (sizes > 0)), torch.nan)
        shares = ((1 if weights is None else weights) / self.roots).masked_fill_(self.log_prob.isnan(), 0)
        # Frequent categories are added up apart from `totals`, whose size would swallow their small terms.
        seen, inverse = np.unique(self.pack.codes, return_inverse=True)
        counts, places = values.new_zeros(len(seen), len(initial)), upload(inverse, self.device)
        flows = torch.outer(shares.to(values.dtype), initial).mul_(values[spans[0]])
        totals.initial.add_(flows.sum(0))
        counts.index_add_(0, places[spans[0]], flows)
        for span, following in pairwise(spans):
            ratio = ratios[following]
            if len(ratio) < len(flows):
                flows[len(ratio) - 1] = flows[len(ratio) - 1 :].sum(0)
            flows = flows[: len(ratio)]
            torch.div(flows, messages[span][: len(ratio)], out=ratio)
            matrix_product(ratio, self.transitions, flows).mul_(values[following])
            counts.index_add_(0, places[following], flows)
        matrix_product(ratios[spans[1].start :].T, values[spans[1].start :], totals.transitions, add=True)
        missing = int(seen[0] < 0)
        totals.emissions.index_add_(0, upload(seen[missing:], self.device), counts[missing:])
