"""`status.json`: the vitals of the process that works in a folder, and their history. See docs/formats.md."""

import json
import os
import socket
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path
from pccore.storage.objects import read_object, url_of
from pccore.storage.vitals import Reading, beating

VERSION = 1
STATUS_NAME = "status.json"
MOST_READINGS = 256
# As in cluster/prometheus/alerts.yml.
VANISHED_SECONDS = 120
STALLED_SECONDS = 1800


def keeping_status(folder: Path) -> AbstractContextManager[None]:
    """For whoever holds the folder. The history of earlier sittings is continued."""
    history: list[Reading] = []
    with suppress(InputError):
        history = read_status(folder)["history"]

    def write(reading: Reading, state: str) -> None:
        history[:] = [*_thinned(history), {name: value for name, value in reading.items() if name != "workers"}]
        content = {"format": "pccore-status", "version": VERSION, "state": state}
        content |= {"host": socket.gethostname(), "pid": os.getpid(), "latest": reading, "history": history}
        # A status that cannot be written must not end the work.
        with suppress(InputError), atomic_path(folder / STATUS_NAME, overwrite=True) as temporary:
            temporary.write_text(json.dumps(content), "utf-8")

    return beating(write)


def read_status(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """`state` is running, stalled, vanished, finished, stopped or failed."""
    path = f"{url}/{STATUS_NAME}" if (url := url_of(folder)) else Path(folder) / STATUS_NAME
    content = read_object(str(path)) if url else None
    try:
        stored = json.loads(content or Path(path).read_bytes())
        if stored["format"] != "pccore-status":
            raise ValueError
        if stored["version"] == VERSION:
            found = {name: stored[name] for name in ("host", "pid", "latest")}
            return {"state": _judged(stored["state"], found["latest"]), **found, "history": list(stored["history"])}
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give the --out of a training, sampling or simulation "
            "that has read its data."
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
