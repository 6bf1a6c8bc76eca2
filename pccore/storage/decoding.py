"""From encoded rows back to a table's own names and values."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from pccore.circuit.columns import Column, Label
from pccore.storage.buffers import from_numpy, from_texts
from pccore.storage.rows import is_missing


class Decoder:
    """`spell` rewrites text labels."""

    def __init__(self, columns: Sequence[Column], spell: Callable[[str], str] = str) -> None:
        self.columns = columns
        self.names = [column.name or str(position) for position, column in enumerate(columns)]
        self.labels = [_label_array(column.labels, spell) if column.labels else None for column in columns]

    def table(self, rows: np.ndarray) -> pa.Table:
        values = np.ascontiguousarray(rows.T)
        arrays = list(map(_decode, values, is_missing(values), self.columns, self.labels))
        return pa.Table.from_arrays(arrays, self.names)


def _decode(values: np.ndarray, missing: np.ndarray, column: Column, labels: pa.Array | None) -> pa.Array:
    size = column.leaf.cardinality
    if size is None and not column.whole:
        return from_numpy(values, missing)
    if values.dtype.kind == "f":
        # Past 2**63 a cast would wrap round.
        values = np.where(missing, 0, values).round().clip(-(2.0**63), np.nextafter(2.0**63, 0))
    codes = from_numpy(values.astype(np.min_scalar_type(-size) if size else np.int64), missing)
    return codes if labels is None else labels.take(codes)


def _label_array(labels: tuple[Label, ...], spell: Callable[[str], str]) -> pa.Array:
    if any(isinstance(label, str) for label in labels):
        return from_texts([spell(str(label)) for label in labels])
    return from_numpy(np.array(labels))
