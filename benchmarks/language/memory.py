"""The memory that `distill` takes, beside what its check asks for: `python -m benchmarks.language.memory`.

It distils made-up samples over GPT-2's vocabulary in this process, with batches that fill the kernels' buffers.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import pccore as pc
import pclanguage as pl
from benchmarks.language.distill import EOS, LENGTH, VOCABULARY, sentences
from benchmarks.machine import describe
from benchmarks.tables import SECONDS, Figure, Row, Table
from pclanguage.distilling.room import needs

WIDTH, HELD_OUT, GB = 1280, 32, "{:.1f} GB"  # The width is gpt2-large's.


def made_up_samples(folder: Path, count: int) -> pl.Samples:
    tokens = sentences(count, padded=False)
    about = {"language_model": "none", "weights": "", "dtype": "float32", "fingerprint": "", "seed": 0, "prompts": [""]}
    sizes = {"vocabulary": VOCABULARY, "eos": EOS, "length": LENGTH, "sequences": count, "shard_size": count}
    samples = pl.Samples(folder, **about, **sizes, hidden_shards=1, real_tokens=tokens.size)
    samples.write("hidden", 0, hidden=torch.randn(tokens.size, WIDTH).half().numpy())
    samples.write("tokens", 0, tokens=tokens, log_prob=np.zeros(count, np.float32))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=4096)
    parser.add_argument("--epochs", type=int, default=3, help="of two steps each")
    parser.add_argument("--device")
    options = parser.parse_args()
    gpu = pc.usable_device(options.device).type == "cuda"
    batch_size, began = 2048 if gpu else 256, time.perf_counter()
    print(describe().markdown())
    with tempfile.TemporaryDirectory() as folder:
        samples = made_up_samples(Path(folder), 2 * batch_size + HELD_OUT)
        settings = {"batch_size": batch_size, "held_out": HELD_OUT, "iterations": 1, "workers": 1}
        made = pl.distill(samples, Path(folder, "run"), **vars(options), **settings)
    assert np.isfinite(made.held_out.log_likelihood)
    asked = needs(options.states, VOCABULARY, len(samples) * LENGTH, gpu=gpu, on_ray=False)
    peaks = [("Host", 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, asked.driver)]
    peaks += [("GPU", torch.cuda.max_memory_allocated(), asked.worker)] if gpu else []
    limit = 24 if options.states <= 4096 else None
    rows: list[Row] = [
        {"Memory": place, "Peak": Figure(peak / 1e9, GB, limit, under=True), "Asked for": Figure(need / 1e9, GB)}
        for place, peak, need in peaks
    ]
    note = f"{len(made.hmm.circuit.parameters):,} parameters, in {SECONDS.format(time.perf_counter() - began)}."
    print(Table(f"Distilling {options.states:,} states", f"{note} The host's peak includes Python.", rows).markdown())


if __name__ == "__main__":
    main()
