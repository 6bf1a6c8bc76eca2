"""What a run folder holds beside its circuits. docs/genomes.md has the format."""

import json
import os
from pathlib import Path

import pyarrow as pa
from pyarrow import ipc

import pccore as pc
from pccore import InputError
from pcgenomes.model import Model, Window
from pcgenomes.sites import Sites

FORMAT, VERSION = "pcgenomes-model", 1
MANIFEST, SITES = "genomes.json", "sites.arrow"


def describe_run(run: pc.RunFolder, model: Model) -> None:
    """For a model of one window, whose circuit is the run's. The manifest comes last, and marks the run as whole."""
    ((start, stop, circuit),) = model.windows
    table, options = model.sites.to_arrow(), ipc.IpcWriteOptions(compression="zstd")
    with pc.atomic_path(run.path / SITES, True) as path, ipc.new_file(path, table.schema, options=options) as file:
        file.write(table)
    window = {"start": start, "stop": stop, "file": run.model.name, "structure": circuit.structure.fingerprint}
    about = {"model": model.name, "populations": model.populations, "windows": [window]}
    with pc.atomic_path(run.path / MANIFEST, True) as path:
        path.write_text(json.dumps({"format": FORMAT, "version": VERSION} | about, indent=1), "utf-8")


def load_model(run: str | os.PathLike[str] | Model) -> Model:
    """Read the run folder that `train` made."""
    if isinstance(run, Model):
        return run
    folder = Path(run).expanduser()
    if not (folder / MANIFEST).is_file():
        raise InputError(
            f"{folder} has no {MANIFEST}. Give a run folder of `pccore genomes train`; if it is one and unfinished, "
            "repeat that command."
        )
    try:
        about = json.loads((folder / MANIFEST).read_bytes())
        if about["format"] != FORMAT:
            raise ValueError(f"{MANIFEST} is another kind of file")
        if about["version"] != VERSION:
            raise InputError(f"{folder / MANIFEST} has format version {about['version']}. Upgrade pccore to read it.")
        with ipc.open_file(folder / SITES) as file:
            (table := file.read_all()).validate(full=True)
        sites, windows = Sites.from_arrow(table), tuple(_window(folder, **each) for each in about["windows"])
        if [0, *(window.stop for window in windows)] != [*(window.start for window in windows), len(sites)]:
            raise ValueError("its windows do not cover its sites")
        populations = tuple(map(str, about["populations"]))
        if populations and any(window.circuit.root.weights.numel() != len(populations) for window in windows):
            raise ValueError("its circuits are not of its populations")
        return Model(str(about["model"]), sites, windows, populations)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
        raise InputError(f"{folder} is damaged ({error}). Copy it again, or train it again.") from None


def _window(folder: Path, start: int, stop: int, file: str, structure: str) -> Window:
    circuit = pc.load(folder / Path(file).name)
    if circuit.structure.fingerprint != structure or circuit.variables != stop - start:
        raise ValueError(f"{file} is another run's")
    return Window(start, stop, circuit)
