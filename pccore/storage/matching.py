"""Finding a model's columns in a table."""

from collections.abc import Sequence

from pccore.errors import InputError
from pccore.storage import options
from pccore.storage.encoding import Encoder
from pccore.storage.source import Source, listing, position_name
from pccore.storage.spelling import IDENTIFIER

Selection = dict[int, int] | None  # The table's position of each column that it has; None if they line up.


def match_columns(source: Source, encoder: Encoder, drop: options.Drop, partial: bool) -> Selection:
    width = len(encoder.columns)
    if source.names is not None and (encoder.index or source.records):
        return _by_name(source, source.names, encoder, partial or source.records)
    if source.width == width:
        return None
    places = options.name_index(map(position_name, range(source.width)))
    if all(column.name in places for column in encoder.columns):
        return {variable: places[column.name or ""] for variable, column in enumerate(encoder.columns)}
    dropped = set(options.positions(source, options.keys(drop), "--drop"))
    if source.width - len(dropped) == width:
        return dict(enumerate(position for position in range(source.width) if position not in dropped))
    fix = "Give the columns that it was trained on, in the same order."
    if source.array is not None and len(source.array) == 1:
        fix += " A one-dimensional array is one row."
    raise InputError(f"{source.name} has {source.width:,} columns, but the model has {width:,} variables. {fix}")


def _by_name(source: Source, names: Sequence[str | int], encoder: Encoder, partial: bool) -> Selection:
    columns = encoder.columns
    if names == encoder.names and not source.nested:
        return None
    selection: dict[int, int] = {}
    extra = []
    for position, name in enumerate(names):
        variable = options.find(name, encoder.index, len(columns) if source.records else 0)
        if variable is None:
            extra.append(name)
        elif variable in selection:
            raise InputError(
                f"{source.name}: {source.title(selection[variable])} and {source.title(position)} name the same "
                "variable. Keep one."
            )
        elif position in source.nested:
            raise InputError(f"{source.name}: {source.title(position)} holds {source.nested[position]}. Flatten it.")
        else:
            selection[variable] = position
    if len(selection) == len(columns):
        return selection
    unknown = [name for name in extra if not IDENTIFIER.fullmatch(str(name))] if selection else extra
    if not partial:
        absent = [column.name for variable, column in enumerate(columns) if variable not in selection]
        raise InputError(
            f"{source.name} lacks {len(absent):,} of the model's {len(columns):,} columns: {listing(absent)}. "
            f"It has {listing(names)}. Add or rename columns; one may be empty."
        )
    if unknown:
        known = listing(encoder.names) if encoder.index else f"the positions 0 to {len(columns) - 1}"
        message = f"{source.name}: the model has no column {listing(unknown)}. Its columns are {known}."
        if source.records or not selection:
            raise InputError(message)
        source.notes.append(message)
    return selection
