"""vMI: which variable to split an edge on."""

from typing import NamedTuple

import numpy as np

from pccore.kernels.cpu.jit import kernel
from pccore.kernels.cpu.lanes import popcount

_VALUES = 4  # Of each variable, the most common ones may be split off from the rest.


class Questions(NamedTuple):
    """Whether a variable has a value. They are in the order of their variables, and `bits` holds the answers."""

    start: np.ndarray  # [variable + 1]
    variable: np.ndarray
    value: np.ndarray
    bits: np.ndarray  # [question, word]
    n_log_n: np.ndarray


def questions_of(values: np.ndarray) -> Questions:
    """`values` is [variable, training row]. A binary variable has one question, and a constant one has none."""
    common = []
    for column in values:
        counts = np.bincount(column)
        common.append(np.argsort(-counts, kind="stable")[: min(_VALUES, np.count_nonzero(counts) - 1)])
    variable, value = np.repeat(np.arange(len(values)), list(map(len, common))), np.concatenate(common)
    rows = values.shape[1]
    bits = np.zeros((len(value), -(-rows // 64)), np.uint64)
    for question, answers in enumerate(bits.view(np.uint8)):
        answers[: -(-rows // 8)] = np.packbits(values[variable[question]] == value[question], bitorder="little")
    counts = np.arange(rows + 1.0)
    return Questions(
        variable.searchsorted(np.arange(len(values) + 1)), variable, value, bits, counts * np.log(counts.clip(1))
    )


@kernel
def most_informative(questions: Questions, end: np.ndarray, top: int, rows: np.ndarray, window: int) -> int:
    """Of the `window` questions nearest below `top` that tell `rows` apart, the one that says most about the others.

    It is -1 if there is none. A variable's subtree ends before `end`.
    """
    words, mask, width = np.empty(len(rows), np.int64), np.zeros(len(rows), np.uint64), 0
    for row in rows:
        if not width or words[width - 1] != row >> 6:
            words[width], width = row >> 6, width + 1
        mask[width - 1] |= np.uint64(1) << np.uint64(row & 63)
    window = min(window, questions.start[end[top]] - questions.start[top])
    bits, ones, chosen = np.empty((window, width), np.uint64), np.empty(window, np.int64), np.empty(window, np.int64)
    queue, head, tail, found = np.empty(end[top] - top, np.int64), 0, 1, 0
    queue[0] = top
    while head < tail and found < window:
        v, head = queue[head], head + 1
        for question in range(questions.start[v], min(questions.start[v + 1], questions.start[v] + window - found)):
            count = 0
            for word in range(width):
                bits[found, word] = questions.bits[question, words[word]] & mask[word]
                count += popcount(bits[found, word])
            ones[found], chosen[found] = count, question
            found += 0 < count < len(rows)
        child = v + 1
        while child < end[v]:
            queue[tail], tail, child = child, tail + 1, end[child]
    f, n, totals = questions.n_log_n, len(rows), np.zeros(found)
    for a in range(found):
        for b in range(a):
            if questions.variable[chosen[a]] != questions.variable[chosen[b]]:
                both, x, y = 0, ones[a], ones[b]
                for word in range(width):
                    both += popcount(bits[a, word] & bits[b, word])
                joint = f[both] + f[x - both] + f[y - both] + f[n - x - y + both]
                information = joint + f[n] - f[x] - f[n - x] - f[y] - f[n - y]
                totals[a], totals[b] = totals[a] + information, totals[b] + information
    best, most = -1, -1.0
    for a in range(found):
        if totals[a] > most + 1e-6:  # Ties go to the nearest.
            best, most = chosen[a], totals[a]
    return best
