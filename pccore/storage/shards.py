"""The files of a stored data set. Each format keeps shard i in one file, and decodes it from that file's bytes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Reader = Callable[[str], bytes]  # The content of one of the folder's files.


class ZarrShards:
    """The folder is one Zarr array [row, column], with a chunk for each shard."""

    def __init__(self, folder: Path, shard_rows: int) -> None:
        self.folder, self.shard_rows = folder, shard_rows
        self._array: Any = None
        self._metadata: bytes | None = None

    def file(self, shard: int) -> Path:
        return self.folder / f"c.{shard}.0"

    def write(self, shard: int, rows: np.ndarray) -> None:
        import zarr

        if self._array is None:
            self._array = zarr.create_array(
                self.folder,
                shape=(0, rows.shape[1]),
                chunks=(len(rows), rows.shape[1]),
                dtype=rows.dtype,
                fill_value=np.nan if rows.dtype.kind == "f" else -1,
                chunk_key_encoding={"name": "default", "separator": "."},
                dimension_names=("row", "column"),
                config={"write_empty_chunks": True},
            )
        self._array.append(rows)

    def decode(self, shard: int, content: bytes, read: Reader) -> np.ndarray:
        import zarr
        from zarr.buffer.cpu import Buffer

        self._metadata = self._metadata or read("zarr.json")
        files = {"zarr.json": self._metadata, self.file(shard).name: content}
        store = zarr.storage.MemoryStore({name: Buffer.from_bytes(data) for name, data in files.items()})
        return np.asarray(zarr.open_array(store, mode="r")[shard * self.shard_rows : (shard + 1) * self.shard_rows])


class ArrowShards:
    """Each file has one column, `row`, of fixed-size lists: 10,000 separate columns would be slow."""

    suffix = "arrow"

    def __init__(self, folder: Path, shard_rows: int) -> None:
        self.folder = folder

    def file(self, shard: int) -> Path:
        return self.folder / f"part-{shard:06}.{self.suffix}"

    def write(self, shard: int, rows: np.ndarray) -> None:
        import pyarrow as pa

        from pccore.storage.buffers import from_numpy

        lists = pa.FixedSizeListArray.from_arrays(from_numpy(rows.ravel()), rows.shape[1])
        self._write_table(pa.Table.from_arrays([lists], ["row"]), str(self.file(shard)))

    def decode(self, shard: int, content: bytes, read: Reader) -> np.ndarray:
        import pyarrow as pa

        from pccore.storage.buffers import to_numpy

        lists = self._read_table(pa.BufferReader(content)).column("row").combine_chunks()
        return to_numpy(lists.flatten()).reshape(len(lists), -1)

    def _write_table(self, table: Any, file: str) -> None:
        import pyarrow as pa

        with pa.ipc.new_file(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write(table)

    def _read_table(self, file: Any) -> Any:
        import pyarrow as pa

        return pa.ipc.open_file(file).read_all()


class ParquetShards(ArrowShards):
    suffix = "parquet"

    def _write_table(self, table: Any, file: str) -> None:
        import pyarrow.parquet as parquet

        parquet.write_table(table, file, compression="zstd", write_statistics=False)

    def _read_table(self, file: Any) -> Any:
        import pyarrow.parquet as parquet

        with parquet.ParquetFile(file) as reader:
            return reader.read()


FORMATS: dict[str, type[ZarrShards | ArrowShards]] = {
    "zarr": ZarrShards,
    "arrow": ArrowShards,
    "parquet": ParquetShards,
}
