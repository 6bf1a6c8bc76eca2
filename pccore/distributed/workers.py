"""Starting workers, in this process or on Ray.

Importing this module loads neither torch nor Ray, so a command can start its workers first and load torch meanwhile.
"""

import re
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from numbers import Integral
from typing import Any

from pccore.distributed.interface import Partial, Shards, Stride, WorkerError, Workers
from pccore.distributed.settings import Settings
from pccore.errors import InputError

__all__ = ["Partial", "Shards", "Stride", "WorkerError", "Workers", "start_workers", "using_workers"]


def start_workers(
    workers: int | None = None,
    *,
    threads: int | None = None,
    address: str | None = None,
    device: str | None = None,
    transport: str | None = None,
    patience: float | None = None,
    memory: int | str | None = None,
) -> Workers:
    """Start `workers` workers of `threads` threads each. Close them after use, or use them in a `with` statement.

    One worker runs in this process. More workers, several GPUs or an address mean Ray: the one that is already
    initialised, the one at `address`, or else a private one on loopback, which starts in the background.
    By default there is one worker for each GPU, and the workers share the cores equally.

    `transport` is "driver" or "collective": who adds up the flows. `patience` is the seconds by which a worker may be
    late before it is replaced. `memory` is each worker's, such as "8GB". Rows may take a quarter of it.
    """
    workers, threads = _positive("workers", workers), _positive("threads", threads)
    device, settings = _device_name(device), Settings.of(transport, patience, memory)
    if address is None:
        workers = workers or _default_count(device)
        if workers == 1:
            from pccore.distributed.local import LocalWorkers

            return LocalWorkers(threads, device, settings.memory)
    if device not in (None, "cpu", "cuda"):
        raise InputError(f"Ray chooses each worker's GPU. Use the device cuda, not {device}, or CUDA_VISIBLE_DEVICES.")
    if sys.modules.get("ray") is None and find_spec("ray") is None:
        raise InputError("Several workers or an address need Ray. Run `pip install 'ray[default]'`, or use one worker.")
    from pccore.distributed.remote import RayWorkers

    return RayWorkers(workers, threads, address, device, settings)


def using_workers(workers: int | Workers | None, **settings: Any) -> AbstractContextManager[Workers]:
    """For a `with` statement: workers that are already started, which stay open, or else `start_workers`' own."""
    if not isinstance(workers, Workers):
        return start_workers(workers, **settings)
    if any(settings.values()):
        raise InputError("These workers are already started. Give threads, address and device to `start_workers`.")
    return nullcontext(workers)


def _positive(name: str, value: int | None) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise InputError(f"The number of {name} is {value!r}. Give a whole number of 1 or more.")
    return int(value)


def _device_name(device: str | None) -> str | None:
    if device is None:
        return None
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", str(device)):
        raise InputError(f"The device is {device!r}. Use cpu, cuda, or cuda:N for one of several GPUs.")
    return str(device)


def _default_count(device: str | None) -> int:
    if device not in (None, "cuda") or find_spec("ray") is None:
        return 1
    import torch

    return max(torch.cuda.device_count(), 1)
