"""Scratch space for values that are made a block of people at a time, and written out a stretch of sites at a time."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pccore import InputError


@dataclass(frozen=True)
class Shelf:
    """A [site, column] array on disk, with a file for each block of `width` columns. Each has its own writer."""

    folder: Path
    shape: tuple[int, int]
    width: int
    dtype: np.dtype

    @property
    def blocks(self) -> list[slice]:
        return [slice(start, min(start + self.width, self.shape[1])) for start in range(0, self.shape[1], self.width)]

    def write(self, first_column: int, values: np.ndarray, first_site: int = 0) -> None:
        """Each block's sites must come in order. Writing the first ones starts the block again."""
        self.folder.mkdir(exist_ok=True)
        with self._file(first_column).open("ab" if first_site else "wb") as file:
            file.write(np.ascontiguousarray(values, self.dtype).data)

    def read(self, sites: slice, columns: slice) -> np.ndarray:
        rows, wanted = range(self.shape[0])[sites], range(self.shape[1])[columns]
        parts = []
        for start in range(wanted.start - wanted.start % self.width, wanted.stop, self.width):
            file, width = self._file(start), min(self.width, self.shape[1] - start)
            if not file.is_file() or file.stat().st_size != self.shape[0] * width * self.dtype.itemsize:
                raise InputError(f"The scratch file {file} is absent or cut short. Remove {self.folder.parent}.")
            part = np.fromfile(file, self.dtype, len(rows) * width, offset=rows.start * width * self.dtype.itemsize)
            parts.append(part.reshape(-1, width)[:, max(wanted.start - start, 0) : wanted.stop - start])
        return np.concatenate(parts, axis=1)

    def _file(self, first_column: int) -> Path:
        return self.folder / str(first_column)
