"""`pccore cluster`."""

from dataclasses import asdict, astuple

import pccore as pc
from pccore.cli import options
from pccore.cli.declaring import command, command_group
from pccore.cli.exits import FAILED
from pccore.cli.output import Result, table
from pccore.cli.progress import progress_bar

cluster = command_group("Test a Ray cluster.")


@command(cluster)
def check(
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
) -> Result:
    """Compare flows from all of a cluster's devices, by both transports, with one process's.

    \b
    Example:
      pccore job submit --wait -- cluster check --device cuda
    """
    with progress_bar("Comparing flows"):
        found = pc.check_cluster(workers, threads=threads, address=address, device=device)
    if address is None and found[0].workers == 1:
        raise pc.InputError("One worker here is no cluster. Give --address, or --workers 2 for an embedded Ray.")
    passed = all(each.passed for each in found)
    header = "transport", "circuit", "workers", "flow error", "likelihood error", "seconds", "passed"
    lines = table([header, *((*astuple(each), each.passed) for each in found)])
    checks = [asdict(each) | {"passed": each.passed} for each in found]
    return Result({"passed": passed, "checks": checks}, lines, 0 if passed else FAILED)
