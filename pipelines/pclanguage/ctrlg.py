"""Ctrl-G's checkpoints: a folder with `config.json` and `model.safetensors`. TRACE's and GeLaTo's are read too."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

import pccore as pc
from pclanguage import models
from pclanguage.folders import RECORD, require_replaceable
from pclanguage.run import Distilled, distilled_from, load_run

WEIGHTS, CONFIG = "model.safetensors", "config.json"
STAMP = {"format": "pclanguage-export", "version": 1}
# Ctrl-G subtracts logarithms, so a probability of zero would give it NaN.
LEAST_TRANSITION, LEAST_PROBABILITY = 1e-15, 1e-30


def export_ctrlg(
    run: str | os.PathLike[str] | Distilled, out: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write a folder for Ctrl-G's `HMM.from_pretrained`."""
    out = Path(out).expanduser()
    require_replaceable(out, overwrite, str(STAMP["format"]), "an exported HMM")
    run = load_run(run).to("cpu", torch.float32)
    beta = torch.empty(run.states, run.vocabulary).copy_(run.emissions.T)
    tensors = {
        "alpha_exp": run.transitions.clamp(min=LEAST_TRANSITION),
        "beta": beta.clamp_(min=LEAST_PROBABILITY).log_(),
        "gamma": run.initial.clamp(min=LEAST_PROBABILITY).log(),
    }
    texts = {
        CONFIG: {"hidden_states": run.states, "vocab_size": run.vocabulary, "eos_token_id": run.eos},
        # The checkpoint itself does not say whose tokens it models.
        RECORD: STAMP | {"language_model": run.language_model, "fingerprint": run.fingerprint},
    }
    with pc.atomic_path(out, overwrite) as folder:
        folder.mkdir()
        for name, content in texts.items():
            (folder / name).write_text(json.dumps(content, indent=1), "utf-8")
        try:
            save_file(tensors, folder / WEIGHTS, {"format": "pt"})
        except SafetensorError as error:
            raise pc.InputError(f"Cannot write {out}: {error}. Free some space, or write to another disk.") from None
        shutil.copymode(folder / CONFIG, folder / WEIGHTS)  # safetensors leaves a file that only its owner can read.


def import_ctrlg(
    checkpoint: str | os.PathLike[str], lm: str | os.PathLike[str] | models.LanguageModel | None = None
) -> Distilled:
    """Read a checkpoint's folder or its file of weights, which was made for the tokens of `lm`.

    `lm` may be left out for a folder that `export_ctrlg` wrote.
    """
    path = Path(checkpoint).expanduser()
    file = path / WEIGHTS if path.is_dir() else path
    initial, transitions, emissions = _probabilities(_tensors(file), file)
    config, ours = (_settings(file.with_name(name)) if file.name == WEIGHTS else {} for name in (CONFIG, RECORD))
    if lm is None and not isinstance(lm := ours.get("language_model"), str):
        raise pc.InputError(f"{path} does not say which language model it was made for. Name it with --lm (lm=).")
    model = lm if isinstance(lm, models.LanguageModel) else models.load_language_model(lm, device="cpu")
    for what, theirs, own in (
        ("number of tokens", len(emissions), model.vocabulary),
        ("EOS", config.get("eos_token_id"), model.eos),
        ("tokenizer's fingerprint", ours.get("fingerprint"), model.fingerprint),
    ):
        if theirs not in (None, own):
            raise pc.InputError(
                f"{path} was made for another tokenizer: its {what} is {theirs}, and that of {model.name} is {own}. "
                "Name the language model that it was distilled from."
            )
    about: dict[str, Any] = {"eos": model.eos, "language_model": model.name, "fingerprint": model.fingerprint}
    return distilled_from(initial, transitions, emissions, **about)


def _tensors(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise pc.InputError(f"{file} does not exist. Download the checkpoint, and give its folder or its weights.")
    try:
        found = load_file(file) if file.suffix.lower() == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        return {name: value.detach().float() for name, value in found.items() if isinstance(value, Tensor)}
    except Exception:  # safetensors, zip and pickle each have errors of their own.
        raise pc.InputError(
            f"{file} is cut short, or holds something other than named tensors. Give a whole checkpoint of Ctrl-G."
        ) from None


def _probabilities(tensors: dict[str, Tensor], file: Path) -> tuple[Tensor, Tensor, Tensor]:
    def table(name: str) -> Tensor:
        """One whose name ends in _exp holds probabilities, and any other their logarithms."""
        if f"{name}_exp" not in tensors and name not in tensors:
            raise pc.InputError(f"{file} has no tensor {name} or {name}_exp. Give a checkpoint of Ctrl-G.")
        return tensors[f"{name}_exp"] if f"{name}_exp" in tensors else tensors[name].exp_()

    alpha, beta, gamma = table("alpha"), table("beta"), table("gamma").flatten()
    states = len(gamma)
    if not states or alpha.shape != (states, states) or beta.shape[:-1] != (states,):
        raise pc.InputError(
            f"{file} has {states:,} initial states, transitions {list(alpha.shape)} and emissions {list(beta.shape)}. "
            "Give a checkpoint of a dense HMM, with [state, state] and [state, token]."
        )
    for name, rows in ("alpha", alpha), ("beta", beta), ("gamma", gamma[None]):
        totals = rows.sum(1, keepdim=True)
        if not ((totals - 1).abs().max() < 0.02 and rows.min() >= 0):
            raise pc.InputError(f"{file}: the rows of {name} are not distributions. Give an undamaged checkpoint.")
        rows /= totals
    return gamma, alpha, beta.T


def _settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise pc.InputError(f"Cannot read {file} ({error}). Copy the checkpoint again.") from None
