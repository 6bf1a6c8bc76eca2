"""`--dashboard`, and the metrics of a command that runs on a cluster."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pccore as pc
from pccore.cli.output import tell
from pccore.errors import InputError

CLUSTER_VARIABLE = "PCCORE_CLUSTER"  # Set by `pccore job run`, so that commands with no --address report too.


@contextmanager
def watched(name: str, arguments: Mapping[str, Any], dashboard: bool) -> Iterator[None]:
    address = arguments.get("address") or os.environ.get(CLUSTER_VARIABLE)
    if address and dashboard:
        raise InputError("--dashboard starts one for an embedded Ray, and a cluster has its own. Drop it or --address.")
    if not (address or dashboard):
        yield
        return
    with pc.monitored(str(arguments.get("out") or name), address, max(arguments.get("workers") or 1, 1)) as shown:
        if shown:
            tell(f"The dashboard is at {shown.url} while this command runs. It asks for the token in {shown.token}")
        yield
