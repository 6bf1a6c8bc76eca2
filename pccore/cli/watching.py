"""How a command reports: beside its output, and on a cluster or with `--dashboard` to Ray's metrics."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pccore as pc
from pccore.cli.output import tell
from pccore.errors import InputError
from pccore.storage.objects import url_of
from pccore.storage.status import keeping_status_beside

CLUSTER_VARIABLE = "PCCORE_CLUSTER"  # Set by `pccore job run`, so that commands with no --address report too.


@contextmanager
def watched(name: str, arguments: Mapping[str, Any], dashboard: bool) -> Iterator[None]:
    address = arguments.get("address") or os.environ.get(CLUSTER_VARIABLE)
    if address and dashboard:
        raise InputError("--dashboard starts one for an embedded Ray, and a cluster has its own. Drop it or --address.")
    out = arguments.get("out") or arguments.get("destination")
    with ExitStack() as stack:
        if isinstance(out, Path) and not url_of(out):
            stack.enter_context(keeping_status_beside(out))
        if address or dashboard:
            workers = max(arguments.get("workers") or 1, 1)
            if shown := stack.enter_context(pc.monitored(str(url_of(out or "") or out or name), address, workers)):
                tell(f"The dashboard is at {shown.url} while this command runs. It asks for the token in {shown.token}")
        yield
