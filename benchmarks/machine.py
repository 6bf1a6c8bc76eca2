"""The hardware and versions that figures belong to."""

import os
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.tables import Row, Table


def describe() -> Table:
    facts = {
        "Processor": _processor(),
        "Cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "Memory": f"{os.sysconf('SC_PAGE_SIZE') * os.sysconf('SC_PHYS_PAGES') / 1e9:.0f} GB",
        "Load at the start": f"{os.getloadavg()[0]:.2f}",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "Versions": versions("pccore", "torch", "numba", "numpy", "ray"),
    }
    rows: list[Row] = [{"Item": name, "Value": str(value)} for name, value in facts.items()]
    return Table("Machine", "", rows)


def versions(*distributions: str) -> str:
    def of(name: str) -> str:
        try:
            return version(name)
        except PackageNotFoundError:
            return "not installed"

    return ", ".join(f"{name} {of(name)}" for name in distributions)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
