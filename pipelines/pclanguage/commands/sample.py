"""`pccore language sample`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

from typer import Option

import pccore as pc
import pclanguage as pl
from pccore.cli import Result, options, progress_bar
from pclanguage.commands.shared import DType


def sample(
    lm: Annotated[str, Option(metavar="NAME", help="A model of the Hugging Face hub, or a folder.")],
    count: Annotated[int, Option(metavar="N", help="How many sequences.")],
    out: Annotated[Path, Option(metavar="SAMPLES", help="A folder, which every worker must see.")],
    length: Annotated[int, Option(metavar="N", help="The most tokens in a sequence.")] = 32,
    prompt: Annotated[
        list[str] | None, Option(metavar="TEXT", help="What the sequences follow. Repeat it to take turns.")
    ] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="The same, with a prompt on each line.")] = None,
    concepts: Annotated[
        Path | None, Option(metavar="FILE", help="The same for a supervised model, with concepts on each line.")
    ] = None,
    hidden: Annotated[
        int, Option(metavar="N", help="So many keep the hidden vectors that `distill` starts from.")
    ] = 20_000,
    shard_size: Annotated[int, Option(metavar="N", help="Sequences in a file, and in a worker's task.")] = 4096,
    batch_size: Annotated[int, Option(metavar="N", help="Sequences drawn together. Fewer need less memory.")] = 1024,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
    dtype: DType = None,
    force: options.Force = False,
) -> Result:
    """Draw unbiased samples of a language model. If it is stopped, the same command goes on from there.

    \b
    Example:
      pccore language sample --lm distilbert/distilgpt2 --count 20000 --out runs/samples
    """
    began = time.perf_counter()
    options.require_writable(out)
    texts = [*(prompt or ()), *(pl.read_prompts(prompts) if prompts else ())]
    texts += pl.read_prompts(concepts, concepts=True) if concepts else ()
    with (
        pc.start_workers(workers, threads=threads, address=address, device=device) as team,
        progress_bar("Sequences") as bar,
    ):
        samples = pl.sample(
            lm,
            count,
            out,
            length=length,
            prompts=texts,
            hidden=hidden,
            seed=seed or 0,
            shard_size=shard_size,
            batch_size=batch_size,
            workers=team,
            device=device,
            dtype=dtype,
            overwrite=force,
            progress=bar,
        )
    return Result(
        {
            "sequences": len(samples),
            "tokens": samples.real_tokens,
            "shards": samples.shards,
            "language_model": samples.language_model,
            "seconds": round(time.perf_counter() - began, 2),
        }
    )
