"""`pccore language evaluate`."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pccore as pc
import pclanguage as pl
from pccore.cli import Result, note, options, progress_bar
from pccore.cli.output import facts, table
from pclanguage.commands.shared import DType

COLUMNS = {"bleu_4": "BLEU-4", "rouge_l": "ROUGE-L", "cider": "CIDEr"} | {
    name: name for name in ("coverage", "success", "words")
}


def evaluate(
    task: Annotated[
        Path, Argument(metavar="TASK", help="CommonGen's JSON, or a text file with a sentence on each line.")
    ],
    run: Annotated[Path | None, Option("--run", metavar="RUN", help="A run folder of `distill`.")] = None,
    out: Annotated[Path | None, Option(metavar="REPORT", help="A folder for the scores, texts and figures.")] = None,
    texts: Annotated[
        Path | None, Option(metavar="FILE", help="In place of --run: score these, a line for each set of keywords.")
    ] = None,
    concepts: Annotated[Path | None, Option(metavar="FILE", help="The concepts of each line of a text file.")] = None,
    keywords: Annotated[
        int | None, Option(metavar="N", help="With no concepts, so many words of each sentence are taken (4).")
    ] = None,
    ordered: Annotated[bool, Option("--ordered", help="Concepts come in the given order, uninflected.")] = False,
    count: Annotated[int | None, Option(metavar="N", help="Use only so many sets, drawn by --seed.")] = None,
    baselines: Annotated[
        str | None, Option(metavar="A,B", help="Of mask and none (both). An empty one leaves them out.")
    ] = None,
    weights: Annotated[str | None, Option(metavar="W,W", help="Weights of the HMM (0.3 if supervised).")] = None,
    epochs: Annotated[str | None, Option(metavar="N,N", help="Epochs that `distill --keep-epochs` kept.")] = None,
    lm: Annotated[str | None, Option(metavar="NAME", help="In place of the run's, with the same tokenizer.")] = None,
    supervised: Annotated[
        bool | None, Option("--supervised/--unsupervised", help='Prompt with "concepts =". Else as it was fine-tuned.')
    ] = None,
    ranker: Annotated[str | None, Option(metavar="NAME", help="Another language model to re-rank with.")] = None,
    beams: Annotated[int | None, Option(metavar="N", help="The width of the search (16).")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", help="The most tokens in a text (32).")] = None,
    min_tokens: Annotated[int | None, Option(metavar="N", help="The fewest (1).")] = None,
    length_penalty: Annotated[float | None, Option(metavar="X", help="The search's (0.2).")] = None,
    renormalise: Annotated[bool, Option("--renormalise", help="Normalise each step, as GeLaTo's search does.")] = False,
    rerank: Annotated[
        bool | None, Option("--rerank/--no-rerank", help="Order the beams by the language model's probability (on).")
    ] = None,
    rerank_penalty: Annotated[float | None, Option(metavar="X", help="Re-ranking's length penalty (0).")] = None,
    memory: Annotated[float | None, Option(metavar="GIB", help="The most for a constraint's table (4).")] = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
    dtype: DType = None,
    force: options.Force = False,
) -> Result:
    """Score guided generation against references, beside a mask with no HMM and no constraint at all.

    \b
    Example:
      pccore language evaluate common-gen_validation.json --run runs/hmm --out runs/report
      pccore language evaluate news.txt --keywords 4 --count 200 --run runs/hmm
    """
    began = time.perf_counter()
    if (run is None) == (texts is None):
        raise pc.InputError("Give either --run, to generate and score, or --texts, to score texts that you have.")
    settings = options.chosen(
        out=out,
        baselines=_listed(baselines, str.lower, "--baselines", "mask,none"),
        weights=_listed(weights, float, "--weights", "0.1,0.3,0.5"),
        epochs=_listed(epochs, int, "--epochs", "1,2,4"),
        lm=lm,
        supervised=supervised,
        ranker=ranker,
        beams=beams,
        max_tokens=max_tokens,
        min_tokens=min_tokens,
        length_penalty=length_penalty,
        renormalise=renormalise or None,
        rerank=rerank,
        rerank_penalty=rerank_penalty,
        memory=memory,
        device=device,
        dtype=dtype,
    )
    if texts is not None:
        team_options = {"workers": workers, "threads": threads, "address": address}
        options.refuse(settings | team_options, "is for generating. Leave out either it or --texts.")
    if out is not None:
        options.require_output(out, force)
    items = pl.read_task(task, concepts=concepts, ordered=ordered, keywords=keywords, seed=seed or 0)
    items = items.subset(count, seed or 0)
    report: dict[str, Any] = {"items": len(items), "ordered": items.ordered}
    if texts is not None:
        report["systems"] = [{"name": texts.name} | asdict(pl.score_texts(items, pl.read_outputs(texts, items)))]
    elif run is not None:
        with (
            pc.start_workers(workers, threads=threads, address=address, device=device) as team,
            progress_bar("Loading") as bar,
        ):

            def show(name: str, done: int, total: int) -> None:
                bar.title = name
                bar(done, total)

            report = pl.evaluate(run, items, workers=team, overwrite=force, progress=show, **settings)
    rows = report["systems"]
    if errors := max(row.get("errors", 0) for row in rows):
        note(f"{errors:,} sets of keywords were refused, and count as empty texts. The files in --out say why.")
    report["seconds"] = round(time.perf_counter() - began, 2)
    scores = table(
        [("system", *COLUMNS.values()), *((row["name"], *(f"{row[k]:.1f}" for k in COLUMNS)) for row in rows)]
    )
    return Result(report | {key: rows[0][key] for key in COLUMNS}, [*facts(report), "", *scores])


def _listed[Value](text: str | None, kind: Callable[[str], Value], option: str, example: str) -> list[Value] | None:
    try:
        return None if text is None else [kind(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise pc.InputError(f"{option} is {text!r}. Write it like {example}.") from None
