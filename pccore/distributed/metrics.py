"""The driver's vitals as Ray metrics. Prometheus sees them as `ray_pccore_*`."""

import os
import socket

from ray.util.metrics import Counter, Gauge

from pccore.storage.vitals import Reading

# By the name in a reading: the metric's name, and its description.
GAUGES = {
    "time": ("heartbeat_timestamp_seconds", "When the driver last reported."),
    "last_progress": ("last_progress_timestamp_seconds", "When the work last advanced."),
    "checkpoint_age": ("checkpoint_age_seconds", "Seconds since the last checkpoint."),
    "done": ("work_done", "Work done in this phase."),
    "total": ("work_planned", "All the work of this phase, or 0 if that is not known."),
    "epoch": ("epoch", "Epochs finished."),
    "train_log_likelihood": ("train_log_likelihood", "Of the last epoch, in nats a row."),
    "valid_log_likelihood": ("valid_log_likelihood", "After the last epoch, in nats a row."),
    "edges": ("edges", "The circuit's sum edges."),
    "rows_per_second": ("rows_per_second", "Rows that the workers went through."),
    "reduced_bytes": ("reduced_bytes", "Bytes of flows that have left the workers."),
    "recoveries": ("recoveries", "Times that lost workers were made up for."),
}
WORKER_GAUGES = {
    "compute_seconds": ("worker_compute_seconds", "Time that a worker has spent computing."),
    "waiting_seconds": ("worker_waiting_seconds", "Time that a worker has spent waiting within steps."),
}


class Metrics:
    """Totals are gauges too: Ray cannot start a counter at zero, and keeps every counter for the life of the node."""

    def __init__(self, run: str) -> None:
        self._tags = {"run": _label(run), "process": _label(f"{socket.gethostname()}:{os.getpid()}")}
        self._gauges = {key: self._gauge(*about) for key, about in GAUGES.items()}
        self._worker_gauges = {key: self._gauge(*about, "worker") for key, about in WORKER_GAUGES.items()}
        self._phase = self._gauge("phase", "1 for the present phase.", "phase")
        self._last_phase: str | None = None
        self._ended = Counter("pccore_ended", "1 once the work has finished, or was told to stop.", tuple(self._tags))

    def publish(self, reading: Reading, state: str) -> None:
        if "last_checkpoint" in reading:
            reading = reading | {"checkpoint_age": reading["time"] - reading["last_checkpoint"]}
        for key in reading.keys() & self._gauges.keys():
            self._gauges[key].set(reading[key])
        for worker in reading["workers"]:
            for key, gauge in self._worker_gauges.items():
                gauge.set(worker[key], {"worker": str(worker["worker"])})
        if self._last_phase not in (None, phase := _label(reading["phase"])):
            self._phase.set(0, {"phase": self._last_phase})
        self._phase.set(1, {"phase": phase})
        self._last_phase = phase
        if state in ("finished", "stopped"):
            self._ended.inc(1, self._tags)

    def _gauge(self, name: str, description: str, *tags: str) -> Gauge:
        return Gauge(f"pccore_{name}", description, (*self._tags, *tags)).set_default_tags(self._tags)


def _label(text: str) -> str:
    """Ray takes only ASCII."""
    return text.encode("ascii", "backslashreplace").decode()
