"""Leaves defined here and beside here reach two actors; nothing is left changed. The argument counts Ray's starts."""

import os
import signal
import sys
from functools import cached_property

import numpy as np
import psutil
import torch
from beside import Exponential

from pccore.circuit import verbs
from pccore.circuit.nodes import build
from pccore.distributed.session import Session
from pccore.distributed.workers import start_workers
from pccore.kernels import passes
from pccore.storage.dataset import from_codes


class Shifted(Exponential):
    @cached_property
    def _shift(self):
        return 1.0

    def log_prob(self, parameters, x):
        return super().log_prob(parameters, x + self._shift)


def state():
    return dict(os.environ), signal.getsignal(signal.SIGTERM), torch.get_num_threads(), psutil.Process().children(True)


leaves = verbs.inputs(0, Exponential(), rate=[1.0, 2.0]), verbs.inputs(1, Shifted(), rate=[3.0, 0.5])
circuit = build(verbs.sum(verbs.product(*leaves)), dtype=torch.float64)
rows = np.random.default_rng(0).exponential(size=(50, 2))
data = from_codes(rows, circuit.columns)
expected = passes.flows(circuit, data.read()).flows
before = state()

for _ in range(int(sys.argv[1])):
    with start_workers(2, device="cpu", transport="collective") as workers:
        folder = Session.current.embedded.folder
        torch.testing.assert_close(workers.flows(circuit, workers.load(data)).flows, expected)
        assert dict(os.environ) == before[0]
    assert not folder.exists()
    assert state() == before
print("done")
