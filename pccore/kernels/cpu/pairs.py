"""Mutual information between one variable and many, from exact counts."""

import numpy as np

from pccore.kernels.cpu.jit import in_threads, kernel
from pccore.kernels.cpu.lanes import at, pointer, popcount


class PairCounter:
    """`levels` [variable, row] is 0 where a value is missing, and 1 at each variable's most common level.

    Rows at that level are never visited: their counts follow from the marginals.
    """

    def __init__(self, levels: np.ndarray, threads: int) -> None:
        variables, rows = levels.shape
        self.levels, self.threads, height = levels, threads, max(int(levels.max()), 1) + 1
        self.marginals = np.stack([np.bincount(column, minlength=height) for column in levels])
        counts = np.arange(rows + 1.0)
        self.n_log_n = counts * np.log(counts.clip(1))
        # With few levels, the rows of each are a set of bits, and a joint count is the size of an intersection.
        self.bits = np.zeros((variables, height * (height <= 6), -(-rows // 512) * 8), np.uint64)
        for level in range(self.bits.shape[1]):
            if level != 1:
                self.bits[:, level].view(np.uint8)[:, : -(-rows // 8)] = np.packbits(levels == level, axis=1)

    def information(self, variable: int, others: np.ndarray) -> np.ndarray:
        """In nats, over the rows that have both values, times those rows' share of all."""
        out = np.empty(len(others))
        order = np.empty(0, np.int64) if self.bits.size else np.argsort(self.levels[variable], kind="stable")
        work = len(others) * (self.bits[0].size or self.levels.shape[1])
        threads = max(1, min(self.threads, work >> 18))

        def share(thread: int) -> None:
            part = slice(len(others) * thread // threads, len(others) * (thread + 1) // threads)
            scratch = np.empty((3, self.marginals.shape[1]), np.int64)
            tables = self.levels, self.bits, self.marginals, self.n_log_n
            _information(variable, others[part], order, *tables, scratch, out[part])

        in_threads(share, threads)
        return out


@kernel
def _information(
    first: int,
    others: np.ndarray,
    order: np.ndarray,
    levels: np.ndarray,
    bits: np.ndarray,
    marginals: np.ndarray,
    n_log_n: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    height, rows, words, f = marginals.shape[1], levels.shape[1], bits.shape[2], pointer(n_log_n)
    joint, common, seen = pointer(scratch), at(pointer(scratch), height), at(pointer(scratch), 2 * height)
    ours = at(pointer(marginals), first * height)
    for k, second in enumerate(others):
        theirs, column = at(pointer(marginals), second * height), at(pointer(levels), second * rows)
        for b in range(height):
            common[b] = seen[b] = theirs[b]
        total, both, start = 0.0, 0, 0
        for a in range(height):
            start += ours[a]
            if a == 1 or not ours[a]:
                continue
            for b in range(height):
                joint[b] = 0
            if bits.shape[1]:
                joint[1], left = ours[a], at(pointer(bits), (first * height + a) * words)
                for b in range(height):
                    if b != 1 and theirs[b]:
                        right, count = at(pointer(bits), (second * height + b) * words), 0
                        for word in range(words):
                            count += popcount(left[word] & right[word])
                        joint[b], joint[1] = count, joint[1] - count
            else:
                for position in range(start - ours[a], start):
                    joint[column[pointer(order)[position]]] += 1
            for b in range(height):
                common[b] -= joint[b]
            if a:
                total -= f[ours[a] - joint[0]]
                for b in range(1, height):
                    total += f[joint[b]]
            else:
                for b in range(height):
                    seen[b] -= joint[b]
        for b in range(1, height):
            total += f[common[b]] - f[seen[b]]
            both += seen[b]
        out[k] = max(0.0, (total - f[ours[1] - common[0]] + f[both]) / rows)
