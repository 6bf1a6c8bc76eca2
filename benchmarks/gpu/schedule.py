"""Many processes set up and compile at once. Each waits for its share of GPU memory, and is timed alone.

While one is timed the others are suspended. A lock would not do: compiling needs the GPU too, and takes far longer.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.processes import THREAD_VARIABLES
from benchmarks.settings import ROOT

FOR_MEMORY, FOR_TURN = "waiting for memory", "waiting for its turn"
SETTING_UP, WARMING_UP, TIMING, ENDING = "setting up", "warming up", "timing", "ending"


class Client:
    """A job's end. It speaks by rewriting its record, and is told to go on by a line on its input."""

    def __init__(self, path: Path) -> None:
        self.path, self.record = path, {"stage": SETTING_UP}

    def note(self, **facts: Any) -> None:
        self.record |= facts
        self.path.with_suffix(".new").write_text(json.dumps(self.record))
        self.path.with_suffix(".new").replace(self.path)

    def wait_for_memory(self, size: float) -> None:
        self._wait(stage=FOR_MEMORY, expected_bytes=size)

    @contextmanager
    def alone(self) -> Iterator[None]:
        self._wait(stage=FOR_TURN)
        yield
        self.note(stage=ENDING)

    def _wait(self, **facts: Any) -> None:
        self.note(**facts)
        if not sys.stdin.readline():
            sys.exit("The benchmark has ended.")


@dataclass(eq=False)
class Job:
    command: list[str]
    path: Path  # Of its record. Its output goes beside it.
    record: dict[str, Any] = field(default_factory=dict)
    spent: dict[str, float] = field(default_factory=dict)  # Seconds in each stage, while not suspended.
    stage: str = SETTING_UP
    held: float = 0  # Bytes.
    greedy: bool = False  # It ran out of memory beside others, so it now asks for all.
    process: Any = None

    def start(self) -> None:
        self.record, self.spent, self.stage, self.held = {}, {}, SETTING_UP, 0
        self.path.unlink(missing_ok=True)
        paths = filter(None, [str(ROOT), str(ROOT / "pipelines"), os.environ.get("PYTHONPATH")])
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1") | {"PYTHONPATH": os.pathsep.join(paths)}
        with self.path.with_suffix(".log").open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(self.command, env=environment, bufsize=0, process_group=0, **pipes)

    def read(self) -> None:
        with suppress(FileNotFoundError):
            record = json.loads(self.path.read_text())
            if record["stage"] != self.record.get("stage"):
                self.stage = record["stage"]
            self.record = record

    def allow(self, stage: str) -> None:
        self.stage = stage
        with suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def end(self) -> None:
        self.send(signal.SIGKILL)
        self.process.communicate()

    def output(self) -> str:
        return self.path.with_suffix(".log").read_text(errors="replace")


@dataclass
class Schedule:
    most: int  # Processes at work.
    memory: float
    deadline: float  # Seconds for everything...
    preparing: float = 240  # ...for one job's set-up and warm-up...
    timing: float = 45  # ...and for its turn.

    def run(self, jobs: list[Job], ended: Callable[[Job, str | None], None]) -> None:
        """`ended` is told of each job once, with its error if it had one."""
        pending, live, began = list(jobs), [], time.monotonic()
        timed, then = None, began
        try:
            while (pending or live) and then - began < self.deadline:
                time.sleep(0.02)
                elapsed, then = time.monotonic() - then, time.monotonic()
                for job in [timed] if timed else list(live):
                    job.spent[job.stage] = job.spent.get(job.stage, 0) + elapsed
                    status = job.process.poll()
                    job.read()
                    if status is None and not self._late(job):
                        continue
                    job.end()
                    live.remove(job)
                    if status and job.held < self.memory and not job.greedy and _lacked_memory(job):
                        job.greedy = True
                        pending.append(job)
                    else:
                        ended(job, _error(job, status))
                if timed and timed in live and timed.stage == TIMING:
                    continue
                timed = next((job for job in live if job.stage == FOR_TURN), None)
                for job in live:
                    job.send(signal.SIGSTOP if timed and job is not timed else signal.SIGCONT)
                if timed:
                    timed.allow(TIMING)
                else:
                    self._admit(pending, live)
        finally:
            for job in live:
                job.end()
        for job in live + pending:
            ended(job, f"the run's {self.deadline:g} s were over while it was {job.stage if job in live else 'queued'}")

    def _admit(self, pending: list[Job], live: list[Job]) -> None:
        for job in live:
            if job.stage == FOR_MEMORY:
                size = self.memory if job.greedy else min(job.record["expected_bytes"], self.memory)
                if size + sum(other.held for other in live) <= self.memory:
                    job.held = size
                    job.allow(WARMING_UP)
        while pending and len(live) < 2 * self.most and sum(job.stage != FOR_MEMORY for job in live) < self.most:
            pending[0].start()
            live.append(pending.pop(0))

    def _late(self, job: Job) -> bool:
        prepared = sum(job.spent.get(stage, 0) for stage in (SETTING_UP, WARMING_UP))
        return prepared > self.preparing or max(job.spent.get(stage, 0) for stage in (TIMING, ENDING)) > self.timing


def _lacked_memory(job: Job) -> bool:
    return any(sign in job.output() for sign in ("out of memory", "ALLOC_FAILED"))


def _error(job: Job, status: int | None) -> str | None:
    if status is None:
        return f"it took too long {job.stage}"
    lines = job.output().strip().splitlines()
    causes = [line for line in lines if "Error" in line.partition(":")[0] and line[0] != " "]
    return (causes or lines or [f"exit status {status}"])[-1][:300] if status else None
