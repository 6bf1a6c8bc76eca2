"""`pccore job run`: what a job's entry point does on the cluster."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from pccore.cli.exits import BAD_INPUT, SIGNALLED
from pccore.cli.output import Result, tell
from pccore.cli.parsed import Parsed, parse
from pccore.cli.watching import CLUSTER_VARIABLE
from pccore.errors import InputError

Line = Annotated[list[str], Argument(metavar="-- COMMAND ...", help="A `pccore` command, with its arguments.")]
Retries = Annotated[int, Option(min=0, metavar="N", help="Times to go on after a failure that is not bad input.")]

READY = "The cluster sees the job's files."
CHECKPOINT_SECONDS = 110  # Ray allows a stopped job 120.
PAUSE_SECONDS = 10.0  # For Ray to free the workers of the attempt before.


def run(
    context: Context,
    line: Line,
    retries: Retries = 0,
    folder: Annotated[Path | None, Option("--folder", metavar="FOLDER", help="Where relative paths start.")] = None,
) -> Result:
    """Run a command on the Ray cluster that this machine belongs to. For the entry point of a RayJob or a Slurm job.

    \b
    Example:
      pccore job run --retries 3 -- train /shared/train.zarr --out /shared/run
    """
    from pccore.distributed.visibility import require_shared

    command = parse(context, line)
    require_fit_for_a_job(command, retries)
    _enter(folder, command)
    for path in command.paths(outputs=False):
        if not os.access(path, os.R_OK):
            raise InputError(
                f"The cluster cannot read {path.absolute()}. A job takes no data with it: "
                "copy that to storage that the cluster shares, and give its path there."
            )
    if "address" in command.values:
        require_shared(command.paths(outputs=False), command.paths(outputs=True), "auto")
    tell(READY)
    words = [*command.names, *["--address=auto"] * ("address" in command.values), *command.arguments]
    for attempt in range(retries + 1):
        status = _attempt(words)
        # Input that a retry refuses was good before, so the cause is the cluster's: it may have shrunk.
        if status == 0 or (status == BAD_INPUT and not attempt) or attempt == retries:
            break
        tell(f"The command ended with status {status}. Retry {attempt + 1} of {retries} goes on from its checkpoint.")
        time.sleep(PAUSE_SECONDS)
    raise SystemExit(status)


def require_fit_for_a_job(command: Parsed, retries: int) -> None:
    for option in ("address", "dashboard"):
        if command.values.get(option):
            raise InputError(
                f"A job uses its own cluster, and that cluster's dashboard. Drop the command's --{option}."
            )
    if retries and command.values.get("force"):
        raise InputError("With --force, each retry would start again. Remove the old output, and drop --force.")


def _enter(folder: Path | None, command: Parsed) -> None:
    if folder is not None and folder.is_dir():
        os.chdir(folder)
    elif folder is not None:
        for path in command.paths(outputs=False) + command.paths(outputs=True):
            if not path.is_absolute():
                raise InputError(
                    f"The cluster has no folder {folder}, so it cannot find {path}. A job takes no data with it: "
                    "give full paths in storage that the cluster shares, or name a folder there with --folder."
                )


def _attempt(words: list[str]) -> int:
    environment = os.environ | {CLUSTER_VARIABLE: "auto"}
    with subprocess.Popen([sys.executable, "-P", "-m", "pccore", *words], env=environment) as process:
        try:
            status = process.wait()
        except KeyboardInterrupt:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(CHECKPOINT_SECONDS)
            process.kill()
            raise
    return status if status >= 0 else SIGNALLED - status
