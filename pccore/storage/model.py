"""The model file: one safetensors file, described in docs/formats.md."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from pccore.circuit.circuit import Circuit
from pccore.circuit.columns import columns_from_json, columns_to_json, leaf_from_json, leaf_to_json
from pccore.circuit.leaf import Leaf
from pccore.circuit.structure import Structure
from pccore.circuit.validation import validate
from pccore.errors import InputError
from pccore.storage.atomic import atomic_path
from pccore.storage.objects import fetched, has_object, url_of
from pccore.storage.run import MODEL_NAME

VERSION = 1

Families = Iterable[type[Leaf] | Leaf]


def save(circuit: Circuit, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
    """Write the circuit, whole or not at all."""
    write_arrays(path, "model", *pack(circuit), overwrite)


def load(path: str | os.PathLike[str], leaves: Families = ()) -> Circuit:
    """Read a model file or a run folder's model. `leaves` lists the leaf families that are not built in."""
    if url := url_of(path):
        path = fetched(url if has_object(url) else f"{url}/{MODEL_NAME}")
    path = Path(path).expanduser()
    if path.is_dir():
        if not (path / MODEL_NAME).is_file():
            raise InputError(f"{path} holds no {MODEL_NAME}. If it is an unfinished run, repeat its training command.")
        path /= MODEL_NAME
    return unpack(*read_arrays(path, "model"), leaves, path)


def pack(circuit: Circuit) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    structure = circuit.structure
    arrays = {name: _narrowed(array) for name, array in structure.arrays().items()}
    description = {"columns": columns_to_json(structure.columns), "leaves": list(map(leaf_to_json, structure.leaves))}
    return arrays | {"parameters": circuit.parameters.numpy(force=True)}, description


def unpack(arrays: Mapping[str, np.ndarray], description: Mapping[str, Any], leaves: Families, path: Path) -> Circuit:
    leaves = list(leaves) if isinstance(leaves, Iterable) else [leaves]
    try:
        if sum(entry["count"] for entry in description["columns"]) > len(arrays["kind"]):
            raise ValueError("there are more columns than blocks")
        structure = Structure(
            columns_from_json(description["columns"], leaves),
            tuple(leaf_from_json(stored, leaves) for stored in description["leaves"]),
            **{name: _widened(name, array) for name, array in arrays.items() if name != "parameters"},
        )
        return validate(structure, torch.from_numpy(arrays["parameters"]))
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again, or train it again.") from None


def write_arrays(
    path: str | os.PathLike[str], kind: str, arrays: Mapping[str, np.ndarray], about: dict[str, Any], overwrite: bool
) -> None:
    """A versioned, checksummed safetensors file."""
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    try:
        text = json.dumps(about, separators=(",", ":"))
    except TypeError as error:
        raise InputError(f"Cannot write {path}: a leaf family's attributes must be JSON values ({error}).") from None
    header = {"format": f"pccore-{kind}", "version": str(VERSION), "about": text, "crc32": _checksum(arrays, text)}
    with atomic_path(Path(path).expanduser(), overwrite) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # safetensors would leave a file that only its owner can read.
        try:
            save_file(arrays, temporary, header)
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}. Free some space, or write to another disk.") from None
        temporary.chmod(mode)


def read_arrays(path: Path, kind: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a model file or a run folder.")
    try:
        with safe_open(path, "np") as file:
            header = file.metadata() or {}
            if header.get("format") != f"pccore-{kind}":
                raise InputError(f"{path} is a safetensors file, but not a pccore {kind}. Give one that pccore wrote.")
            if header.get("version") != str(VERSION):
                raise InputError(f"{path} has format version {header.get('version')}. Upgrade pccore to read it.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{path} is not a pccore {kind}, or is cut short ({error}). Give a whole file that pccore wrote."
        ) from None
    if header.get("crc32") != _checksum(arrays, header.get("about", "")):
        raise InputError(f"{path} is damaged: its checksum is wrong. Copy it again, or train it again.")
    return arrays, json.loads(header["about"])


def _checksum(arrays: Mapping[str, np.ndarray], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return f"{checksum:08x}"


def _narrowed(array: np.ndarray) -> np.ndarray:
    if array.dtype == bool:
        return array
    low, high = array.min(initial=0), array.max(initial=0)
    return array.astype(np.min_scalar_type(-max(high + 1, -low) if low < 0 else high))


def _widened(name: str, array: np.ndarray) -> np.ndarray:
    dtype = bool if name in ("indexed", "sparse", "fixed") else np.int32 if name in ("index", "column") else np.int64
    return array.astype(dtype, casting="same_kind").reshape(len(array))
