"""`pccore language finetune`."""

from __future__ import annotations

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pccore as pc
import pclanguage as pl
from pccore.cli import Result, options, progress_bar
from pclanguage.commands.shared import DType


def finetune(
    text: Annotated[Path, Argument(metavar="TEXT", help="A text file with one sentence on each line.")],
    lm: Annotated[str, Option(metavar="NAME", help="A model of the Hugging Face hub, or a folder.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to save the model and its tokenizer.")],
    concepts: Annotated[
        Path | None, Option(metavar="FILE", help="Each sentence's concepts, line by line, for the supervised form.")
    ] = None,
    tidy: Annotated[bool, Option("--tidy", help="Give each sentence a capital and a full stop.")] = False,
    epochs: Annotated[float, Option(metavar="X", help="Passes over the distinct lines. May be a fraction.")] = 1.0,
    learning_rate: Annotated[float, Option(metavar="X", help="AdamW's, at its peak.")] = 1e-4,
    batch_size: Annotated[int, Option(metavar="N", help="Sentences in a step.")] = 64,
    negatives: Annotated[
        int | None, Option(metavar="N", help="Faster: N drawn tokens stand for those that the text never uses.")
    ] = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = None,
    dtype: DType = None,
    force: options.Force = False,
) -> Result:
    """Adapt a language model to a text, or teach it "concepts = sentence".

    \b
    Example:
      pccore language finetune sentences.txt --lm distilbert/distilgpt2 --out runs/adapted
    """
    began = time.perf_counter()
    options.require_output(out, force)
    with pc.start_workers(1, threads=threads, device=device), progress_bar("Steps") as bar:
        made = pl.finetune(
            lm,
            text,
            out,
            concepts=concepts,
            tidy=tidy,
            epochs=epochs,
            learning_rate=learning_rate,
            batch_size=batch_size,
            negatives=negatives,
            seed=seed or 0,
            device=device,
            dtype=dtype,
            overwrite=force,
            progress=bar,
        )
    return Result(asdict(made) | {"seconds": round(time.perf_counter() - began, 2)})
