"""`pccore query`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import pccore as pc
from pccore.cli import answers, options
from pccore.cli.output import Result
from pccore.cli.progress import progress_bar
from pccore.cli.reading import read_evidence
from pccore.errors import InputError

Kind = Literal["marginal", "conditional", "posteriors", "map"]


def query(
    model: options.Model,
    kind: Annotated[Kind, Argument(metavar="QUERY", help="marginal, conditional, posteriors or map.")],
    terms: Annotated[
        list[str] | None, Argument(metavar="TERMS", help="NAME=VALUE pairs; for posteriors, names.")
    ] = None,
    given: options.Given = None,
    evidence: options.Evidence = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the answers, one row for each of evidence.")] = None,
    header: options.Header = None,
    threads: options.Threads = None,
    device: options.Device = None,
    force: options.Force = False,
) -> Result:
    """Ask for a probability, posteriors or the most probable row.

    Variables that are not mentioned are summed out; map fills them in.

    \b
    Example:
      pccore query runs/first marginal snp_00=2 snp_01=0
      pccore query runs/first conditional population=north --given snp_00=2
      pccore query runs/first posteriors population --given snp_00=2 --given snp_30=1
      pccore query runs/first map --evidence datasets/gaps.csv --out filled.csv
    """
    _require_terms(kind, terms, given, evidence)
    if out:
        options.require_output(out, force)
    target = None if out is None else answers.Target(out, force)
    with pc.start_workers(1, threads=threads, device=device) as here:
        circuit = pc.load(model).to(here.device)
        if kind == "marginal":
            known = read_evidence(circuit, terms, evidence, header, "The query")
        else:
            known = read_evidence(circuit, given, evidence, header)
        with progress_bar("Answering"):
            match kind:
                case "marginal":
                    return answers.marginal(circuit, known, target)
                case "conditional":
                    return answers.conditional(circuit, options.pairs(terms, "The query"), known, target)
                case "posteriors":
                    return answers.posteriors(circuit, terms or None, known, target)
                case "map":
                    return answers.most_probable(circuit, known, target)


def _require_terms(kind: Kind, terms: list[str] | None, given: list[str] | None, evidence: Path | None) -> None:
    if kind == "marginal" and (given or not (terms or evidence)):
        raise InputError("A marginal takes NAME=VALUE pairs, or --evidence. For --given, ask for a conditional.")
    if kind == "conditional" and not (terms and (given or evidence)):
        raise InputError("A conditional takes NAME=VALUE pairs, and --given NAME=VALUE or --evidence. Give both.")
    if kind == "map" and terms:
        raise InputError(f"map fills in every variable that is not observed. For evidence, use --given {terms[0]}.")
