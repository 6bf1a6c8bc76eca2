"""`pccore job`."""

from __future__ import annotations

import shlex
import tempfile
from dataclasses import asdict
from datetime import datetime
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from pccore.cli.declaring import command, command_group
from pccore.cli.output import Result, facts, note, table, tell
from pccore.cli.parsed import Parsed, parse
from pccore.cli.plugins import ENTRY_POINTS
from pccore.cli.running import READY, Line, Retries, require_fit_for_a_job, run
from pccore.errors import InputError

if TYPE_CHECKING:
    from pccore.distributed.jobs import Job, Jobs

START_SECONDS = 300

Cluster = Annotated[
    str | None,
    Option("--address", metavar="URL", help="Ray's dashboard. Else RAY_API_SERVER_ADDRESS, or http://127.0.0.1:8265."),
]
Name = Annotated[str, Argument(metavar="JOB", help="As `submit` and `list` print it.")]

job = command_group("Run commands on a Ray cluster, and look after them.")


@command(job)
def submit(
    context: Context,
    line: Line,
    address: Cluster = None,
    wait: Annotated[bool, Option("--wait", help="Show the log, and end with the command's exit status.")] = False,
    retries: Retries = 0,
    folder: Annotated[
        Path | None,
        Option("--folder", metavar="FOLDER", help="Where relative paths start on the cluster. By default, as here."),
    ] = None,
    ship: Annotated[bool, Option("--ship/--no-ship", help="Send this pccore, or use the cluster's.")] = True,
) -> Result:
    """Start a command on a cluster. Its code and options are sent; its data must be there already.

    \b
    Example:
      pccore job submit --retries 3 -- train /shared/train.zarr --out /shared/run --device cuda
    """
    from pccore.distributed.shipping import pack_code

    work = parse(context, line)
    require_fit_for_a_job(work, retries)
    jobs = _jobs(address)
    gpus = _driver_gpus(work, jobs.nodes())
    arguments = ["job", "run", f"--retries={retries}", f"--folder={(folder or Path()).absolute()}", "--", *work.line]
    with tempfile.TemporaryDirectory() as temporary:
        if code := Path(temporary, "code.zip") if ship else None:
            pack_code(code, list(entry_points(group=ENTRY_POINTS, name=work.names[0])))
        name = jobs.submit("-".join(work.names), arguments, shlex.join(work.line), code, gpus)
    tell(f"Submitted {name}. If this command ends, the job goes on until `pccore job stop {name}`.")
    return _followed(jobs, name) if wait else _started(jobs, name)


@command(job, "list")
def list_jobs(address: Cluster = None) -> Result:
    """List a cluster's jobs, oldest first.

    \b
    Example:
      pccore job list --address http://127.0.0.1:8265
    """
    found = _jobs(address).all()
    rows = [(each.job, each.state, _moment(each.started), each.command) for each in found]
    return Result({"jobs": list(map(asdict, found))}, table([("job", "state", "started", "command"), *rows]))


@command(job)
def status(name: Name, address: Cluster = None) -> Result:
    """Show a job's state. If it failed or was stopped, so says the exit status.

    \b
    Example:
      pccore job status train-3fa2c1
    """
    return _result(_jobs(address).get(name))


@command(job)
def logs(
    name: Name,
    address: Cluster = None,
    follow: Annotated[bool, Option("--follow", help="Go on as `submit --wait` does.")] = False,
) -> Result:
    """Print a job's log.

    \b
    Example:
      pccore job logs train-3fa2c1 --follow
    """
    jobs = _jobs(address)
    if follow:
        return _followed(jobs, name)
    return Result({"job": name, "logs": (text := jobs.logs(name))}, text.splitlines())


@command(job)
def stop(name: Name, address: Cluster = None) -> Result:
    """Stop a job, and wait for its checkpoint. The same command, without any --force, goes on from there.

    \b
    Example:
      pccore job stop train-3fa2c1
    """
    found = _result(_jobs(address).stop(name))
    return Result(found.values, found.lines)


command(job)(run)


def _jobs(address: str | None) -> Jobs:
    from pccore.distributed.jobs import Jobs

    return Jobs(address)


def _driver_gpus(work: Parsed, nodes: list[dict[str, float]]) -> int:
    """Refuse what does not fit. A command that has no workers computes in its driver, which then needs the GPU."""
    from pccore.distributed.placement import place

    workers, threads, device = (work.values.get(name) for name in ("workers", "threads", "device"))
    if device not in (None, "cpu", "cuda"):
        raise InputError(f"Ray chooses a job's GPUs. Use the device cpu or cuda, not {device}.")
    if "address" in work.values:
        place(nodes, workers, threads, device, embedded=False)
        return 0
    return int("device" in work.values and place(nodes, 1, None, device, embedded=False).gpus > 0)


def _followed(jobs: Jobs, name: str) -> Result:
    for line in jobs.follow(name):
        tell(line)
    return _result(jobs.get(name))


def _started(jobs: Jobs, name: str) -> Result:
    """Stay until the cluster has looked for the files, so that a refusal is seen."""
    if READY not in jobs.follow(name, START_SECONDS):
        if jobs.get(name).over:
            return _followed(jobs, name)
        note(f"The job has not begun after {START_SECONDS} s, so its files have not been looked for yet.")
    return _result(jobs.get(name))


def _result(found: Job) -> Result:
    values = asdict(found)
    shown = values | {"started": _moment(found.started), "ended": found.ended and _moment(found.ended)}
    return Result(values, facts(shown), found.exit_status or 0)


def _moment(seconds: float | None) -> str:
    return "" if seconds is None else datetime.fromtimestamp(seconds).isoformat(" ", "seconds")
