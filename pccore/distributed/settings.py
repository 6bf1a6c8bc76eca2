"""The settings of workers that few people change. Environment variables give them to every command."""

import math
import os
import re
from dataclasses import dataclass
from typing import Any

from pccore.errors import InputError

PATIENCE = 300.0
TRANSPORTS = "driver", "collective"
_UNITS = {"": 1, "MB": 10**6, "GB": 10**9, "TB": 10**12}


@dataclass(frozen=True)
class Settings:
    transport: str | None
    patience: float  # Seconds that a call may be late before its worker counts as hung.
    memory: int | None  # Bytes for each worker.

    @staticmethod
    def of(transport: str | None = None, patience: float | None = None, memory: int | str | None = None) -> "Settings":
        transport, place = _given(transport, "transport", "PCCORE_TRANSPORT")
        if transport not in (None, *TRANSPORTS):
            raise InputError(f"{place} is {transport!r}. Use {' or '.join(TRANSPORTS)}.")
        return Settings(
            transport,
            _seconds(*_given(patience, "patience", "PCCORE_PATIENCE")),
            _size(*_given(memory, "memory", "PCCORE_WORKER_MEMORY")),
        )


def _given(value: Any, name: str, variable: str) -> tuple[Any, str]:
    return (os.environ.get(variable) or None, variable) if value is None else (value, f"`{name}`")


def _seconds(value: float | str | None, place: str) -> float:
    try:
        seconds = PATIENCE if value is None else float(value)
    except ValueError:
        seconds = math.nan
    if not 1 <= seconds < math.inf:
        raise InputError(f"{place} is {value!r}. Give a number of seconds, 1 or more.")
    return seconds


def _size(value: int | str | None, place: str) -> int | None:
    if value is None:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([MGT]B|)", str(value).strip().upper())
    if not found or (size := int(float(found[1]) * _UNITS[found[2]])) < 10**6:
        raise InputError(f"{place} is {value!r}. Give a size such as 800MB or 16GB.")
    return size
