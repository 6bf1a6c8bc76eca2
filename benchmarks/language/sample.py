"""Sampling beside transformers' `generate`: `python -m benchmarks.language.sample runs/adapted`."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import stats

import pclanguage as pl
from benchmarks.machine import describe
from benchmarks.tables import TIMES, Figure, Row, Table
from pclanguage import models

LENGTH, RATE = 32, "{:,.1f}"


def generated(model: Any, lm: pl.LanguageModel, count: int) -> np.ndarray:
    start = torch.full((count, 1), lm.bos, device=lm.device)
    unbiased = {"do_sample": True, "top_k": 0, "top_p": 1.0, "temperature": 1.0}
    tokens = model.generate(
        start, attention_mask=torch.ones_like(start), max_new_tokens=LENGTH, pad_token_id=lm.eos, **unbiased
    )
    return torch.nn.functional.pad(tokens[:, 1:], (0, LENGTH + 1 - tokens.shape[1]), value=lm.eos).cpu().numpy()


def timed(call: Callable[[int], np.ndarray], size: int, least: int, clock: Callable[[], float]) -> tuple[float, Any]:
    """Sequences a second, in batches of `size`, and the sequences."""
    start = clock()
    tokens = np.concatenate([call(size) for _ in range(-(-least // size))])
    return len(tokens) / (clock() - start), tokens


def compare(name: str, dtype: str, options: argparse.Namespace) -> Row:
    lm = pl.load_language_model(name, device=options.device, dtype=dtype)
    plain = models.pretrained(lm.name, lm.dtype)[0].to(lm.device)
    clock = time.process_time if lm.device.type == "cpu" else time.perf_counter
    theirs = partial(generated, plain, lm)

    def ours(count: int) -> np.ndarray:
        return pl.draw(lm, count, length=LENGTH, batch_size=count).tokens

    ours(2), theirs(2)
    runs = {size: timed(theirs, size, options.least, clock) for size in options.batches}
    rate, tokens = timed(ours, options.count, 1, clock)
    both = tokens, np.concatenate([rows for _, rows in runs.values()])
    lengths = [(rows != lm.eos).sum(1) for rows in both]
    # BPE numbers its rarer tokens later, so a cut-off tail would lower these.
    highest = [np.where(rows != lm.eos, rows, 0).max(1) for rows in both]
    row: Row = {"dtype": dtype}
    row |= {f"generate, {size}": Figure(own, RATE) for size, (own, _) in runs.items()}
    row |= {"pccore": Figure(rate, RATE), "Ratio": Figure(rate / max(own for own, _ in runs.values()), TIMES, must=2)}
    row["Mean lengths"] = " and ".join(f"{own.mean():.2f}" for own in lengths)
    alike = {"Lengths alike, p": lengths, "Highest ids alike, p": highest}
    return row | {name: Figure(stats.ks_2samp(*pair).pvalue, "{:.2f}") for name, pair in alike.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lm", help="a model that `pccore language finetune` has adapted")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--batches", nargs="+", type=int, default=[16, 64, 128, 256], help="generate's batch sizes")
    parser.add_argument("--least", type=int, default=64, help="sequences that generate draws at each size")
    parser.add_argument("--count", type=int, default=1024, help="sequences that pccore draws, in one batch")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(describe().markdown())
    rows = [compare(options.lm, dtype, options) for dtype in options.dtypes]
    note = f"Of at most {LENGTH} tokens, by generate's batch size. On a CPU, one thread's processor time."
    print(Table("Sequences a second", note, rows).markdown())


if __name__ == "__main__":
    main()
