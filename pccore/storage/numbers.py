"""Files of one number for each row: weights to read, and log-probabilities to write."""

import os
from pathlib import Path

import numpy as np

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path

FORMATS = ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".npy"


def read_weights(path: str | os.PathLike[str], rows: int) -> np.ndarray:
    """The weights of `rows` rows, from a table of one column or a vector."""
    from pccore.circuit.families import Gaussian
    from pccore.storage.dataset import dataset

    table = dataset(path, leaves={0: Gaussian(), "*": Gaussian()}).read()
    if table.shape not in ((rows, 1), (1, rows)):
        raise InputError(
            f"{path} has {len(table):,} rows of {table.shape[1]:,} values. Give {rows:,} weights, one for each row."
        )
    weights = table.ravel()
    if len(bad := np.flatnonzero(~(weights >= 0))):
        raise InputError(f"{path}, row {bad[0] + 1}: the weight is {weights[bad[0]]}. Give a number of 0 or more.")
    return weights


def write_numbers(path: str | os.PathLike[str], name: str, values: np.ndarray, *, overwrite: bool = False) -> None:
    """One column, which unlike a data set may hold minus infinity."""
    require_number_format(path)
    with atomic_path(path, overwrite) as temporary:
        if temporary.suffix == ".npy":
            np.save(temporary, values)
        elif temporary.suffix == ".parquet":
            import pyarrow as pa
            from pyarrow.parquet import write_table

            write_table(pa.table({name: values}), temporary)
        else:
            np.savetxt(temporary, values, "%.10g", header=name, comments="")


def require_number_format(path: str | os.PathLike[str]) -> None:
    if not Path(path).name.endswith(FORMATS):
        raise InputError(f"{path} does not name a format. End it in one of {', '.join(FORMATS)}.")
