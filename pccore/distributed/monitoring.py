"""Showing long work on Ray's dashboard, and in its metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pccore.distributed.placement import share_of_cores
from pccore.distributed.session import Session
from pccore.storage.vitals import beating


@dataclass(frozen=True)
class Dashboard:
    url: str
    token: Path  # The file that holds it.


@contextmanager
def monitored(run: str, address: str | None = None, workers: int = 1) -> Iterator[Dashboard | None]:
    """Publish this process's progress as Ray metrics, labelled `run`.

    They go to the Ray that is already initialised, or the one at `address`. Else an embedded Ray starts, with a
    dashboard, which is yielded; `workers` says how many to expect. Workers that are started inside use the same Ray.
    """
    with Session.using(address, workers, share_of_cores(workers), dashboard=True) as session:
        from pccore.distributed.metrics import Metrics

        with beating(Metrics(run).publish):
            url = session.embedded and session.embedded.dashboard
            yield Dashboard(url, session.embedded.token) if session.embedded and url else None
