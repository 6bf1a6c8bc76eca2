"""Whether a cluster's machines see a job's files."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pccore.distributed.interface import WorkerError
from pccore.distributed.session import Session
from pccore.errors import InputError
from pccore.storage.atomic import writing

ANSWER_SECONDS = 120


def require_shared(inputs: Sequence[Path], outputs: Sequence[Path], address: str) -> None:
    """Every node that has CPUs must see the inputs, and what this process writes beside the outputs."""
    wanted = {str(path.absolute()): path for path in inputs}
    with Session.using(address), ExitStack() as probes:
        for path in outputs:
            folder = next(parent for parent in path.absolute().parents if parent.is_dir())
            with writing(folder):
                wanted[probes.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=".pccore-")).name] = folder
        for node, missing in _missing_by_node(list(wanted)).items():
            if missing:
                raise InputError(
                    f"The node {node} does not share {wanted[missing[0]]} with the driver. "
                    "Use storage that every node mounts at the same path, or an s3:// address."
                )


def _missing_by_node(paths: list[str]) -> dict[str, list[str]]:
    """A node that dies meanwhile is left out."""
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def missing() -> list[str]:
        return [path for path in paths if not os.access(path, os.R_OK)]

    options: dict[str, Any] = {"num_cpus": 0, "max_retries": 0, "name": "look for the files"}
    look = ray.remote(**options)(missing)
    asked = {
        look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(): node
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    }
    answered, silent = ray.wait(list(asked), num_returns=len(asked), timeout=ANSWER_SECONDS) if asked else ([], [])
    if silent:
        node = asked[silent[0]]["NodeManagerAddress"]
        raise WorkerError(f"The node {node} did not list the job's files within {ANSWER_SECONDS} s. Check its mounts.")
    found = {}
    for answer in answered:
        try:
            found[asked[answer]["NodeManagerAddress"]] = ray.get(answer)
        except RayError:
            continue
    return found
