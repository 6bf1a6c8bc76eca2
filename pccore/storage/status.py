"""`status.json`: the vitals of the process that works in a folder, and their history. See docs/formats.md."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path, remove
from pccore.storage.objects import read_object, url_of
from pccore.storage.vitals import Reading, beating

VERSION = 1
STATUS_NAME = "status.json"
UNFINISHED = ".unfinished"  # After the name of an output, it names the folder that holds the work on it.
MOST_READINGS = 256
# As in cluster/prometheus/alerts.yml.
VANISHED_SECONDS = 120
STALLED_SECONDS = 1800

_kept: list[Path] = []  # The folders in which this process keeps a status.
_hidden: list[Path] = []  # The files that stand in while there is no such folder.


@contextmanager
def keeping_status(folder: Path) -> Iterator[None]:
    """For whoever holds the folder. The history of earlier sittings is continued."""
    history: list[Reading] = []
    with suppress(InputError):
        history = _read(folder / STATUS_NAME)["history"]
    _kept.append(folder)
    try:
        for path in _hidden:
            remove(path)
        with beating(partial(_write, folder / STATUS_NAME, history)):
            yield
    finally:
        _kept.remove(folder)


@contextmanager
def keeping_status_beside(out: Path) -> Iterator[None]:
    """For a command while it holds no folder: a hidden file, which only a kill leaves. Quick work writes none."""
    path, beats = _beside(out), count()
    history: list[Reading] = []

    def report(reading: Reading, state: str) -> None:
        if _kept or state != "running":
            remove(path)
        elif next(beats):
            _write(path, history, reading, state)

    _hidden.append(path)
    try:
        with beating(report):
            yield
    finally:
        _hidden.remove(path)


def read_status(out: str | os.PathLike[str]) -> dict[str, Any]:
    """Of the work on an output. `state` is running, stalled, vanished, finished, stopped or failed."""
    if url := url_of(out):
        return _read(f"{url}/{STATUS_NAME}")
    own, unfinished = Path(out, STATUS_NAME), Path(f"{out}{UNFINISHED}", STATUS_NAME)
    paths = [path for path in (own, unfinished, _beside(Path(out))) if os.path.exists(path)]
    return max(map(_read, paths or [own]), key=lambda status: status["latest"]["time"])


def _beside(out: Path) -> Path:
    folder, name = os.path.split(os.path.abspath(out))
    return Path(folder, f".{name}.{STATUS_NAME}")


def _write(path: Path, history: list[Reading], reading: Reading, state: str) -> None:
    history[:] = [*_thinned(history), {name: value for name, value in reading.items() if name != "workers"}]
    content = {"format": "pccore-status", "version": VERSION, "state": state}
    content |= {"host": socket.gethostname(), "pid": os.getpid(), "latest": reading, "history": history}
    # A status that cannot be written must not end the work.
    with suppress(InputError), atomic_path(path, overwrite=True) as temporary:
        temporary.write_text(json.dumps(content), "utf-8")


def _read(path: str | Path) -> dict[str, Any]:
    content = read_object(str(path)) if url_of(path) else None
    try:
        stored = json.loads(content or Path(path).read_bytes())
        if stored["format"] != "pccore-status":
            raise ValueError
        if stored["version"] == VERSION:
            found = {name: stored[name] for name in ("host", "pid", "latest")}
            return {"state": _judged(stored["state"], found["latest"]), **found, "history": list(stored["history"])}
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give a run folder, or the --out of a command that is under way."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or pccore did not write it. Give the --out of a long command.") from None
    raise InputError(f"{path} has format version {stored['version']}. Upgrade pccore to read it.")


def _judged(state: str, latest: Reading) -> str:
    if state == "running" and time.time() - latest["time"] > VANISHED_SECONDS:
        return "vanished"
    if state == "running" and latest["time"] - latest["last_progress"] > STALLED_SECONDS:
        return "stalled"
    return state


def _thinned(history: list[Reading]) -> list[Reading]:
    """Once it is full, it loses the reading whose neighbours are closest, and so stays spread over the whole run."""
    if len(history) < MOST_READINGS:
        return history
    crowded = min(range(1, len(history) - 1), key=lambda i: history[i + 1]["time"] - history[i - 1]["time"])
    return history[:crowded] + history[crowded + 1 :]
