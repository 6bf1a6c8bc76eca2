"""A stored data set: a folder of shards, and a manifest that holds the columns and each shard's checksum."""

import json
import zlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pccore.circuit.columns import Column, columns_from_json, columns_to_json
from pccore.circuit.leaf import Leaf
from pccore.errors import InputError
from pccore.storage.atomic import MANIFEST
from pccore.storage.encoding import encoder_for
from pccore.storage.objects import has_object, read_object, sizes_under, url_of
from pccore.storage.rows import Dataset, rebatch
from pccore.storage.shards import FORMATS
from pccore.storage.source import no_rows, reading, require_width

VERSION = 1
SHARD_BYTES = 2**22


def write_store(folder: Path, form: str, batches: Iterable[np.ndarray], columns: tuple[Column, ...]) -> int:
    """Write encoded rows to a new folder, and return how many there were."""
    encoder = encoder_for(columns)
    shard_rows = max(1, SHARD_BYTES // (len(columns) * encoder.dtype.itemsize))
    folder.mkdir()
    shards = FORMATS[form](folder, shard_rows)
    files, count, unsigned = [], 0, encoder.most <= 256
    for shard, rows in enumerate(rebatch(batches, shard_rows, encoder.dtype)):
        shards.write(shard, rows)
        content = shards.file(shard).read_bytes()
        files.append({"bytes": len(content), "crc32": zlib.crc32(content)})
        count += len(rows)
        unsigned = unsigned and rows.min() >= 0
    if not count:
        raise no_rows("The data")
    manifest = {
        "version": VERSION,
        "format": form,
        "rows": count,
        "shard_rows": shard_rows,
        "dtype": "uint8" if unsigned else encoder.dtype.name,
        "columns": columns_to_json(columns),
        "shards": files,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest), "utf-8")
    return count


def is_store(path: Path) -> bool:
    if url := url_of(path):
        return has_object(f"{url}/{MANIFEST}")
    with reading(path, "a stored data set"):
        return (path / MANIFEST).is_file()


def open_store(path: Path, leaves: Iterable[Leaf] = ()) -> Dataset:
    store = _Store(url_of(path) or str(path.resolve()), tuple({type(leaf) for leaf in leaves}))
    store.require_whole()
    return StoredDataset(store, 0, store.manifest["rows"], url_of(path) or str(path))


class _Store:
    """Pickles as its path or URL. The last shard read is kept, for batches that are smaller than a shard."""

    def __init__(self, folder: str, families: tuple[type[Leaf], ...], checksum: int | None = None) -> None:
        self.folder, self.families, self.checksum = folder, families, checksum
        self._last: tuple[int, np.ndarray] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, (self.folder, self.families, self.checksum)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        with reading(f"{self.folder}/{MANIFEST}", "a data set's manifest", KeyError, TypeError, ArithmeticError):
            content = self._read(MANIFEST)
            if self.checksum not in (None, zlib.crc32(content)):
                raise InputError(f"{self.folder} was replaced while it was in use. Start again.")
            self.checksum = zlib.crc32(content)
            manifest = json.loads(content)
            if manifest["version"] != VERSION:
                raise InputError(
                    f"{self.folder} has format version {manifest['version']}, and this pccore reads version {VERSION}. "
                    "Upgrade pccore, or import the data again."
                )
            manifest["shards"] = [(int(entry["bytes"]), int(entry["crc32"])) for entry in manifest["shards"]]
            counts = manifest["rows"], manifest["shard_rows"]
            if not all(type(n) is int and n > 0 for n in counts) or -(-counts[0] // counts[1]) != len(
                manifest["shards"]
            ):
                raise ValueError("its shards do not add up to its rows")
            require_width(self.folder, sum(abs(entry["count"]) for entry in manifest["columns"]))
            try:
                manifest["columns"] = columns_from_json(manifest["columns"], self.families)
            except InputError as error:
                raise InputError(f"Cannot open {self.folder}: {error}") from None
            encoder = encoder_for(manifest["columns"])
            if manifest["dtype"] not in (encoder.dtype.name, "uint8" if encoder.most <= 256 else None):
                raise ValueError("its type does not suit its columns")
            manifest["files"] = FORMATS[manifest["format"]](Path(), manifest["shard_rows"])
        return manifest

    def require_whole(self) -> None:
        """By the files' sizes. Their checksums are compared as they are read."""
        with reading(self.folder, "a stored data set"):
            if url_of(self.folder):
                sizes = sizes_under(self.folder)
            else:
                sizes = {file.name: file.stat().st_size for file in Path(self.folder).iterdir() if file.is_file()}
        for shard, (size, _) in enumerate(self.manifest["shards"]):
            if sizes.get(self._name(shard), -1) < size:
                raise self._faulty(shard, "is cut short" if self._name(shard) in sizes else "is missing")

    def rows(self, shard: int) -> np.ndarray:
        last, manifest = self._last, self.manifest
        if last is None or last[0] != shard:
            with reading(f"{self.folder}/{self._name(shard)}", "a shard"):
                content = self._read(self._name(shard))
            if zlib.crc32(content) != manifest["shards"][shard][1]:
                raise self._faulty(shard, "is damaged")
            start = shard * manifest["shard_rows"]
            with reading(self.folder, "a stored data set", KeyError, TypeError, RuntimeError):
                rows = manifest["files"].decode(shard, content, self._read)
                rows = encoder_for(manifest["columns"]).check(rows, self.folder, start)
                if len(rows) != min(manifest["shard_rows"], manifest["rows"] - start):
                    raise ValueError(f"shard {shard} has {len(rows)} rows")
                if manifest["dtype"] == "uint8" and rows.dtype != np.uint8:
                    raise ValueError(f"shard {shard} has missing values that the manifest denies")
            last = self._last = shard, rows
        return last[1]

    def _name(self, shard: int) -> str:
        return self.manifest["files"].file(shard).name

    def _read(self, name: str) -> bytes:
        return read_object(f"{self.folder}/{name}") if url_of(self.folder) else Path(self.folder, name).read_bytes()

    def _faulty(self, shard: int, problem: str) -> InputError:
        return InputError(f"{self.folder}: the shard {self._name(shard)} {problem}. Copy or import the data set again.")


class StoredDataset(Dataset):
    def __init__(self, store: _Store, start: int, stop: int, name: str) -> None:
        self._store, self._start, self._stop, self.name = store, start, stop, name

    @property
    def columns(self) -> tuple[Column, ...]:
        return self._store.manifest["columns"]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self._store.manifest["dtype"])

    @property
    def shard_bounds(self) -> np.ndarray:
        rows = self._store.manifest["shard_rows"]
        return np.r_[0, rows - self._start % rows : len(self) : rows, len(self)]

    def __len__(self) -> int:
        return self._stop - self._start

    def _slice(self, start: int, stop: int) -> Dataset:
        return StoredDataset(self._store, self._start + start, self._start + stop, self.name)

    def _take(self, indices: np.ndarray) -> np.ndarray:
        shards, within = np.divmod(indices + self._start, self._store.manifest["shard_rows"])
        rows = np.empty((len(indices), len(self.columns)), self.dtype)
        order = np.argsort(shards, kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1) if len(order) else ():
            rows[part] = self._store.rows(int(shards[part[0]]))[within[part]]
        return rows
