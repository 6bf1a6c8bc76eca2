"""PyJuice 2.6 on the same circuit, parameters and batches: its CUDA graphs, its optimiser, its default precision.

What is replaced here only shortens its set-up, which is not timed.
"""

import itertools
import operator
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partialmethod

import numpy as np
import pyjuice as juice
import torch
from pyjuice.layer.kernels import c as cutlass
from pyjuice.layer.layer import Layer
from pyjuice.utils import BitSet

from benchmarks.gpu.cases import Work
from benchmarks.gpu.sides import PSEUDOCOUNT, STEP, AfterEpoch, finish
from pccore.learning.batches import batches

BUILDS = cutlass.is_available, cutlass.ele_is_available, cutlass.par_is_available
TUNED = "_cached_fw_cuda_choice", "_cached_bk_ele_choice", "_cached_bk_par_choice"


class PyJuice:
    """It trains in place. Its graphs need one size of batch, so a remainder is left out and the time is scaled."""

    def __init__(self, work: Work, device: str) -> None:
        self.work, self.device = work, torch.device(device)
        _hasten_set_up()
        # Its optional kernels for Hopper and later take nvcc a minute each. They need `pip install nvidia-cutlass`.
        cutlass._compile_flags()
        with ThreadPoolExecutor() as pool:
            builds = [pool.submit(build) for build in BUILDS]
            self.nodes = _nodes(work)
            self.model = _Undrawn(self.nodes[-1], disable_gpu_compilation=True, verbose=False)
        self.facts = {"CUTLASS kernels built": sum(build.result() for build in builds)}

    @torch.no_grad()
    def load(self) -> None:
        model, (leaves,) = self.model, self.model.input_layer_group
        model.params, leaves.params = (
            torch.nn.Parameter(torch.zeros(count, device=self.device), requires_grad=False)
            for count in (model.num_sum_params, leaves.num_parameters)
        )
        model.to(self.device)
        for block, node in zip(self.work.circuit(str(self.device)).blocks, self.nodes, strict=True):
            if block.kind == "sum" and not node.is_tied():
                node.set_params(block.weights, normalize=False)
                node.gather_parameters(model.params)
                node._params = None
            elif block.kind == "input" and not node.is_tied():
                leaves.params[slice(*node._param_range)].view(block.size, -1).copy_(block.packed.T)
        self.rows = torch.tensor(self.work.rows, dtype=torch.int32, device=self.device)
        pruned = bool(self.work.structure.sparse.any())
        self.optimizer = juice.optim.MiniBatchEM(model, STEP, pseudocount=PSEUDOCOUNT, keep_zero_params=pruned)
        self._record()

    def tune(self) -> None:
        """It chose its kernels by timing them while others used the GPU, so it chooses again."""
        layers = [layer for layer in self.model.layers() if layer.is_sum()]
        choices = [getattr(layer, name) for layer in layers for name in TUNED]
        if any(choices):
            for cache in (*choices, self.model._recorded_cuda_graphs):
                cache.clear()
            self._record()

    @torch.no_grad()
    def score(self, count: int) -> torch.Tensor:
        """The last batch overlaps the one before it."""
        size = self.work.batch
        firsts = (min(first, count - size) for first in range(0, count, size))
        return torch.cat([self.model(self.rows[first : first + size]) for first in firsts])[:, 0].cpu()

    def score_after_step(self) -> torch.Tensor:
        self.train(self.work.batch, lambda _: True)
        return self.score(self.work.batch)

    @torch.no_grad()
    def train(self, count: int, after: AfterEpoch) -> None:
        size = self.work.batch
        for epoch in itertools.count():
            whole = [rows[:size] for rows in batches(np.arange(count), size, 0, epoch) if len(rows) >= size]
            order, total = torch.tensor(np.stack(whole), device=self.device), 0
            finish()
            start = time.perf_counter()
            for which in order:
                rows = self.rows[which]
                total = total + self.model(rows).sum()
                self.model.backward(rows)
                self.optimizer.step()
            finish()
            seconds = time.perf_counter() - start
            if not total.isfinite():
                raise ArithmeticError(f"PyJuice's log-likelihood became {float(total)}")
            if after(seconds * count / order.numel()):
                return

    @torch.no_grad()
    def _record(self) -> None:
        """Later calls replay the graphs. Recording leaves wrong flows behind."""
        rows = self.rows[: self.work.batch]
        self.model(rows, record_cudagraph=True)
        self.model.backward(rows, record_cudagraph=True)
        for flows in (self.model.param_flows, self.model.input_layer_group[0].param_flows):
            flows.zero_()


class _Undrawn(juice.TensorCircuit):
    def _init_parameters(self) -> None:
        """It would draw them on the host."""


def _nodes(work: Work) -> list:
    """One for each of the circuit's blocks, in blocks as large as PyJuice's own structures take."""
    circuit, nodes, first = work.circuit("meta"), [], {}
    for block in circuit.blocks:
        group, children = circuit.structure.group[block.number], [nodes[child.number] for child in block.children]
        shape = {"num_nodes": block.size, "block_size": min(block.size & -block.size, 1024)}
        if block.kind == "product":
            node = juice.multiply(*children)
        elif group in first:
            node = first[group].duplicate(*(children or [block.variable]), tie_params=True)
        elif block.kind == "sum":
            node = first[group] = juice.summate(*children, **shape)
        else:
            table = juice.distributions.Categorical(block.leaf.cardinality)
            node = first[group] = juice.inputs(block.variable, dist=table, **shape)
        nodes.append(node)
    return nodes


def _hasten_set_up() -> None:
    """It compares every two scopes of a layer byte by byte in Python, which takes many minutes for 10,000 variables."""

    def combined(a: BitSet, b: BitSet, how: Callable[[int, int], int]) -> BitSet:
        result = BitSet(max(a.byte_length, b.byte_length))
        bits = how(int.from_bytes(a.values, "little"), int.from_bytes(b.values, "little"))
        result.values, result.length = bytearray(bits.to_bytes(result.byte_length, "little")), bits.bit_count()
        return result

    def without_scopes(layer: Layer, nodes: list, disable_block_size_check: bool = False) -> None:
        start_layer(layer, nodes[:1], disable_block_size_check)
        layer.nodes = nodes

    BitSet.__and__, BitSet.__or__ = (partialmethod(combined, how=how) for how in (operator.and_, operator.or_))
    BitSet.__eq__ = lambda a, b: a.values.rstrip(b"\0") == b.values.rstrip(b"\0")
    BitSet.to_list = lambda a: np.flatnonzero(np.unpackbits(np.array(a.values)).view(bool)).tolist()
    start_layer, Layer.__init__ = Layer.__init__, without_scopes
    sys.setrecursionlimit(1_000_000)
