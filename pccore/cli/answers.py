"""The answers of `pccore query`, printed or written to a file. There is one for each row of evidence."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pccore as pc
from pccore.cli.output import Result, facts, note, table

if TYPE_CHECKING:
    from torch import Tensor

MOST_ROWS = 10  # Of evidence, in a table for people.
MOST_VALUES = 12

Answer = dict[str, Any]


class Target(NamedTuple):
    path: Path
    overwrite: bool


def marginal(circuit: pc.Circuit, known: pc.Dataset | None, target: Target | None) -> Result:
    return _probabilities(pc.log_prob(circuit, known), target)


def conditional(
    circuit: pc.Circuit, asked: Mapping[str, str], known: pc.Dataset | None, target: Target | None
) -> Result:
    _require_possible(circuit, known)
    return _probabilities(pc.log_conditional(circuit, asked, known), target)


def posteriors(
    circuit: pc.Circuit, names: Sequence[str] | None, known: pc.Dataset | None, target: Target | None
) -> Result:
    _require_possible(circuit, known)
    found = pc.posterior_table(circuit, known, names)
    if target:
        rows = pc.write_rows(target.path, found.values, found.columns, overwrite=target.overwrite)
        return Result({"rows": rows, "out": target.path})
    return _printed([{"posteriors": record} for record in found.records()], _posterior_lines)


def most_probable(circuit: pc.Circuit, known: pc.Dataset | None, target: Target | None) -> Result:
    best = pc.most_probable(circuit, known)
    if not best.exact:
        note("The circuit is not deterministic, so this is the max-product approximation, not the exact MAP state.")
    rows = pc.dataset(best.rows, circuit.columns)
    if target:
        pc.write_rows(target.path, [rows], circuit.columns, overwrite=target.overwrite)
        return Result({"rows": len(rows), "exact": best.exact, "out": target.path})
    states = zip(pc.to_table(rows, circuit.columns).to_pylist(), best.log_prob.tolist(), strict=True)
    return _printed(
        [{"state": state, "log_probability": score} for state, score in states], _state_lines, exact=best.exact
    )


def _require_possible(circuit: pc.Circuit, known: pc.Dataset | None) -> None:
    from pccore.inference.evidence import require_possible

    if known is not None:
        require_possible(pc.log_prob(circuit, known), known, 0)


def _probabilities(log_probs: Tensor, target: Target | None) -> Result:
    from pccore.storage.numbers import write_numbers

    if target:
        write_numbers(target.path, "log_probability", log_probs.numpy(force=True), overwrite=target.overwrite)
        return Result({"rows": len(log_probs), "out": target.path})
    pairs = zip(log_probs.exp().tolist(), log_probs.tolist(), strict=True)
    return _printed([{"probability": plain, "log_probability": log} for plain, log in pairs], facts)


def _printed(answers: list[Answer], show: Callable[[Answer], list[str]], **about: Any) -> Result:
    lines = [*facts(about), ""] if about else []
    for number, answer in enumerate(answers[:MOST_ROWS], 1):
        lines += show(answer) if len(answers) == 1 else [f"row {number}", *(f"  {line}" for line in show(answer))]
    if len(answers) > MOST_ROWS:
        lines.append(f"and {len(answers) - MOST_ROWS:,} more rows, which --out and --json give")
    return Result({"rows": len(answers), **about, "answers": answers}, lines)


def _posterior_lines(answer: Answer) -> list[str]:
    return table((name, _likeliest(values)) for name, values in answer["posteriors"].items())


def _likeliest(values: Mapping[str, float]) -> str:
    shown = list(values) if len(values) <= MOST_VALUES else sorted(values, key=values.__getitem__, reverse=True)
    return "  ".join(f"{key}: {values[key]:.4g}" for key in shown[:MOST_VALUES]) + "  ..." * (len(shown) > MOST_VALUES)


def _state_lines(answer: Answer) -> list[str]:
    return [*facts(answer), " ".join(f"{name}={value}" for name, value in answer["state"].items())]
