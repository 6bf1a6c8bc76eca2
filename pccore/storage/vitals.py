"""How this process's long work is going. Anything reports here, cheaply; the run folder and Ray's metrics read it."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

BEAT_SECONDS = 5.0


class Vitals:
    """Times are seconds since 1970. Totals count from `start`."""

    def __init__(self) -> None:
        self.start("python", "python")

    def start(self, command: str, name: str) -> None:
        """`name` tells this work from others on a cluster."""
        self.command, self.name = command, name
        self._workers: dict[int, tuple[float, float]] = {}
        self._values: dict[str, Any] = {"phase": "Starting", "done": 0, "total": 0, "last_progress": time.time()}
        self._values |= {"rows": 0, "reduced_bytes": 0, "recoveries": 0}

    def phase(self, name: str) -> None:
        """A few words, with no figures in them."""
        if name != self._values["phase"]:
            self._values.update(phase=name, done=0, total=0, last_progress=time.time())

    def progress(self, done: int, total: int) -> None:
        self._values.update(done=done, total=total, last_progress=time.time())

    def batch(self, rows: int) -> None:
        self._values.update(rows=self._values["rows"] + rows, last_progress=time.time())

    def epoch(self, epoch: int, train: float, valid: float | None, edges: int) -> None:
        self._values.update(epoch=epoch, train_log_likelihood=train, valid_log_likelihood=valid, edges=edges)

    def worked(self, worker: int, computing: float, waiting: float) -> None:
        """Seconds of one step or block."""
        computed, waited = self._workers.get(worker, (0.0, 0.0))
        self._workers[worker] = computed + computing, waited + max(waiting, 0.0)

    def reduced(self, size: int) -> None:
        self._values["reduced_bytes"] += size

    def recovered(self, cause: str) -> None:
        self._values.update(recoveries=self._values["recoveries"] + 1, last_recovery=cause)

    def checkpointed(self) -> None:
        self._values["last_checkpoint"] = time.time()

    def read(self) -> dict[str, Any]:
        """Fit for JSON. Any thread may call it."""
        values = {name: value for name, value in self._values.copy().items() if value not in (None, -math.inf)}
        workers = [
            {"worker": worker, "compute_seconds": computed, "waiting_seconds": waited}
            for worker, (computed, waited) in sorted(self._workers.copy().items())
        ]
        return {"time": time.time(), **values, "workers": workers}


vitals = Vitals()


@contextmanager
def beating(listener: Callable[[dict[str, Any]], None]) -> Iterator[None]:
    """Give `listener` a reading now and, from a thread, every few seconds. Each has the rate since the one before."""
    over, last = threading.Event(), vitals.read()

    def beat() -> None:
        nonlocal last
        while not over.wait(BEAT_SECONDS):
            before, last = last, vitals.read()
            listener(last | {"rows_per_second": max(last["rows"] - before["rows"], 0) / BEAT_SECONDS})

    listener(last)
    thread = threading.Thread(target=beat, name="pccore-vitals", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
