"""Pickling structures and functions, with the code that a worker could not import."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from ray import cloudpickle

from pccore.errors import InputError


def pack(value: object, what: str, foreign: bool = False) -> bytes:
    """What the script defines always travels by value; so do the modules beside it, to `foreign` machines."""
    try:
        with _by_value(_modules_beside_script() if foreign else []):
            return cloudpickle.dumps(value, protocol=pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"Cannot send {what} between processes: {error}. Keep open files, locks and the like out of it."
        ) from error


def unpack(parcel: bytes) -> Any:
    try:
        return pickle.loads(parcel)
    except ImportError as error:
        raise InputError(f"A worker cannot import the code sent to it: {error}. Install it on every machine.") from None


def _modules_beside_script() -> list[ModuleType]:
    folder = Path(getattr(sys.modules["__main__"], "__file__", None) or "notebook").resolve().parent
    beside = {file.stem: file for file in folder.glob("*.py")}
    loaded = {name: getattr(sys.modules.get(name), "__file__", None) for name in beside}
    return [sys.modules[name] for name, file in loaded.items() if file and Path(file).resolve() == beside[name]]


@contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
    added = [module for module in modules if module.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
