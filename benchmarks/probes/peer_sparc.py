"""SparC's speed, through its public calls on a compiled circuit."""

import math
from typing import Any

import numpy as np
from sparc import CategoricalInputNode, ProductNode, SumNode

from benchmarks import simulation
from benchmarks.probes import peer
from benchmarks.settings import Case
from benchmarks.timing import best_seconds, seconds_of

SLOW = 50  # Rows a second of likelihood, below which the gradient pass takes too long to time.


def speeds(*fields: Any) -> dict[str, Any]:
    """SparC has no EM. Its gradient pass is an E-step, and stands for a whole step here."""
    case = Case(*fields)
    peer.cap_memory()
    small, _ = _hclt(**peer.SMALL)
    peer.require_normalised(lambda rows: small.log_likelihood(np.ascontiguousarray(rows, np.int32)))
    circuit, parameters = _hclt(case.variables, case.states, case.categories)
    rows = simulation.rows(case.variables, case.categories, case.rows).astype(np.int32)
    found = {"likelihood": peer.best_batch(circuit.log_likelihood, rows, 4, case.seconds / 2)}
    if found["likelihood"][0] > SLOW:
        found["EM step"] = peer.best_batch(circuit.mean_log_likelihood_and_grad, rows, 4, case.seconds / 2)
    count = math.ceil(case.seconds / 3 * 64 / seconds_of(lambda: circuit.sample(64, seed=0)))
    return {
        **{task: rate for task, (rate, _) in found.items()},
        "sampling": count / best_seconds(lambda: circuit.sample(count, seed=0), case.seconds),
        "batches": {task: batch for task, (_, batch) in found.items()},
        "parameters": parameters,
    }


def _hclt(variables: int, states: int, categories: int) -> tuple[Any, int]:
    """The compiled circuit, shaped as ours and as SparC's own `HCLT`, which takes no tree; and its parameter count."""
    random, parents, parameters = np.random.default_rng(0), simulation.tree(variables), 0
    below: list[list[list[Any]]] = [[] for _ in parents]
    for variable in reversed(range(variables)):
        tables = random.dirichlet(np.ones(categories), states)
        weights = random.dirichlet(np.ones(states), states if variable else 1)
        units = [CategoricalInputNode(scope_var=variable, probabilities=table) for table in tables.tolist()]
        if below[variable]:
            units = [ProductNode(children=list(factors)) for factors in zip(units, *below[variable], strict=True)]
        sums = [SumNode(children=units, parameters=row) for row in weights.tolist()]
        if variable:
            below[parents[variable]].append(sums)
        parameters += tables.size + weights.size
    return sums[0].compile(), parameters
