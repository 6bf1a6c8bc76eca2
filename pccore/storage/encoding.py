"""From a table's values to encoded rows: integer codes with -1 for missing, or float64 with NaN."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np

from pccore.circuit.columns import Column, Label
from pccore.errors import InputError
from pccore.storage.options import name_index
from pccore.storage.source import Block, Source, listing
from pccore.storage.spelling import NO_NUMBER, as_number, plain

CHUNK_CELLS = 2**16  # A chunk stays in the cache between the passes that check and convert it.
_UNSEEN = np.inf

_encoders: dict[int, "Encoder"] = {}
LARGEST = np.float64(1e100)  # Squares must stay finite. Larger values are mostly marks for missing ones.


def encoder_for(columns: Sequence[Column]) -> "Encoder":
    """Cached by identity, since hashing 10,000 columns costs more than encoding a row."""
    columns = tuple(columns)
    encoder = _encoders.get(id(columns))
    if encoder is None:
        if len(_encoders) >= 16:
            _encoders.clear()
        encoder = _encoders[id(columns)] = Encoder(columns)
    return encoder


class Labels:
    """The labels that some variables share."""

    def __init__(self, labels: tuple[Label, ...], variables: list[int]) -> None:
        self.labels = labels
        self.variables = np.array(variables)
        self.numeric = not any(isinstance(label, str | bool) for label in labels)
        self.words = [label for label in labels if isinstance(label, str)]

    @cached_property
    def _by_text(self) -> dict[Label, int]:
        exact = {label: code for code, label in enumerate(self.labels)}
        return {_canonical(label): code for label, code in exact.items() if isinstance(label, str)} | exact

    @cached_property
    def _by_number(self) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.array([*map(as_number, self.labels), None], float)
        order = np.argsort(numbers, kind="stable")
        return numbers[order], order

    def code(self, label: Label) -> float:
        code = self._by_text.get(label, self._by_text.get(_canonical(str(label))))
        number = as_number(label) if code is None and not (self.words and isinstance(label, str)) else None
        return code if code is not None else _UNSEEN if number is None else float(self.codes(np.array(number)))

    def codes(self, values: np.ndarray) -> np.ndarray:
        numbers, order = self._by_number
        at = np.searchsorted(numbers, values)
        return np.where(numbers[at] == values, order[at], np.where(np.isnan(values), np.nan, _UNSEEN))


class Encoder:
    """All that depends on the columns alone."""

    def __init__(self, columns: tuple[Column, ...]) -> None:
        self.columns = self._equal = columns
        self.names = [column.name for column in columns]
        self.index = name_index(self.names)
        self.limits = np.array([column.leaf.cardinality or np.inf for column in columns], float)
        self.discrete = np.isfinite(self.limits)
        self.fewest, self.most = float(self.limits.min()), float(self.limits.max())
        self.dtype = np.dtype(np.float64) if self.most == np.inf else np.min_scalar_type(-int(self.most))
        sharing: dict[tuple[type, tuple[Label, ...]], list[int]] = {}
        for variable, column in enumerate(columns):
            if column.labels:
                sharing.setdefault((type(column.labels[0]), column.labels), []).append(variable)
        self.groups = [Labels(labels, variables) for (_, labels), variables in sharing.items()]
        self.numeric_groups = [group for group in self.groups if group.numeric]
        self.labels = {variable: group for group in self.groups for variable in group.variables.tolist()}
        self.worded = frozenset(variable for variable, group in self.labels.items() if group.words)

    def has(self, columns: tuple[Column, ...]) -> bool:
        """Whether these are the encoder's columns. Comparing is slow, so the last equal tuple is remembered."""
        if columns is not self._equal and columns == self.columns:
            self._equal = columns
        return columns is self._equal

    def encode(self, source: Source, block: Block, selection: dict[int, int] | None) -> np.ndarray:
        return _Encoding(self, source, block, selection).rows()

    def check(self, codes: np.ndarray, name: str, start: int = 0) -> np.ndarray:
        """Encoded rows from codes of any number type, which are never read as labels."""
        if codes.shape[1] != len(self.columns):
            raise InputError(f"{name}: {codes.shape[1]:,} values a row, but {len(self.columns):,} columns were given.")
        source = Source(name, codes.shape[1], lambda text: [], array=codes)
        return _Encoding(self, source, Block(codes, start=start), None).checked(codes)


class _Encoding:
    """One block on its way through an encoder."""

    def __init__(self, encoder: Encoder, source: Source, block: Block, selection: dict[int, int] | None) -> None:
        self.encoder, self.source, self.block, self.selection = encoder, source, block, selection

    def rows(self) -> np.ndarray:
        encoder, block = self.encoder, self.block
        groups = encoder.groups if self.source.array is None else encoder.numeric_groups
        values = self._selected()
        if not groups and not block.texts:
            return self.checked(values)
        values = values.astype(np.float64)
        numbers = np.zeros(len(encoder.columns), bool)
        numbers[slice(None) if self.selection is None else list(self.selection)] = True
        pairs = ((position, position) for position in block.texts) if self.selection is None else self.selection.items()
        for variable, position in pairs:
            if position in block.texts:
                numbers[variable] = False
                values[:, variable] = self._from_texts(variable, block.texts[position], values[:, variable])
        for group in groups:
            if len(variables := group.variables[numbers[group.variables]]):
                values[:, variables] = self._from_numbers(group, values[:, variables])
        return self.checked(values)

    def checked(self, values: np.ndarray) -> np.ndarray:
        encoder = self.encoder
        if encoder.dtype.kind == "f":
            return self._floats(values)
        if values.dtype.kind in "iu" and values.itemsize == 1:
            rows = np.require(values, requirements=["C", "W"])
            low = self._require_range(rows, 0)
        else:
            rows, low = np.empty(values.shape, encoder.dtype), 0
            for chunk in _chunks(values):
                low = min(low, self._integers(values[chunk], rows[chunk], chunk.start))
        if low < 0 or encoder.most > 256:
            return rows.astype(encoder.dtype, copy=False)
        return rows.view(np.uint8) if rows.itemsize == 1 else rows.astype(np.uint8)

    def _selected(self) -> np.ndarray:
        values, selection, width = self.block.values, self.selection, len(self.encoder.columns)
        if selection is None:
            return values
        if len(selection) == width:
            return values.take([selection[variable] for variable in range(width)], axis=1)
        selected = np.full((len(values), width), np.nan)
        selected[:, list(selection)] = values[:, list(selection.values())]
        return selected

    def _from_texts(self, variable: int, texts: Sequence[Label], indices: np.ndarray) -> np.ndarray:
        group = self.encoder.labels.get(variable)
        missing = self.source.missing if group and group.words else NO_NUMBER

        def code(text: Label) -> float:
            found = group.code(text) if group else as_number(text)
            if found is not None and found != _UNSEEN:
                return found
            return np.nan if (spelling := str(text).strip().lower()) in missing or not spelling else _UNSEEN

        return np.array([*map(code, texts), np.nan])[np.where(np.isnan(indices), -1, indices).astype(np.intp)]

    def _from_numbers(self, group: Labels, values: np.ndarray) -> np.ndarray:
        codes = group.codes(values)
        if self.source.array is not None:
            codes[(values == -1) & (codes == _UNSEEN)] = np.nan
        return codes

    def _integers(self, values: np.ndarray, rows: np.ndarray, start: int) -> int:
        if values.dtype.kind != "f":
            np.copyto(rows, values, casting="unsafe")
            return self._require_range(values, start)
        with np.errstate(invalid="ignore"):
            np.copyto(rows, values, casting="unsafe")
        changed = rows != values
        if changed.any():
            if (changed != np.isnan(values)).any():
                self._refuse(values, start)
            rows |= -changed.view(np.int8)
        return self._require_range(rows, start)

    def _require_range(self, values: np.ndarray, start: int) -> int:
        """Returns the lowest code, or 0."""
        low = 0 if values.dtype.kind == "u" else int(values.min(initial=0))
        too_high = values.max(initial=0) >= self.encoder.fewest and (values.max(0) >= self.encoder.limits).any()
        if low < -1 or too_high:
            self._refuse(values, start)
        return low

    def _floats(self, values: np.ndarray) -> np.ndarray:
        discrete = self.encoder.discrete
        mixed = bool(discrete.any())
        rows = np.array(values, np.float64, order="C") if mixed else np.require(values, np.float64, ["C", "W"])
        for chunk in _chunks(rows):
            part = rows[chunk]
            if (self._invalid(part) if mixed else np.abs(part) > LARGEST).any():
                self._refuse(part, chunk.start)
            if mixed:
                part[(part == -1) & discrete] = np.nan
        return rows

    def _invalid(self, values: np.ndarray) -> np.ndarray:
        no_code = (values < -1) | (values >= self.encoder.limits) | (np.floor(values) < values)
        return (np.abs(values) > LARGEST) | (no_code & self.encoder.discrete)

    def _refuse(self, values: np.ndarray, start: int) -> NoReturn:
        row, variable = divmod(int(self._invalid(values).argmax()), values.shape[1])
        column = self.encoder.columns[variable]
        size, value = column.leaf.cardinality, self._value(start + row, variable)
        blank = "mark it as missing (empty, None or NaN)"
        if column.labels:
            coded = self.source.array is not None and column.numbers is None
            codes = f", or in an array the codes 0 to {len(column.labels) - 1}" if coded else ""
            problem = (
                f"is not a known category ({listing(column.labels)}{codes}). Correct it, {blank}, or train with it."
            )
        elif isinstance(value, str) and as_number(value) is None:
            problem = f"is not a number. Correct it, or {blank}."
        elif size is None or not np.isfinite(float(as_number(value) or 0)):
            problem = f"is not finite, or is beyond {LARGEST:g}. Correct it, or {blank}."
        else:
            problem = (
                f"is not one of the whole numbers 0 to {size - 1} that {column.leaf!r} takes. "
                f"Correct it, {blank}, or train with a leaf that takes it (--leaf)."
            )
        self._fail(start + row, variable, problem)

    def _position(self, variable: int) -> int:
        return variable if self.selection is None else self.selection[variable]

    def _value(self, row: int, variable: int) -> Label:
        position = self._position(variable)
        value = self.block.values[row, position]
        return self.block.texts[position][int(value)] if position in self.block.texts else plain(value)

    def _fail(self, row: int, variable: int, problem: str) -> NoReturn:
        name = self.encoder.names[variable]
        title = self.source.title(self._position(variable)) if name is None else f"column {name!r}"
        value = listing([self._value(row, variable)])
        raise InputError(f"{self.source.name}, {self.block.place(row)}, {title}: {value} {problem}")


def _canonical(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _chunks(values: np.ndarray) -> list[slice]:
    step = max(1, CHUNK_CELLS // values.shape[1])
    return [slice(start, start + step) for start in range(0, len(values), step)]
