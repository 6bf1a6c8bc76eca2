"""A folder of samples: Arrow shards and a manifest, described in docs/formats.md."""

from __future__ import annotations

import json
import os
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import pccore as pc

MANIFEST = "samples.json"
STAMP = {"format": "pclanguage-samples", "version": 1}


@dataclass(frozen=True)
class Samples:
    """Reads a shard when asked for it. Sequence i follows `prompts[i % len(prompts)]`, which is not stored in it."""

    path: Path
    language_model: str
    weights: str  # Tells apart the models that a folder has held.
    dtype: str
    fingerprint: str
    vocabulary: int
    eos: int
    length: int
    seed: int
    prompts: list[str]
    sequences: int
    shard_size: int
    hidden_shards: int  # The first so many keep hidden vectors.
    real_tokens: int | None = None  # None until every shard is written.

    def __len__(self) -> int:
        return self.sequences

    @property
    def shards(self) -> int:
        return -(-self.sequences // self.shard_size)

    def rows(self, shard: int) -> int:
        if not 0 <= shard < self.shards:
            raise IndexError(f"{self.path} has shards 0 to {self.shards - 1}, and no shard {shard}.")
        return min(self.shard_size, self.sequences - shard * self.shard_size)

    def tokens(self, shard: int) -> np.ndarray:
        """int32 [sequence, length], padded with EOS."""
        return self._read("tokens", shard, "tokens")

    def log_prob(self, shard: int) -> np.ndarray:
        """[sequence] under the language model, the first EOS included."""
        return self._read("tokens", shard, "log_prob")

    def hidden(self, shard: int) -> np.ndarray | None:
        """float16 [real token, width]: the vector that predicted each token but EOS, in row order."""
        return self._read("hidden", shard, "hidden") if shard < self.hidden_shards else None

    def file(self, kind: str, shard: int) -> Path:
        return self.path / f"{kind}-{shard:06d}.arrow"

    def write(self, kind: str, shard: int, **columns: np.ndarray) -> None:
        arrays = {
            name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) if values.ndim > 1 else values
            for name, values in columns.items()
        }
        table = pa.table(arrays, metadata={name: self._checksum(shard, values) for name, values in columns.items()})
        with pc.atomic_path(self.file(kind, shard), overwrite=True) as path, pa.ipc.new_file(path, table.schema) as out:
            out.write_table(table)

    def write_manifest(self) -> None:
        fields = {name: value for name, value in asdict(self).items() if name != "path"}
        with pc.atomic_path(self.path / MANIFEST, overwrite=True) as path:
            path.write_text(json.dumps(STAMP | fields, indent=1), "utf-8")

    def _checksum(self, shard: int, values: np.ndarray) -> str:
        """It also covers where the values belong, so that no shard passes for another."""
        place = [self.weights, self.fingerprint, self.seed, self.length, shard, self.rows(shard)]
        return str(zlib.crc32(np.ascontiguousarray(values).data, zlib.crc32(json.dumps(place).encode())))

    def _read(self, kind: str, shard: int, name: str) -> np.ndarray:
        self.rows(shard)
        try:
            with pa.OSFile(str(self.file(kind, shard))) as stream:
                table = pa.ipc.open_file(stream).read_all()
            table.validate(full=True)
            column = table[name].combine_chunks()
            if pa.types.is_fixed_size_list(column.type):
                values = np.array(column.flatten()).reshape(len(column), column.type.list_size)
            else:
                values = np.array(column)
            if table.schema.metadata[name.encode()].decode() == self._checksum(shard, values):
                return values
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
            pass
        raise pc.InputError(
            f"{self.file(kind, shard)} is missing or damaged. Repeat the `pccore language sample` command to mend it."
        )


def open_samples(path: str | os.PathLike[str] | Samples) -> Samples:
    if isinstance(path, Samples):
        return path
    samples = read_manifest(Path(path).expanduser().absolute())
    if samples.real_tokens is None:
        raise pc.InputError(f"{path} is unfinished. Repeat its `pccore language sample` command to finish it.")
    return samples


def read_manifest(path: Path) -> Samples:
    if not os.path.isfile(path / MANIFEST):
        raise pc.InputError(f"{path} is not a folder of samples. Make one with `pccore language sample`.")
    try:
        fields = json.loads((path / MANIFEST).read_bytes())
        if {key: fields.pop(key) for key in STAMP} == STAMP and _sound(samples := Samples(path, **fields)):
            return samples
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    raise pc.InputError(f"{path / MANIFEST} is damaged, or of another version. Sample again into a new folder.")


def _sound(samples: Samples) -> bool:
    sizes: list[Any] = [samples.vocabulary, samples.length, samples.sequences, samples.shard_size, len(samples.prompts)]
    whole = all(type(size) is int for size in (*sizes, samples.eos, samples.hidden_shards))
    return whole and min(sizes) > 0 and 0 <= samples.eos < samples.vocabulary
