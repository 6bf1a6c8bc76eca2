"""What a second worker gains on a whole job."""

import tempfile
import time
from collections.abc import Iterator

from benchmarks.processes import probe
from benchmarks.sections.common import SCALING
from benchmarks.settings import Settings
from benchmarks.tables import SECONDS, TIMES, Figure, Row, Table

JOBS = (16, 2, True, 130), (32, 2, False, 65), (32, 256, False, 65)  # States, categories, one batch, and seconds.
NOTE = (
    "Wall time of a fresh process that starts its workers, loads a circuit and rows, and calls `pc.fit` with the "
    "default optimizer, on all rows at once or in its default batches. "
    "Imports and Ray's start and end count. Each worker has one thread. The target is for jobs that take "
    "one worker a minute or more. The difference is between the two runs' last log-likelihoods, relative."
)


def tables(settings: Settings) -> Iterator[Table]:
    yield Table("Workers", NOTE, [_job(settings, *job) for job in JOBS if job[1] in settings.categories])


def _job(settings: Settings, states: int, categories: int, whole: bool, seconds: int) -> Row:
    variables, rows, aim = (40, 2000, 0.2) if settings.quick else (805, 100_000, seconds)
    times, scores = [], []
    with tempfile.TemporaryDirectory() as folder:
        job = probe("jobs.prepare", folder, variables, states, categories, rows, whole, aim)
        for workers in (1, 2):
            start = time.perf_counter()
            scores.append(probe("jobs.train", folder, job["epochs"], job["batch"], workers))
            times.append(time.perf_counter() - start)
    return {
        "Categories": categories,
        "Rows": Figure(rows),
        **{name.capitalize(): Figure(value) for name, value in job.items()},
        "One worker": Figure(times[0], SECONDS),
        "Two workers": Figure(times[1], SECONDS),
        "Speed-up": Figure(times[0] / times[1], TIMES, must=SCALING),
        "Difference": Figure(abs(scores[1] / scores[0] - 1), "{:.0e}"),
    }
