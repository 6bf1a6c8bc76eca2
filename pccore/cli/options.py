"""Arguments and options that mean the same in every command. None stands for one that was not given."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pccore.errors import InputError
from pccore.storage.atomic import require_free

Data = Annotated[Path, Argument(metavar="DATA", help="CSV, TSV, Parquet, Arrow, .npy, idx or a stored data set.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model file or a run folder.")]

Valid = Annotated[Path | None, Option(metavar="DATA", help="Held-out rows, which decide when to stop.")]
Leaves = Annotated[
    list[str] | None,
    Option(
        "--leaf",
        metavar="NAME=SPEC",
        help="A column's leaf: categorical[:N], bernoulli, binomial[:N], logistic[:N] or gaussian. "
        "The name * means all others. Repeatable.",
    ),
]
Drop = Annotated[list[str] | None, Option(metavar="NAME", help="Leave out a column, by name or position. Repeatable.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether text files have one. Else it is detected.")
]
Given = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="One observed value. Repeatable.")]
Evidence = Annotated[Path | None, Option(metavar="DATA", help="Rows of observed values, with gaps or fewer columns.")]

Importance = Annotated[str | None, Option(metavar="NAME", help="Rank edges by flow, weight, top-down or random.")]

Workers = Annotated[int | None, Option(metavar="N", help="Worker processes. More than one means Ray.")]
Threads = Annotated[int | None, Option(metavar="N", help="Threads for each worker.")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="Join the Ray cluster at this address.")]
Device = Annotated[str | None, Option(metavar="NAME", help="cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(metavar="NAME", help="Of a GPU's products: float32, bfloat16x3 or bfloat16.")]
Seed = Annotated[int | None, Option(min=0, max=2**32 - 1, metavar="N", help="The same seed gives the same result.")]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]


def chosen(**options: Any) -> dict[str, Any]:
    """The options that were given. The library has the defaults of the others."""
    return {name: value for name, value in options.items() if value is not None}


def refuse(options: Mapping[str, Any], reason: str) -> None:
    """An option that would have no effect is an error. `reason` follows its name."""
    for name in chosen(**options):
        raise InputError(f"--{name.replace('_', '-')} {reason}")


def pairs(texts: Iterable[str] | None, place: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, value = text.partition("=")
        if not name or not value:
            raise InputError(f"{place} takes a name and a value joined by =, not {text!r}. Write it like colour=red.")
        if found.setdefault(name, value) != value:
            raise InputError(f"{place} gives {name!r} two values, {found[name]!r} and {value!r}. Keep one.")
    return found


def require_output(path: Path, force: bool) -> None:
    """Refuse, before any long work, an output that could not be written after it."""
    require_free(path, force)
    require_writable(path.parent)


def require_writable(place: Path) -> None:
    """Refuse a folder that files cannot be made in. It need not exist yet."""
    folder = next(parent for parent in (place, *place.parents) if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(
            f"Cannot write in {place}: {folder} is not a folder that you may write in. Choose another place."
        )
