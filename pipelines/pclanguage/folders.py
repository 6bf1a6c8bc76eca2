"""Output folders. Even with `overwrite`, one replaces only a folder of its own kind."""

import json
from pathlib import Path

import pccore as pc

RECORD = "_pccore.json"  # Its `format` says what the folder is.


def require_replaceable(out: Path, overwrite: bool, kind: str, what: str) -> None:
    if out.is_dir() and any(out.iterdir()) and _format_of(out) != kind:
        raise pc.InputError(f"{out} is a folder that is not {what}, so it is kept. Choose another name.")
    pc.require_free(out, overwrite)


def _format_of(folder: Path) -> object:
    try:
        return json.loads((folder / RECORD).read_bytes())["format"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
