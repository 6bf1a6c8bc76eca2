"""Completion markers, which let a map over blocks resume."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path


def run_once(function: Callable[[Any], Any], done: Path, numbered: tuple[int, Any]) -> Any:
    """A block's result as its marker holds it, so that a first run and a resumed one return the same."""
    position, block = numbered
    marker = done / f"block-{position:08d}.json"
    with suppress(OSError, ValueError):
        return json.loads(marker.read_text())
    text = _as_json(function(block), position)
    with atomic_path(marker, overwrite=True) as path:
        path.write_text(text)
    return json.loads(text)


def _as_json(result: Any, position: int) -> str:
    try:
        return json.dumps(result)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The result of block {position} cannot be recorded: {error}. "
            "Write large results to a file, and return numbers, text, lists or dicts."
        ) from None
