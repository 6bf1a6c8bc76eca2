"""Writing any loop's state to a run folder, by the clock and when the loop is interrupted."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np

from pccore.errors import InputError
from pccore.storage.events import checkpointed
from pccore.storage.model import read_arrays, write_arrays
from pccore.storage.run import RunFolder

INTERVAL = 30.0  # Seconds between checkpoints,
SPACING = 20  # or so many times as long as one takes to write, if that is longer.

Snapshot = tuple[Mapping[str, np.ndarray], dict[str, Any]]  # Arrays, and what is fit for JSON.


class Snapshots:
    """In a `with` statement, it writes the state that was noted last if an exception passes."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self._due = folder, time.monotonic() + INTERVAL
        self._unwritten: Callable[[], Snapshot] | None = None

    def read(self) -> Snapshot | None:
        return read_arrays(self.folder.checkpoint, "checkpoint") if self.folder.checkpoint.exists() else None

    def note(self, state: Callable[[], Snapshot] | None) -> None:
        """`state` is called only to be written. None says that it is changing, and must not be."""
        self._unwritten = state
        if time.monotonic() >= self._due:
            self.write()

    def write(self) -> None:
        if self._unwritten:
            began = time.monotonic()
            write_arrays(self.folder.checkpoint, "checkpoint", *self._unwritten(), overwrite=True)
            self._unwritten = None
            checkpointed()
            self._due = (now := time.monotonic()) + max(INTERVAL, SPACING * (now - began))

    def discard(self) -> None:
        """For a state that is not worth going on from."""
        self._unwritten = None
        self.folder.checkpoint.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            with suppress(InputError):
                self.write()
