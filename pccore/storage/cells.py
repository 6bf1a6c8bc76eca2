"""Rows of delimited text into a block, by pyarrow. Each distinct spelling is interpreted once."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as compute
import pyarrow.csv as csv

from pccore.circuit.columns import Label
from pccore.errors import InputError
from pccore.storage.buffers import from_numpy, from_texts, to_numpy
from pccore.storage.layout import Layout
from pccore.storage.source import Block
from pccore.storage.spelling import COMMA_NUMBER, NO_NUMBER, NUMBER, unescape_formula


def parse_cells(name: str, rows: list[str], lines: Sequence[int], layout: Layout, text: frozenset[int]) -> Block:
    table = _split(name, rows, lines, layout)
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks]).dictionary_encode()
    spellings = compute.utf8_trim_whitespace(cells.dictionary)
    indices = to_numpy(cells.indices).reshape(layout.fields, -1)
    numbers, is_word = _interpret(spellings, layout.decimal_comma)
    values = numbers[indices]
    texts: dict[int, Sequence[Label]] = {}
    for position in text.union(np.flatnonzero(is_word[indices].any(1)).tolist()):
        used, values[position] = np.unique(indices[position], return_inverse=True)
        texts[position] = [unescape_formula(cell) for cell in spellings.take(from_numpy(used)).to_pylist()]
    return Block(values.T, texts)


def _split(name: str, rows: list[str], lines: Sequence[int], layout: Layout) -> pa.Table:
    content = ("\n".join(rows) + "\n").encode()
    names = list(map(str, range(layout.fields)))
    ragged = []

    def refuse(row: csv.InvalidRow) -> str:
        ragged.append(row)
        return "error"

    try:
        return csv.read_csv(
            pa.py_buffer(content),
            csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=refuse),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
    raise InputError(
        f"{name}, line {lines[ragged[0].number - 1]}: a row of length {ragged[0].actual_columns}, but the first "
        f"has {layout.fields} columns. Give every row the same length, quote text that holds {layout.separator!r}, "
        "and check that the file is not cut short."
    )


def _interpret(spellings: pa.Array, decimal_comma: bool) -> tuple[np.ndarray, np.ndarray]:
    """The number that each spelling stands for, and whether it is a word: neither a number nor missing."""
    is_number = compute.match_substring_regex(spellings, (COMMA_NUMBER if decimal_comma else NUMBER).pattern)
    is_missing = compute.is_in(compute.utf8_lower(spellings), from_texts(sorted(NO_NUMBER)))
    numeric, missing = (to_numpy(mask.cast(pa.uint8())).view(bool) for mask in (is_number, is_missing))
    numbers = np.full(len(spellings), np.nan)
    numbers[numeric] = to_numpy(compute.replace_substring(spellings.filter(is_number), ",", ".").cast(pa.float64()))
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32)
    return single if np.array_equal(single, numbers, equal_nan=True) else numbers, ~(numeric | missing)
