"""Compare the back ends on each GPU, or else on the CPU, with float64. Exits with status 1 if any disagrees."""

import argparse
import math
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import pccore as pc
from benchmarks import machine
from benchmarks.specimens import specimens
from benchmarks.tables import Figure, Row, Table
from benchmarks.timing import best_seconds
from pccore.kernels.cuda.trial import DISTRUST

STANDARD_ERRORS = 6
NOTE = (
    "Errors are the largest of |float32 - float64| / (1 + |float64|). For samples they are in standard errors: of each "
    "variable's mean, and of the mean log-likelihood, which sees dependence too. Times are in milliseconds."
)


class Target(NamedTuple):
    name: str
    device: str
    backend: str


class Check(NamedTuple):
    compute: Callable[[pc.Circuit], Tensor]
    error: Callable[[Tensor, Tensor], float]  # Of a result, given the reference's.
    tolerance: float


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.agreement", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny circuits")
    variables, states, count, budget = (
        (10, 5, 300, 1e-6) if parser.parse_args(arguments).quick else (100, 24, 1000, 0.1)
    )
    warnings.filterwarnings("error", DISTRUST)
    print(machine.describe().markdown(), flush=True)
    verdicts = []
    with pc.backend("torch"):  # The fused one would first have to compile.
        made = list(specimens(variables, states, count))
    for name, circuit, rows in made:
        table = Table(f"{name.capitalize()}: {circuit}", "", compare(circuit, rows, budget))
        print(table.markdown(), flush=True)
        verdicts += table.verdicts("must")
    print(NOTE, end="\n\n")
    if not torch.cuda.is_available():
        print("There is no GPU that torch can use here, so only the CPU back ends were checked.")
    print("All agree." if all(verdicts) else f"{verdicts.count(False)} of {len(verdicts)} results DISAGREE.")
    return int(not all(verdicts))


def targets() -> list[Target]:
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    backends = {"Triton": "cuda", "torch": "torch"}.items()
    on_gpus = [Target(f"cuda:{gpu}, {name}", f"cuda:{gpu}", backend) for gpu in gpus for name, backend in backends]
    return on_gpus or [Target("CPU, fused", "cpu", "cpu"), Target("CPU, torch", "cpu", "torch")]


def compare(circuit: pc.Circuit, rows: np.ndarray, budget: float) -> list[Row]:
    reference, found = circuit.to(torch.float64), []
    for name, check in checks(reference, rows).items():
        with pc.backend("torch"):
            expected = check.compute(reference)
        for target in targets():
            call = partial(_on_host, check, circuit.to(target.device))
            with pc.backend(target.backend):
                result, seconds = call(), best_seconds(call, budget, warm=True)
            error = Figure(check.error(result.double(), expected.double()), "{:.2g}", check.tolerance, under=True)
            found.append({"Query": name, "On": target.name, "Error": error, "Time": Figure(1000 * seconds, "{:.1f}")})
    return found


def checks(reference: pc.Circuit, rows: np.ndarray) -> dict[str, Check]:
    def em_step(circuit: pc.Circuit) -> Tensor:
        device = str(circuit.parameters.device)
        return pc.fit(circuit, rows, optimizer=pc.EM(), epochs=1, workers=1, device=device).parameters

    def sampling(evidence: np.ndarray | None) -> Check:
        def draw(circuit: pc.Circuit) -> Tensor:
            return pc.sample(circuit, 4 * len(rows), evidence=evidence, seed=int(circuit is reference))

        return Check(draw, partial(sampling_error, reference), STANDARD_ERRORS)

    half = np.where(np.arange(rows.shape[1]) % 2, np.nan, rows[:1])
    return {
        "likelihood": Check(lambda circuit: pc.log_prob(circuit, rows), relative_error, 1e-5),
        "flows": Check(lambda circuit: pc.flows(circuit, rows), relative_error, 1e-3),
        "EM step": Check(em_step, relative_error, 1e-4),
        "posteriors": Check(lambda circuit: pc.posteriors(circuit, rows), relative_error, 1e-4),
        "sampling": sampling(None),
        "sampling with evidence": sampling(half),
    }


def relative_error(found: Tensor, expected: Tensor) -> float:
    """NaN and infinities are right only where the reference has the same."""
    same = (found == expected) | (found.isnan() & expected.isnan())
    errors = (found - expected).abs() / (1 + expected.abs())
    return float(errors.masked_fill(same, 0).nan_to_num(math.inf, math.inf).max())


def sampling_error(reference: pc.Circuit, found: Tensor, expected: Tensor) -> float:
    """The largest gap between two independent samples' statistics, in standard errors."""
    a, b = (torch.column_stack([sample, pc.log_prob(reference, sample)]) for sample in (found, expected))
    spread = ((a.var(0) + b.var(0)) / len(a)).sqrt().clamp(min=1e-6)
    return float(((a.mean(0) - b.mean(0)).abs() / spread).nan_to_num(math.inf, math.inf).max())


def _on_host(check: Check, circuit: pc.Circuit) -> Tensor:
    """Copying the result waits for the GPU, so the time is that of the work."""
    return check.compute(circuit).cpu()


if __name__ == "__main__":
    sys.exit(main())
