"""Output folders. Even with `overwrite`, one replaces only a folder of its own kind."""

import json
from pathlib import Path

import pccore as pc

RECORD = "_pccore.json"  # Its `format` says what the folder is.


def require_replaceable(out: Path, overwrite: bool, kind: str, what: str) -> None:
    if out.is_dir() and any(out.iterdir()) and recorded(out, "format") != kind:
        raise pc.InputError(f"{out} is a folder that is not {what}, so it is kept. Choose another name.")
    pc.require_free(out, overwrite)


def recorded(folder: Path, key: str) -> object:
    """None if the folder has no such record."""
    try:
        return json.loads((folder / RECORD).read_bytes())[key]
    except (OSError, ValueError, KeyError, TypeError):
        return None
