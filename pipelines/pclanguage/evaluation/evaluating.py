"""Generating for a task with an HMM and with the baselines, and the report on it."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pccore as pc
from pclanguage import models
from pclanguage.constraints.logic import anything
from pclanguage.constraints.words import keywords
from pclanguage.evaluation.figures import plot_epochs, plot_weights
from pclanguage.evaluation.scores import score_texts
from pclanguage.evaluation.tasks import Item, Task
from pclanguage.finetuning import is_supervised
from pclanguage.folders import RECORD, require_replaceable
from pclanguage.generation.batches import generate_all
from pclanguage.generation.requests import Request, Settings
from pclanguage.run import load_run
from pclanguage.texts import Source, concept_prompt

STAMP = {"format": "pclanguage-report", "version": 1}
BASELINES = ("mask", "none")
SUPERVISED_WEIGHT = 0.3  # The thesis's.
_INSTEAD = {"count": "`task.subset(count)`", "weight": "`weights`", "guidance": "`baselines`"}


@dataclass(frozen=True)
class System:
    name: str
    guidance: str
    weight: float | None = None
    epoch: int | None = None
    log_likelihood: float | None = None  # Of a held-out sample, under that epoch's HMM.


def evaluate(
    run: Source,
    task: Task,
    out: Source | None = None,
    *,
    lm: Source | None = None,
    supervised: bool | None = None,
    weights: Sequence[float] = (),
    epochs: Sequence[int] = (),
    baselines: Sequence[str] = BASELINES,
    workers: int | pc.Workers | None = None,
    overwrite: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A row of scores for the run's HMM, for each of its `weights` or kept `epochs`, and for each baseline.

    All share the language model and `options`, which are `generate_all`'s. A `supervised` model reads "concepts ="
    first; `finetune` records which models are. With `out`, the texts and figures go in that folder, and the same call
    goes on from where it was stopped.
    """
    if not isinstance(task, Task):
        raise pc.InputError(f"{task!r:.80} is not a task. Make one with `read_task`.")
    for key in options.keys() & _INSTEAD:
        raise pc.InputError(f"`evaluate` does not take `{key}`. Use {_INSTEAD[key]}.")
    run = Path(run).expanduser()
    own = load_run(run).language_model
    name = models.full_name(lm or own)
    supervised = is_supervised(name) if supervised is None else supervised
    systems = _systems(run, weights or ([SUPERVISED_WEIGHT] if supervised else []), epochs, baselines)
    settings = Settings.of({key: value for key, value in options.items() if key in Settings.__dataclass_fields__})
    done = None
    if out is not None:
        require_replaceable(out := Path(out).expanduser(), overwrite, str(STAMP["format"]), "a report")
        done = out.with_name(f".{out.name}.blocks")

    rows, answers = [], {}
    with pc.using_workers(workers, device=None if isinstance(workers, pc.Workers) else options.get("device")) as team:
        for system in systems:
            requests = [_request(item, task.ordered, supervised, system.guidance) for item in task.items]
            distinct = list(dict.fromkeys(requests))
            found = generate_all(
                _folder(run, system),
                distinct,
                lm=name,
                guidance=system.guidance,
                weight=system.weight,
                workers=team,
                done=done,
                progress=partial(progress, system.name) if progress else None,
                **options,
            )
            by_request = dict(zip(distinct, found, strict=True))
            answers[system.name] = [by_request[request] for request in requests]
            rows.append(asdict(system) | _scored(task, answers[system.name]))
    report = {
        "items": len(task),
        "ordered": task.ordered,
        "supervised": supervised,
        "language_model": name,
        "beams": settings.beams,
        "systems": rows,
    }
    if out is not None and done is not None:
        shared = {key: value for key, value in asdict(settings).items() if key not in ("guidance", "weight")}
        _write(Path(out), report | {"settings": shared}, task, answers, overwrite)
        shutil.rmtree(done)
    return report


def _systems(run: Path, weights: Sequence[float], epochs: Sequence[int], baselines: Sequence[str]) -> list[System]:
    for baseline in set(baselines) - set(BASELINES):
        raise pc.InputError(f"There is no baseline {baseline!r}. The baselines are {' and '.join(BASELINES)}.")
    if epochs and len(weights) > 1:
        raise pc.InputError("There are several weights and also epochs. Vary one of them in a report.")
    for weight in weights:
        Settings(weight=weight)
    systems = [System(f"hmm-weight-{weight:g}", "hmm", weight) for weight in weights] or [System("hmm", "hmm")]
    if epochs:
        likelihoods = {record["epoch"]: record["valid_log_likelihood"] for record in pc.RunFolder(run).read_history()}
        only = systems[0].weight
        systems = [System(f"hmm-epoch-{epoch}", "hmm", only, epoch, likelihoods.get(epoch)) for epoch in epochs]
    for system in systems:
        if not _folder(run, system).is_dir():
            raise pc.InputError(f"{run} has not kept epoch {system.epoch}. Distil with --keep-epochs, for that long.")
    return list(dict.fromkeys([*systems, *(System(baseline, baseline) for baseline in baselines)]))


def _folder(run: Path, system: System) -> Path:
    return run if system.epoch is None else run / "epochs" / str(system.epoch)


def _request(item: Item, ordered: bool, supervised: bool, guidance: str) -> Request:
    prompt = concept_prompt(list(item.keywords)) if supervised else ""
    if guidance == "none":
        return Request(anything(), prompt)
    constraint = keywords(item.keywords, inflect=not ordered, ordered=ordered, case="exact" if ordered else "capital")
    return Request(constraint, prompt)


def _scored(task: Task, answers: list[dict[str, Any]]) -> dict[str, Any]:
    """An item that was refused counts as an empty text."""
    log_probs = [answer["candidates"][0]["log_prob"] for answer in answers if answer["candidates"]]
    return asdict(score_texts(task, [answer["text"] for answer in answers])) | {
        "log_prob": sum(log_probs) / len(log_probs) if log_probs else None,
        "errors": len(answers) - len(log_probs),
    }


def _write(out: Path, report: dict[str, Any], task: Task, answers: dict[str, list[Any]], overwrite: bool) -> None:
    rows = report["systems"]
    with pc.atomic_path(out, overwrite) as folder:
        folder.mkdir()
        (folder / RECORD).write_text(json.dumps(STAMP), "utf-8")
        (folder / "scores.json").write_text(json.dumps(STAMP | report, indent=1), "utf-8")
        for name, own in answers.items():
            pairs = zip(task.items, own, strict=True)
            lines = (asdict(item) | {"text": answer["text"], "error": answer["error"]} for item, answer in pairs)
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8")
        if sum(row["epoch"] is not None for row in rows) > 1:
            pc.save_figure(plot_epochs(rows), folder / "epochs.png")
        elif sum(row["weight"] is not None for row in rows) > 1:
            pc.save_figure(plot_weights(rows), folder / "weights.png")
