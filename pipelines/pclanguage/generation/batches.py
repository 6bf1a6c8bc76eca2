"""Many requests, on workers."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pccore as pc
from pclanguage.constraints.logic import Constraint
from pclanguage.generation.generator import Generator
from pclanguage.generation.requests import Generated, Request, Settings
from pclanguage.generation.rows import read_requests
from pclanguage.guidance.guides import MEMORY
from pclanguage.models import DType, full_name, stamp_of
from pclanguage.texts import Source

BLOCK = 64


@dataclass(frozen=True)
class Setup:
    """What a worker needs to load its generator, once."""

    run: str | None
    lm: str | None
    ranker: str | None
    device: str | None
    dtype: DType
    memory: float
    stamps: tuple[str, ...]  # They tell apart the models that one folder has held.


def generate_all(
    run: Source | None,
    requests: Sequence[Request | Constraint | Generated],
    *,
    lm: Source | None = None,
    ranker: Source | None = None,
    device: str | None = None,
    dtype: DType = None,
    memory: float = MEMORY,
    workers: int | pc.Workers | None = None,
    done: Source | None = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Iterator[dict[str, Any]]:
    """Each request's answer, in order, as `Generated.as_dict` gives it. An answer among the requests passes through.

    Blocks are kept in the folder `done`, and a call with the same requests, models and settings goes on from them.
    """
    chosen = Settings.of(settings)
    folder, model, other = (None if name is None else full_name(name) for name in (run, lm, ranker))
    setup = Setup(folder, model, other, device, dtype, memory, tuple(map(_stamp, (folder, model, other))))
    rows = [row if isinstance(row, Request | Generated) else Request(row) for row in requests]
    rows = [replace(row, id=place) if row.id is None else row for place, row in enumerate(rows)]
    blocks = [(setup, settings, rows[first : first + BLOCK]) for first in range(0, len(rows), BLOCK)]
    kept = None if done is None else Path(done) / hashlib.sha256(repr((setup, chosen, rows)).encode()).hexdigest()[:16]
    count = 0
    with pc.using_workers(workers, device=None if isinstance(workers, pc.Workers) else device) as team:
        for answers in team.map(_answer, blocks, done=kept):
            yield from answers
            count += len(answers)
            if progress:
                progress(count, len(rows))


def generate_file(
    run: Source | None,
    prompts: Source,
    out: Source,
    *,
    shared: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, int]:
    """From JSON Lines to JSON Lines. If it is stopped, the same call goes on. The options are `generate_all`'s."""
    pc.require_free(out, overwrite)
    requests = read_requests(prompts, shared)
    if Path(out).exists() and Path(out).samefile(prompts):
        raise pc.InputError(f"{out} is the file of prompts itself. Choose another name for the output.")
    done = Path(out).with_name(f".{Path(out).name}.blocks")
    answers = list(generate_all(run, requests, done=done, **options))
    with pc.atomic_path(out, overwrite) as path, path.open("w", encoding="utf-8") as stream:
        stream.writelines(json.dumps(answer) + "\n" for answer in answers)
    shutil.rmtree(done)
    counts = {"errors": "error", "satisfied": "satisfied"}
    return {"rows": len(answers)} | {name: sum(bool(row[key]) for row in answers) for name, key in counts.items()}


def _answer(block: tuple[Setup, dict[str, Any], list[Request | Generated]]) -> list[dict[str, Any]]:
    setup, settings, rows = block
    answers = _resident(setup).stream([row for row in rows if isinstance(row, Request)], **settings)
    return [(next(answers) if isinstance(row, Request) else row).as_dict() for row in rows]


@lru_cache(maxsize=1)
def _resident(setup: Setup) -> Generator:
    return Generator(
        setup.run, setup.lm, ranker=setup.ranker, device=setup.device, dtype=setup.dtype, memory=setup.memory
    )


def _stamp(name: str | None) -> str:
    return stamp_of(name) if name and os.path.isdir(name) else ""
