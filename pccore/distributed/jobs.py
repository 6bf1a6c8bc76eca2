"""Ray's Jobs API, with deadlines and plain errors."""

import logging
import os
import re
import secrets
import shlex
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pccore.distributed.embedded import QUIET
from pccore.distributed.interface import WorkerError
from pccore.distributed.session import environment, forget_token
from pccore.errors import InputError

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
REQUEST_SECONDS = 5, 60  # To connect, and to answer.
POLL_SECONDS = 1.0
SILENCE_SECONDS = 60  # That a follower puts up with.
STOP_SECONDS = 120  # For a checkpoint after SIGTERM. Ray's own 3 s are too few.
FORWARDED = "PCCORE_TRANSPORT", "PCCORE_PATIENCE", "PCCORE_WORKER_MEMORY"


@dataclass(frozen=True)
class Job:
    job: str
    state: str  # pending, running, succeeded, failed or stopped.
    exit_status: int | None
    command: str
    started: float | None
    ended: float | None
    message: str

    @property
    def over(self) -> bool:
        return self.exit_status is not None

    @staticmethod
    def of(details: Any) -> "Job":
        state, code = details.status.value.lower(), details.driver_exit_code or 1
        statuses = {"succeeded": 0, "failed": code if code > 0 else 128 - code, "stopped": 128 + signal.SIGTERM}
        command = (details.metadata or {}).get("command", details.entrypoint)
        started, ended = (moment / 1000 if moment else None for moment in (details.start_time, details.end_time))
        message = (details.message or "").partition(", last available logs")[0]
        return Job(details.submission_id, state, statuses.get(state), command, started, ended, message)


class Jobs:
    """The jobs of the cluster whose dashboard is at `address`. The token is found as Ray finds it."""

    def __init__(self, address: str | None = None) -> None:
        self.address = _url(address or os.environ.get("RAY_API_SERVER_ADDRESS") or DEFAULT_ADDRESS)
        # Either variable would win over the address that Ray's client is given.
        with environment(QUIET | {"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}):
            try:
                with self._asking():
                    self._client = _client(self.address)
            except WorkerError as error:
                raise InputError(f"{error} Give the address of Ray's dashboard (port 8265), or tunnel to it.") from None

    def submit(self, name: str, arguments: Sequence[str], shown: str, code: Path | None, gpus: int = 0) -> str:
        """Start `pccore ARGUMENTS` on the cluster, with the packages in the archive `code` ahead of its own."""
        variables = {name: os.environ[name] for name in FORWARDED if name in os.environ}
        settings: dict[str, Any] = {"env_vars": variables | {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}}
        with self._asking():
            return self._client.submit_job(
                entrypoint=f"exec python -P -m pccore {shlex.join(arguments)}",
                submission_id=f"{name}-{secrets.token_hex(3)}",
                runtime_env=settings | ({"working_dir": str(code)} if code else {}),
                metadata={"command": shown},
                entrypoint_num_gpus=gpus or None,
            )

    def nodes(self) -> list[dict[str, float]]:
        """The resources of each live node."""
        with self._asking():
            response = self._client._do_request("GET", "/api/v0/nodes", params={"limit": 10_000})
            response.raise_for_status()
            nodes = response.json()["data"]["result"]["result"]
        return [node["resources_total"] for node in nodes if node["state"] == "ALIVE"]

    def all(self) -> list[Job]:
        with self._asking():
            found = [Job.of(details) for details in self._client.list_jobs() if details.submission_id]
        return sorted(found, key=lambda job: job.started or 0)

    def get(self, job: str) -> Job:
        with self._asking(job):
            return Job.of(self._client.get_job_info(job))

    def logs(self, job: str) -> str:
        with self._asking(job):
            return self._client.get_job_logs(job)

    def follow(self, job: str, seconds: float = float("inf")) -> Iterator[str]:
        """The lines of a job's log as they come, until the job is over or `seconds` have passed."""
        shown, deadline, heard = 0, time.monotonic() + seconds, time.monotonic()
        while True:
            try:
                over, log = self.get(job).over, self.logs(job)
            except WorkerError:
                if time.monotonic() > min(heard + SILENCE_SECONDS, deadline):
                    raise
                time.sleep(POLL_SECONDS)
                continue
            heard = time.monotonic()
            *lines, unfinished = log.split("\n")
            yield from lines[shown:] + [unfinished] * bool(over and unfinished)
            shown = len(lines)
            if over or time.monotonic() > deadline:
                return
            time.sleep(POLL_SECONDS * min(1 + len(log) / 1e6, 30))  # Each request brings the whole log.

    def stop(self, job: str) -> Job:
        """Waits while the job writes its checkpoint."""
        with self._asking(job):
            self._client.stop_job(job)
        for _ in self.follow(job, STOP_SECONDS + 30):
            pass
        if not (found := self.get(job)).over:
            raise WorkerError(f"The job {job} was told to stop, but is still {found.state}. See `pccore job logs`.")
        return found

    @contextmanager
    def _asking(self, job: str | None = None) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        unknown = InputError(f"The cluster at {self.address} has no job {job!r}. `pccore job list` shows its jobs.")
        if job is not None and not re.fullmatch(r"\w[\w.-]*", job):
            raise unknown
        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"Ray at {self.address} needs its token, and got none or a wrong one. "
                "Name the file that holds it in RAY_AUTH_TOKEN_PATH."
            ) from None
        except (OSError, RuntimeError, KeyError) as error:
            if job is not None and "status code 404" in str(error):
                raise unknown from None
            raise WorkerError(f"No answer from Ray's Jobs API at {self.address}: {str(error).rstrip('.')}.") from None


def _url(address: str) -> str:
    url = address if "://" in address else f"http://{address}"
    # For any other scheme, Ray would import a module of that name.
    if not url.startswith(("http://", "https://")):
        raise InputError(f"The address is {address!r}. Give that of Ray's dashboard, like {DEFAULT_ADDRESS}.")
    return url.rstrip("/")


def _client(address: str) -> Any:
    from ray.job_submission import JobSubmissionClient

    class WithDeadlines(JobSubmissionClient):
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            return super()._do_request(*arguments, timeout=REQUEST_SECONDS, **options)

    for chatty in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    forget_token()
    return WithDeadlines(address)
