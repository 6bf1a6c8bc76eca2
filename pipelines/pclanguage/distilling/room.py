"""Checking, before any long work, that a distillation fits in memory and on disk."""

import shutil
import socket
import sys
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

import pccore as pc

GB = 1e9
# Vectors of the parameters' size. The trainer holds the best circuit, the epoch's first, the current one, its flows
# and the next; the start stays on the host. An actor holds parameters and flows, and a copy of each on its host.
TRAINER, ACTOR = 5, 2
ON_DISK = 5  # The start, and a checkpoint of two circuits beside the one that it replaces.


class Needs(NamedTuple):
    """In bytes."""

    driver: int  # Its host's memory.
    worker: int  # What each needs on its device. One in the driver's process on the CPU is counted there.
    disk: int


class Room(NamedTuple):
    host: str
    gpu: bool
    free: int


def needs(states: int, vocabulary: int, tokens: int, *, gpu: bool, on_ray: bool) -> Needs:
    """For `tokens` stored tokens, padding included."""
    vector = 4 * states * (states + 1 + vocabulary)
    # Arrays [slot, state] of one pack. A GPU also splits them, and the transitions, into bfloat16 planes.
    sweeps = 9 * 4 * min(states << 16, 1 << 28) + 14 * states**2 if gpu else 5 * 4 * min(states << 13, 1 << 26)
    data = 3 * 4 * tokens
    if on_ray:
        return Needs((TRAINER + 2) * vector + data, (ACTOR + 1) * vector + sweeps, ON_DISK * vector)
    if gpu:
        return Needs(3 * vector + data, TRAINER * vector + sweeps, ON_DISK * vector)
    return Needs((TRAINER + 1) * vector + sweeps + data, 0, ON_DISK * vector)


def require_room(
    states: int, vocabulary: int, tokens: int, out: Path, workers: pc.Workers, device: str | None, more_files: int
) -> None:
    """The disk must take `more_files` models than a new run writes; fewer, if some are there already."""
    here, rooms = room("cpu"), list(workers.map(room, [device] * workers.count))
    on_ray = workers.count > 1 or workers.device.type != ("cuda" if rooms[0].gpu else "cpu")
    wanted = needs(states, vocabulary, tokens, gpu=rooms[0].gpu, on_ray=on_ray)

    def sharing(host: str) -> int:
        return wanted.worker * sum(not other.gpu and other.host == host for other in rooms)

    folder = next(parent for parent in (out, *out.parents) if parent.exists())
    for place, need, free in (
        ("of memory on this machine", wanted.driver + sharing(here.host), here.free),
        *(("on each GPU", wanted.worker, own.free) for own in rooms if own.gpu),
        *((f"of memory on {own.host}", sharing(own.host), own.free) for own in rooms if not own.gpu),
        (f"of disk space in {folder}", wanted.disk / ON_DISK * (ON_DISK + more_files), shutil.disk_usage(folder).free),
    ):
        if need > free:
            raise pc.InputError(
                f"Training {states:,} states over {vocabulary:,} tokens needs {need / GB:,.1f} GB {place}, "
                f"and {free / GB:,.1f} GB are free. Use fewer states, or make room."
            )


def room(device: str | None) -> Room:
    """What is free on a device of this machine."""
    place, host = pc.usable_device(device), socket.gethostname()
    if place.type == "cuda":
        cached = torch.cuda.memory_reserved(place) - torch.cuda.memory_allocated(place)
        return Room(host, True, torch.cuda.mem_get_info(place)[0] + cached)
    limit = Path("/sys/fs/cgroup/memory.max")  # A container's.
    allowed = int(text) if limit.exists() and (text := limit.read_text().strip()).isdigit() else sys.maxsize
    return Room(host, False, min(psutil.virtual_memory().available, allowed))
