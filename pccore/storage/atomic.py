"""Outputs that appear whole or not at all."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pccore.errors import InputError
from pccore.storage.objects import url_of

MANIFEST = "_pccore.json"  # Marks a folder as a stored data set. Arrow's own readers skip names with an underscore.


def require_local(path: str | os.PathLike[str]) -> None:
    if url := url_of(path):
        raise InputError(f"{url} is in a store, where only `import` and `train` can write. Give a local path.")
    if re.match(r"[a-z][a-z0-9]+:/", os.fspath(path)):
        raise InputError(f"{path} looks like a URL, and only s3:// is supported. Give a local path.")


def require_free(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Refuse a target that exists, unless it may be overwritten. Only stored data sets are ever replaced as folders."""
    require_local(path := Path(path))
    with writing(path):
        if path.is_dir() and any(path.iterdir()) and not (path / MANIFEST).is_file():
            raise InputError(f"{path} is a folder that is not a stored data set, so it is kept. Choose another name.")
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a device or a pipe. Give the name of a file.")
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or replace it with --force (overwrite=True).")


@contextmanager
def atomic_path(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a path beside `path`, with the same extension, at which to make a file or a folder; then publish it."""
    require_free(path, overwrite)
    target = Path(os.path.realpath(path))
    temporary = _sibling(target, "partial")
    try:
        with writing(Path(path)):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            for part in [*temporary.rglob("*"), temporary]:
                _sync(part)
            require_free(path, overwrite)
            _replace(temporary, target)
            _sync(target.parent)
    finally:
        remove(temporary)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "Free some space, or write to another disk." if full else "Check the path and its permissions."
        raise InputError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}. {fix}") from error


def _replace(new: Path, target: Path) -> None:
    if not (target.exists() and (new.is_dir() or target.is_dir())):
        new.replace(target)
        return
    # A rename replaces only a file by a file.
    old = target.rename(_sibling(target, "old"))
    try:
        new.rename(target)
    except BaseException:
        old.rename(target)
        raise
    remove(old)


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{role}-{secrets.token_hex(4)}-{path.name[-60:]}")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
