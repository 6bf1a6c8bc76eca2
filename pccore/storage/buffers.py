"""Between NumPy and Arrow through raw buffers: pyarrow's own conversions import pandas, which takes half a second."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def to_numpy(array: pa.Array) -> np.ndarray:
    """Integers or floats, with NaN for null."""
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    valid, content = array.buffers()
    start, stop = array.offset, array.offset + len(array)
    values = np.frombuffer(content or b"", f"{kind}{array.type.byte_width}", stop)[start:]
    if not array.null_count:
        return values
    present = np.unpackbits(np.frombuffer(valid, np.uint8), count=stop, bitorder="little")[start:]
    return np.where(present, values, np.float32("nan"))


def from_numpy(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    valid = None if missing is None or not missing.any() else _bits(~missing)
    content = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, content])


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def _bits(mask: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
