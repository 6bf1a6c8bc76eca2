"""`status.json`: the vitals of the process that works in a folder, and their history. See docs/formats.md."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path
from pccore.storage.vitals import beating, vitals

VERSION = 1
STATUS_NAME = "status.json"
MOST_READINGS = 256


@contextmanager
def keeping_status(folder: Path) -> Iterator[None]:
    """For whoever holds the folder. The history of earlier sittings is continued."""
    history: list[dict[str, Any]] = []
    with suppress(InputError):
        history = read_status(folder)["history"]

    def write(reading: dict[str, Any], state: str = "running") -> None:
        history[:] = [*_thinned(history), {name: value for name, value in reading.items() if name != "workers"}]
        content = {"format": "pccore-status", "version": VERSION, "state": state, "command": vitals.command}
        content |= {"host": socket.gethostname(), "pid": os.getpid(), "latest": reading, "history": history}
        # A status that cannot be written must not end the work.
        with suppress(InputError), atomic_path(folder / STATUS_NAME, overwrite=True) as temporary:
            temporary.write_text(json.dumps(content), "utf-8")

    state = "failed"
    try:
        with beating(write):
            yield
        state = "finished"
    except KeyboardInterrupt:
        state = "stopped"
        raise
    finally:
        write(vitals.read(), state)


def read_status(folder: Path) -> dict[str, Any]:
    path = folder / STATUS_NAME
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). Give the --out of a long command that has begun.") from None
    if not isinstance(stored, dict) or stored.get("format") != "pccore-status":
        raise InputError(f"pccore did not write {path}. Give the --out of a long command.")
    if stored.get("version") != VERSION:
        raise InputError(f"{path} has format version {stored.get('version')}. Upgrade pccore to read it.")
    return stored


def _thinned(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Once it is full, it loses the reading whose neighbours are closest, and so stays spread over the whole run."""
    if len(history) < MOST_READINGS:
        return history
    crowded = min(range(1, len(history) - 1), key=lambda i: history[i + 1]["time"] - history[i - 1]["time"])
    return history[:crowded] + history[crowded + 1 :]
