"""Passing vectors between processes on one Linux machine, through memory that stays mapped.

Ray's object store pays for fresh pages at most steps. These buffers have no name in any file system, so they end with
their processes, and a container's small /dev/shm does not limit them.
"""

import ctypes
import mmap
import os
import secrets
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from pccore.distributed.vectors import copy_into

_CLOSE_ON_EXEC = 1


class Shared(NamedTuple):
    """Where to find a vector, until its outbox is written again."""

    path: str
    name: str
    dtype: str
    length: int


class Outbox:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._file: BinaryIO | None = None
        self._name = ""
        self._memory = np.empty(0, np.uint8)

    def reserve(self, length: int, dtype: np.dtype) -> tuple[np.ndarray, Shared]:
        """Room for a vector, and where others find it."""
        size = length * dtype.itemsize
        if self._file is None or not size <= len(self._memory) <= 4 * size + mmap.PAGESIZE:
            self._file = self._allocate(max(size, 1))
        path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        return self._memory[:size].view(dtype), Shared(path, self._name, dtype.str, length)

    def write(self, vector: np.ndarray) -> Shared:
        room, shared = self.reserve(len(vector), vector.dtype)
        copy_into(room, vector, self._threads)
        return shared

    def probe(self) -> Shared | None:
        """Something for another process to try to read; None where this system has no such buffers."""
        try:
            return self.write(np.zeros(1))
        except (AttributeError, OSError):
            return None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._memory = None, np.empty(0, np.uint8)

    def _allocate(self, size: int) -> BinaryIO:
        self.close()
        self._name = f"pccore-{secrets.token_hex(16)}"
        # Portable builds of Python leave out `os.memfd_create`.
        descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(self._name.encode(), _CLOSE_ON_EXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        file = os.fdopen(descriptor, "r+b", buffering=0)
        file.truncate(size)
        self._memory = np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
        return file


class Inbox:
    def __init__(self) -> None:
        self._name = ""
        self._memory = np.empty(0, np.uint8)

    def read(self, shared: Shared) -> np.ndarray:
        """A read-only view, not a copy."""
        if shared.name != self._name:
            self._memory, self._name = _map(shared), shared.name
        return np.frombuffer(self._memory.data, shared.dtype, shared.length)

    def reaches(self, probe: Shared | None) -> bool:
        try:
            return probe is not None and len(self.read(probe)) == probe.length
        except OSError:
            return False


def writable(shared: Shared) -> np.ndarray:
    with opened(shared, "r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), shared.dtype, shared.length)


def opened(shared: Shared, mode: Literal["rb", "r+b"] = "rb") -> BinaryIO:
    # On another machine, or in another container, the same path belongs to an unrelated process.
    if shared.name not in os.readlink(shared.path):
        raise FileNotFoundError(shared.path)
    return open(shared.path, mode, buffering=0)


def read_into(values: np.ndarray, file: BinaryIO, first: int) -> None:
    """Copy an opened vector's entries from `first` on."""
    if os.preadv(file.fileno(), [values.data], first * values.itemsize) != values.nbytes:
        raise OSError("A worker's shared memory is cut short.")


def _map(shared: Shared) -> np.ndarray:
    with opened(shared) as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
