"""What long work tells whoever is watching. It imports nothing heavy, and costs nothing without a listener."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Worked:
    """A batch, several training steps or a mapped block is done."""

    rows: int  # 0 for a block.
    seconds: float  # By the driver's clock. A worker waited for what it did not spend computing.
    computing: dict[int, float]  # Seconds, by worker. For a GPU in this process, only the time to launch the work.
    reduced: int = 0  # Bytes of flows that left the workers.


@dataclass(frozen=True)
class Recovered:
    """Workers were lost, and the work goes on."""

    cause: str
    workers: int  # How many there are now.


@dataclass(frozen=True)
class Checkpointed:
    """What has been done so far would now survive the driver."""


@dataclass(frozen=True)
class Trained:
    """An epoch has ended."""

    record: dict[str, float | None]  # As in the run's history.


@dataclass(frozen=True)
class Progressed:
    """A phase has begun, or advanced."""

    phase: str
    done: int = 0
    total: int = 0  # 0 if it is not known.


Event = Progressed | Worked | Recovered | Checkpointed | Trained

_listeners: list[Callable[[Event], object]] = []


def announce(event: Event) -> None:
    for listener in _listeners:
        listener(event)


@contextmanager
def listening(listener: Callable[[Event], object]) -> Iterator[None]:
    """The listener is called on the thread that does the work, so it must be quick."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def checkpointed() -> None:
    """Tell the status and the metrics that the work so far is safe."""
    announce(Checkpointed())
