"""The E-step beside one that works as Ctrl-G's does: `python -m benchmarks.language.distill [STATES ...]`.

Both run on one thread, in turns, and each figure is the best processor time of its turns.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

import pccore as pc
from benchmarks.machine import describe
from benchmarks.tables import TIMES, Figure, Row, Table

VOCABULARY, LENGTH, EOS = 50_257, 32, 50_256
BATCH = 256  # Ctrl-G's.
TURNS = 2


def plain_flows(log_initial: Tensor, transitions: Tensor, log_emissions: Tensor, rows: Tensor) -> pc.ChainTables:
    """In log space, with emissions [state, token] that are gathered twice, and with padding as any other token."""
    states = len(transitions)
    totals = pc.ChainTables(torch.zeros(states), torch.zeros(states, states), torch.zeros(VOCABULARY, states))
    for tokens in rows.T.split(BATCH, 1):
        places = torch.arange(states)[:, None], tokens[:, None]
        emitted = log_emissions[places]  # [position, state, row]
        logs = [emitted[-1]]
        for position in reversed(range(LENGTH - 1)):
            top = logs[0].amax(0)
            logs.insert(0, (transitions @ (logs[0] - top).exp()).log() + top + emitted[position])
        emitted, flows = log_emissions[places], [(log_initial[:, None] + logs[0]).softmax(0)]
        for position in range(LENGTH - 1):
            top = logs[position + 1].amax(0)
            ratio = flows[-1] / (logs[position] - emitted[position] - top).exp()
            below = (logs[position + 1] - top).exp()
            totals.transitions.add_(ratio @ below.T)
            flows.append((transitions.T @ ratio) * below)
        totals.initial.add_(flows[0].sum(1))
        totals.emissions.index_add_(0, tokens.flatten(), torch.stack([flow.T for flow in flows]).flatten(0, 1))
    totals.transitions.mul_(transitions)
    return totals


def language_chain(states: int) -> pc.Circuit:
    """Its last state is for EOS. It leaks a little, as the plain E-step needs."""
    noise = torch.Generator().manual_seed(0)
    transitions, emissions = (torch.rand(size, states, generator=noise).add_(0.01) for size in (states, VOCABULARY))
    transitions[-1], emissions[EOS], emissions[:, -1] = 1e-9, 1e-9, 1e-9
    transitions[-1, -1] = emissions[EOS, -1] = 1
    tables = transitions.div_(transitions.sum(1, keepdim=True)), emissions.div_(emissions.sum(0))
    return pc.tied_chain(torch.full((states,), 1 / states), *tables, LENGTH, fixed=True)


def sentences(count: int, padded: bool) -> np.ndarray:
    """Tokens by Zipf's law. If `padded`, a sentence has 11.4 on average, as CommonGen's do."""
    random, shares = np.random.default_rng(0), 1 / np.arange(1, EOS + 1)
    rows = random.choice(EOS, (count, LENGTH), p=shares / shares.sum())
    lengths = np.round(random.gamma(9, 11.4 / 9, (count, 1))) if padded else LENGTH
    return np.where(np.arange(LENGTH) < lengths, rows, EOS).astype(np.int32)


def timed(call: Callable[[], object]) -> tuple[float, object]:
    began = time.process_time()
    result = call()
    return time.process_time() - began, result


def measure(states: int) -> list[Row]:
    circuit, count, found = language_chain(states), {256: 2048, 1024: 1024}.get(states, 256), []
    initial, transitions, emissions = pc.chain_tables(circuit)
    plain = partial(plain_flows, initial.log(), transitions, emissions.T.contiguous().log_())
    for padded in True, False:
        rows, best = sentences(count, padded), np.full(2, np.inf)
        for _ in range(TURNS):
            ours, flows = timed(partial(pc.flows, circuit, rows))
            theirs, expected = timed(partial(plain, torch.from_numpy(rows).long()))
            best = np.minimum(best, [ours, theirs])
        for table, other in zip(pc.chain_tables(circuit, flows), expected, strict=True):
            assert table.sub_(other).abs_().sum() < 1e-4 * other.sum()
        target = {"must" if states <= 1024 else "goal": 2}
        found.append(
            {
                "States": Figure(states),
                "Sequences": "padded" if padded else "of 32 real tokens",
                "pccore": Figure(count / best[0]),
                "Plain torch": Figure(count / best[1]),
                "Ratio": Figure(best[1] / best[0], TIMES, **target),
            }
        )
    return found


def main() -> None:
    torch.set_num_threads(1)
    print(describe().markdown())
    rows = [row for states in map(int, sys.argv[1:] or (256, 1024, 4096)) for row in measure(states)]
    print(Table("E-step", "Sequences a second, over GPT-2's vocabulary. The counts agree.", rows).markdown())


if __name__ == "__main__":
    main()
