"""pccore beside the yardstick, a kernel for binary HCLTs alone, and beside the core's best matrix product."""

import importlib.util
import sys
from types import ModuleType
from typing import Any

import numpy as np
import torch

import pccore as pc
from benchmarks import simulation
from benchmarks.probes import library
from benchmarks.settings import Case
from benchmarks.timing import Call, best_in_turns, best_seconds

TASKS = "likelihood", "flows"


def speeds(path: str | None, cases: list[list[Any]]) -> list[dict[str, Any]]:
    """All cases share a process, because the yardstick compiles anew in each."""
    kernel, found = None if path is None else _load(path), []
    for case in map(Case._make, cases):
        circuit, rows = library.trained(case, epochs=1)
        sides = {"pccore": library.calls(circuit, rows, case)}
        if kernel is not None:
            sides["yardstick"] = _calls(kernel, circuit, rows, case)
        seconds = best_in_turns({(side, task): sides[side][task] for side in sides for task in TASKS}, case.seconds)
        found.append({side: {task: len(rows) / seconds[side, task] for task in TASKS} for side in sides})
    return found


def chain_flops(*fields: Any) -> dict[str, float]:
    """Edges times rows a second, on an HMM: a tree's leaves are folded into tables, and take no matrix product."""
    case = Case(*fields)
    rows = simulation.rows(case.variables, case.categories, case.rows)
    circuit = pc.fit(pc.hmm(rows, case.states), rows, epochs=1)
    return {task: rate * circuit.edges for task, rate in library.rates(circuit, rows, case, TASKS).items()}


def matrix_products(budget: float) -> dict[str, float]:
    """Flops a second in float32, at the best of a few sizes."""
    products = {"torch.mm": torch.mm}
    if torch.backends.mkldnn.is_available():
        products["oneDNN"] = lambda a, b: torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")

    def flops(product: Any, size: int) -> float:
        a, b = torch.rand(2, size, size)
        return 2 * size**3 / best_seconds(lambda: product(a, b), budget / 3)

    return {name: max(flops(product, size) for size in (256, 512, 1024, 2048)) for name, product in products.items()}


def _calls(kernel: ModuleType, circuit: pc.Circuit, rows: np.ndarray, case: Case) -> dict[str, Call]:
    weights, ones = _parameters(circuit, case.states)
    tiles = np.ascontiguousarray(rows.reshape(-1, kernel.TILE, case.variables).transpose(0, 2, 1), np.float32)
    model = simulation.tree(case.variables).clip(0), weights, ones, np.zeros(1, np.uint64), np.zeros(1, np.uint32)
    values = (case.variables, case.states, kernel.TILE)
    buffers = [kernel.aligned(*shape) for shape in (values, values, weights.shape, (case.variables, 2, case.states))]

    def run(with_flows: bool) -> np.ndarray:
        torch.set_flush_denormal(True)
        scores = kernel.run(tiles, *model, False, with_flows, *buffers)
        torch.set_flush_denormal(False)
        return scores

    np.testing.assert_allclose(run(True), pc.log_prob(circuit, rows), rtol=1e-4)
    return {"likelihood": lambda: run(False), "flows": lambda: run(True)}


def _parameters(circuit: pc.Circuit, states: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights [variable, parent's state, state], and the probabilities of a one [variable, state]."""
    weights, ones = torch.empty(circuit.variables, states, states), torch.empty(circuit.variables, states)
    for block in circuit.blocks:
        if block.kind == "sum":
            (joint,) = block.children
            leaf = joint if joint.kind == "input" else joint.children[0]
            weights[leaf.variable], ones[leaf.variable] = block.weights, leaf.packed[1]
    return weights.numpy(), ones.numpy()


def _load(path: str) -> ModuleType:
    sys.dont_write_bytecode = True  # Its folder is not ours.
    spec = importlib.util.spec_from_file_location("tile_kernel", path)
    assert spec and spec.loader, f"{path} is not a Python file."
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
