"""A distilled HMM, and the folder that holds one: a model file beside `language.json`."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

import pccore as pc
from pclanguage.folders import require_replaceable

ABOUT = "language.json"  # Written last.
EPOCHS = "epochs"
STAMP = {"format": "pclanguage-run", "version": 1}


@dataclass(frozen=True, eq=False)
class Distilled:
    """A tied chain over a language model's tokens. Its last state alone emits EOS, and is never left.

    That holds only nearly for an imported checkpoint.
    """

    circuit: pc.Circuit
    language_model: str
    fingerprint: str  # Of the tokenizer's vocabulary.
    eos: int

    @property
    def initial(self) -> Tensor:
        """[state] The state that emits the first token."""
        return pc.chain_tables(self.circuit).initial

    @property
    def transitions(self) -> Tensor:
        """[from, to]"""
        return pc.chain_tables(self.circuit).transitions

    @property
    def emissions(self) -> Tensor:
        """[token, state]"""
        return pc.chain_tables(self.circuit).emissions

    @property
    def states(self) -> int:
        return len(self.initial)

    @property
    def vocabulary(self) -> int:
        return len(self.emissions)

    def to(self, *where: torch.device | torch.dtype | str) -> Distilled:
        return replace(self, circuit=self.circuit.to(*where))

    def unrolled(self, length: int) -> pc.Circuit:
        """The same HMM, as a circuit over `length` tokens."""
        initial, transitions, emissions = (table.to("meta") for table in pc.chain_tables(self.circuit))
        structure = pc.tied_chain(initial, transitions, emissions, length, fixed=True).structure
        return pc.Circuit(structure, self.circuit.parameters)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that `load_run` reads, whole or not at all."""
        require_free_run(folder := Path(folder).expanduser(), overwrite)
        with nullcontext(folder) if is_run(folder) else pc.atomic_path(folder, overwrite) as place:
            for stale in ABOUT, "options.json", "history.json":
                (place / stale).unlink(missing_ok=True)
            shutil.rmtree(place / EPOCHS, ignore_errors=True)
            pc.save(self.circuit, place / "model.safetensors")
            self.describe(place)

    def describe(self, folder: Path) -> None:
        about = {"language_model": self.language_model, "fingerprint": self.fingerprint, "eos": self.eos}
        with pc.atomic_path(folder / ABOUT, overwrite=True) as path:
            path.write_text(json.dumps(STAMP | about, indent=1), "utf-8")


def distilled_from(
    initial: Tensor,
    transitions: Tensor,
    emissions: Tensor,
    *,
    eos: int,
    language_model: str,
    fingerprint: str,
    length: int = 32,
) -> Distilled:
    """From probabilities [state], [from, to] and [token, state], which are copied."""
    circuit = pc.tied_chain(initial, transitions, emissions, length, fixed=True)
    return Distilled(circuit, language_model, fingerprint, eos)


def is_run(folder: Path) -> bool:
    return os.path.isfile(folder / ABOUT)


def require_free_run(folder: Path, overwrite: bool) -> None:
    """Refuse a place that `Distilled.save` would not write."""
    if is_run(folder):
        pc.require_free(folder / ABOUT, overwrite)
    else:
        require_replaceable(folder, overwrite, str(STAMP["format"]), "an HMM's run")


def load_run(path: str | os.PathLike[str] | Distilled, device: str | torch.device | None = None) -> Distilled:
    """The HMM that `distill` or `import_ctrlg` left in a folder. It stays on the CPU unless `device` is given."""
    run = path if isinstance(path, Distilled) else _read(Path(path).expanduser())
    return run if device is None else run.to(pc.usable_device(str(device)))


def _read(folder: Path) -> Distilled:
    if not is_run(folder):
        raise pc.InputError(
            f"{folder} holds no distilled HMM. Make one with `pccore language distill`, repeat that command if it was "
            "stopped, or convert a checkpoint of Ctrl-G with `pccore language import`."
        )
    damaged = pc.InputError(f"{folder / ABOUT} is damaged, or of another version. Copy it again, or distil again.")
    try:
        about = json.loads((folder / ABOUT).read_bytes())
        stamp, names, eos = (
            {key: about[key] for key in STAMP},
            [about["language_model"], about["fingerprint"]],
            about["eos"],
        )
    except (OSError, ValueError, KeyError, TypeError):
        raise damaged from None
    if stamp != STAMP or [type(value) for value in (*names, eos)] != [str, str, int]:
        raise damaged
    run = Distilled(pc.load(folder), names[0], names[1], eos)
    if not 0 <= eos < run.vocabulary:
        raise damaged
    return run
