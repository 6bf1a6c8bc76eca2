"""`distill`: a start from the language model's hidden vectors, and then `pc.fit`."""

from __future__ import annotations

import os
import shutil
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pccore as pc
from pclanguage import models
from pclanguage.distilling import start
from pclanguage.distilling.clustering import Points
from pclanguage.distilling.fresh import FreshSamples
from pclanguage.distilling.room import require_room
from pclanguage.distilling.scoring import Likelihood, read_tokens, require_chain, score
from pclanguage.distilling.smoothing import LanguageEM, language_em
from pclanguage.run import ABOUT, EPOCHS, Distilled, is_run, load_run
from pclanguage.samples import Samples, open_samples

START = "start.safetensors"
Progress = Callable[[str, int, int], None]  # A stage's name, the work done and its total.


@dataclass(frozen=True)
class Distillation:
    hmm: Distilled
    held_out: Likelihood
    history: list[dict[str, Any]]  # One record for each epoch.
    resumed_from_step: int


def distill(
    samples: str | os.PathLike[str] | Samples,
    out: str | os.PathLike[str],
    *,
    states: int,
    epochs: int = 10,
    fresh: int | None = None,
    held_out: int | None = None,
    iterations: int = 10,
    batch_size: int | None = None,
    step: float = 1.0,
    smoothing: float = 1.0,
    keep_epochs: bool = False,
    seed: int = 0,
    workers: int | pc.Workers | None = None,
    device: str | None = None,
    dtype: models.DType = None,
    overwrite: bool = False,
    callbacks: Iterable[Callable[[pc.Report], None]] = (),
    progress: Progress = lambda *_: None,
) -> Distillation:
    """Learn an HMM of `samples` in the run folder `out`. The same call goes on from where it stopped.

    The last `held_out` samples choose the best epoch, and are scored. With `fresh`, each epoch after the first draws
    that many new ones. `iterations` are those of k-means. `dtype` is for k-means and the language model.
    """
    pc.require_counts(states=(states, 2), epochs=(epochs, 1), fresh=(fresh, 1), held_out=(held_out, 1))
    pc.require_counts(iterations=(iterations, 0), batch_size=(batch_size, 1), seed=(seed, 0))
    samples, precision = open_samples(samples), models.dtype_of(dtype)
    kept = _kept_rows(samples, held_out)
    settings = {"states": states, "epochs": epochs, "fresh": fresh, "held_out": len(samples) - kept, "seed": seed}
    settings |= {"iterations": iterations, "batch_size": batch_size, "keep_epochs": keep_epochs}
    options = {name: None if value is None else int(value) for name, value in settings.items()}
    recorded = options | {"step": float(step), "smoothing": float(smoothing), "samples": _identity(samples)}
    folder = pc.RunFolder(out, recorded, overwrite, results=(ABOUT, START, start.CENTRES))
    folder.check()
    with pc.using_workers(workers, device=None if isinstance(workers, pc.Workers) else device) as team:
        if overwrite or not is_run(folder.path):
            drawn = FreshSamples(samples, fresh, seed, team, device, dtype) if fresh else None
            stored, started = (len(samples) + (fresh or 0)) * samples.length, (folder.path / START).exists()
            copies = epochs * keep_epochs
            require_room(states, samples.vocabulary, stored, folder.path, team, device, copies - 3 * started)
            train, valid = read_tokens(samples, 0, kept), read_tokens(samples, kept, len(samples))
            em = language_em(
                train,
                samples,
                states=states,
                epochs=epochs,
                fresh=fresh,
                batch_size=batch_size,
                step=step,
                smoothing=smoothing,
            )
            with folder.claim({}):
                _tidy(folder, fresh_start=overwrite)
                if not (folder.path / START).exists():
                    points, shown = Points(samples, kept, device, precision), partial(progress, "Clustering")
                    clusters = start.clustered(points, states - 1, iterations, seed, folder.path, team, shown)
                    pc.save(_first_circuit(states, points, clusters, em), folder.path / START)
            # Until there is a checkpoint, `fit` has only to add its own options to those that are recorded.
            folder = pc.RunFolder(out, recorded, overwrite=not folder.checkpoint.exists())
            keeping = [partial(_keep_epoch, samples, folder.path)] * keep_epochs
            circuit = pc.fit(
                pc.load(folder.path / START),
                train,
                valid,
                optimizer=em,
                epochs=epochs,
                fresh=partial(drawn.rows, progress=partial(progress, "Sampling")) if drawn else None,
                seed=seed,
                workers=team,
                callbacks=[*keeping, *callbacks],
                progress=partial(progress, "Training"),
                run=folder,
            )
            (hmm := _described(circuit, samples)).describe(folder.path)
        else:
            hmm, folder.resumed_from_step = load_run(folder.path), folder.read_history()[-1]["step"]
        for used in folder.path / START, folder.path / start.CENTRES, folder.checkpoint:
            used.unlink(missing_ok=True)
        found = score(hmm, samples, first=kept, workers=team)
    return Distillation(hmm, found, folder.read_history(), folder.resumed_from_step)


def _kept_rows(samples: Samples, held_out: int | None) -> int:
    """How many samples are trained on."""
    require_chain(samples)
    if not samples.hidden_shards:
        raise pc.InputError(
            f"{samples.path} has no hidden vectors to start from. Repeat its `pccore language sample` command "
            "with --hidden 20000."
        )
    held_out = held_out or max(1, min(len(samples) // 10, max(2000, len(samples) // 200)))
    if held_out >= len(samples):
        raise pc.InputError(
            f"{samples.path} has {len(samples):,} sequences, and holding out {held_out:,} leaves none to train on. "
            "Draw more, or hold out fewer."
        )
    return len(samples) - held_out


def _identity(samples: Samples) -> str:
    facts = [samples.weights, samples.fingerprint, samples.seed, samples.prompts, samples.hidden_shards]
    checksum = zlib.crc32(samples.tokens(0).data, zlib.crc32(repr(facts).encode()))
    return f"{len(samples):,} sequences with the checksum {checksum:08x}"


def _tidy(folder: pc.RunFolder, fresh_start: bool) -> None:
    """A kill leaves half-written files, which are as large as the model."""
    for stale in [*folder.path.rglob(".partial-*"), *[folder.path / EPOCHS] * fresh_start]:
        if stale.is_dir():
            shutil.rmtree(stale)
        else:
            stale.unlink(missing_ok=True)


def _first_circuit(states: int, points: Points, clusters: list[np.ndarray], em: LanguageEM) -> pc.Circuit:
    circuit = start.blank(states, points.samples)
    return em.update(circuit, pc.Step(start.counted(circuit, points, clusters), 1.0, points.rows, 1.0), None)[0]


def _described(circuit: pc.Circuit, samples: Samples) -> Distilled:
    return Distilled(circuit, samples.language_model, samples.fingerprint, samples.eos)


def _keep_epoch(samples: Samples, folder: Path, report: pc.Report) -> None:
    _described(report.circuit, samples).save(folder / EPOCHS / str(report.epoch), overwrite=True)
