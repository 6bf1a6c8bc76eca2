"""`pccore language generate`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pccore as pc
import pclanguage as pl
from pccore.cli import Result, note, options, progress_bar
from pclanguage.commands.shared import DType


def generate(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder of `pccore language distill`.")],
    keywords: Annotated[
        list[str] | None, Option(metavar="A,B|C", help="Words that must all appear. A bar parts alternatives.")
    ] = None,
    phrase: Annotated[list[str] | None, Option(metavar="TEXT", help="It must appear as it is. Repeatable.")] = None,
    ban: Annotated[list[str] | None, Option(metavar="A,B", help="Words that must not appear, in any case.")] = None,
    ordered: Annotated[bool, Option("--ordered", help="The keywords come in the order given.")] = False,
    inflect: Annotated[bool, Option(help="Keywords and bans cover their English inflections.")] = True,
    case: Annotated[str | None, Option(metavar="NAME", help="Of keywords: exact, capital (default) or any.")] = None,
    min_words: Annotated[int | None, Option(metavar="N", help="The fewest words.")] = None,
    max_words: Annotated[int | None, Option(metavar="N", help="The most words.")] = None,
    regex: Annotated[str | None, Option(metavar="PATTERN", help="The whole text must match it.")] = None,
    prefix: Annotated[str | None, Option(metavar="TEXT", help="The text's given beginning.")] = None,
    suffix: Annotated[str | None, Option(metavar="TEXT", help="The text must end with it.")] = None,
    infill: Annotated[str | None, Option(metavar="TEXT", help="The text, with ___ for each gap to fill.")] = None,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Read first, by the language model only.")] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="JSON Lines, with a request on each.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="JSON Lines, with an answer for each request.")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", help="The most tokens to generate (32).")] = None,
    min_tokens: Annotated[int | None, Option(metavar="N", help="The fewest (1).")] = None,
    guidance: Annotated[str | None, Option(metavar="NAME", help="hmm (default), mask or none.")] = None,
    weight: Annotated[
        float | None, Option(metavar="W", help="For a supervised model: the HMM's share of a geometric mean.")
    ] = None,
    beams: Annotated[int | None, Option(metavar="N", help="The width of the search (16).")] = None,
    count: Annotated[int | None, Option(metavar="N", help="Texts for each request (1).")] = None,
    length_penalty: Annotated[float | None, Option(metavar="X", help="The search's (0.2).")] = None,
    renormalise: Annotated[bool, Option("--renormalise", help="Normalise each step, as GeLaTo's search does.")] = False,
    rerank: Annotated[bool, Option(help="Order the beams by the language model's own probability.")] = True,
    rerank_penalty: Annotated[float | None, Option(metavar="X", help="Re-ranking's length penalty (0).")] = None,
    ranker: Annotated[str | None, Option(metavar="NAME", help="Another language model to re-rank with.")] = None,
    sample: Annotated[bool, Option("--sample", help="Draw texts in place of searching.")] = False,
    temperature: Annotated[float | None, Option(metavar="X", help="Of sampling (1).")] = None,
    exact: Annotated[bool, Option("--exact", help="Exact guidance for unlikely tokens too. Slower.")] = False,
    lm: Annotated[str | None, Option(metavar="NAME", help="In place of the run's, with the same tokenizer.")] = None,
    memory: Annotated[float | None, Option(metavar="GIB", help="The most for a constraint's table (4).")] = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
    dtype: DType = None,
    force: options.Force = False,
) -> Result:
    """Generate text that meets its constraints. With --prompts, the constraints given here hold for every row, and a
    command that was stopped goes on from there.

    \b
    Example:
      pccore language generate runs/hmm --keywords dog,catch,frisbee --ban cat --max-words 12
      pccore language generate runs/hmm --prompts requests.jsonl --out answers.jsonl --workers 2
    """
    began = time.perf_counter()
    if (prompts is None) != (out is None):
        raise pc.InputError("--prompts and --out go together. Give both, or neither to print one answer.")
    if out is None:
        options.refuse({"workers": workers, "address": address}, "is for a file of requests. Add --prompts and --out.")
    else:
        options.require_output(out, force)
    if sample:
        searching = {"beams": beams, "length_penalty": length_penalty, "rerank_penalty": rerank_penalty}
        options.refuse(searching | {"ranker": ranker}, "is for beam search. Leave out either it or --sample.")
    spec = options.chosen(
        keywords=",".join(keywords or ()),
        phrases=phrase or None,
        ban=",".join(ban or ()),
        ordered=ordered,
        inflect=inflect,
        case=case,
        min_words=min_words,
        max_words=max_words,
        regex=regex,
        suffix=suffix,
        infill=infill,
        prefix=prefix,
        prompt=prompt,
    )
    settings = options.chosen(
        max_tokens=max_tokens,
        min_tokens=min_tokens,
        guidance=guidance,
        weight=weight,
        beams=beams,
        count=count,
        length_penalty=length_penalty,
        renormalise=renormalise,
        rerank=rerank,
        rerank_penalty=rerank_penalty,
        sample=sample,
        temperature=temperature,
        exact=exact,
        seed=seed,
        lm=lm,
        ranker=ranker,
        memory=memory,
        device=device,
        dtype=dtype,
    )
    request = pl.request_from(spec)
    request.constraint.automaton()
    with (
        pc.start_workers(workers if out else 1, threads=threads, address=address, device=device) as team,
        progress_bar("Requests") as bar,
    ):
        if prompts is None or out is None:
            (answer,) = pl.generate_all(run, [request], workers=team, **settings)
            if answer["error"] is not None:
                raise pc.InputError(answer["error"])
            return Result(answer, [line for one in answer["candidates"] for line in one["text"].split("\n")])
        counts = pl.generate_file(
            run, prompts, out, shared=spec, overwrite=force, workers=team, progress=bar, **settings
        )
    if counts["errors"]:
        note(f"{counts['errors']:,} of {counts['rows']:,} rows have no text. Their `error` in {out} says why.")
    return Result(counts | {"seconds": round(time.perf_counter() - began, 2)})
