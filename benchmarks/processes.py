"""Running measurements in fresh processes, with a known number of threads."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.settings import ROOT

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # They would hold NumPy to another processor's kernels.


class Failure(Exception):
    """A measurement gave no figure; the message says why in one line."""


def run(command: Sequence[str | Path], *, threads: int | None = 1, timeout: float = 600) -> str:
    """The command's standard output. It sees no GPU, and with `threads=None` it chooses its own threads."""
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES + HANDICAPS}
    environment |= dict.fromkeys(THREAD_VARIABLES if threads else (), str(threads)) | {"CUDA_VISIBLE_DEVICES": ""}
    try:
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise Failure(f"it took over {timeout:g} s") from None
    except OSError as error:
        raise Failure(str(error)) from None
    if done.returncode:
        print(done.stderr[-4000:], file=sys.stderr)
        raise Failure((done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1])
    return done.stdout


def probe(name: str, *arguments: Any, python: str | Path = sys.executable, **options: Any) -> Any:
    """Call `module.function` of `benchmarks.probes` in a new process. `options` are those of `run`."""
    output = run([python, "-m", "benchmarks.probes", name, json.dumps(arguments, default=str)], **options)
    return json.loads(output.splitlines()[-1])
