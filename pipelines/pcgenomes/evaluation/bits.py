"""Haplotypes at one bit an allele, and the counts that every measure is made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba import extending

BLOCK = 1 << 24  # Alleles or distances held at once.
TILE = 16  # Rows that stay in the cache while all others pass.


@dataclass(frozen=True)
class Bits:
    """Rows of `length` alleles. A missing allele is 0 in both planes."""

    alt: np.ndarray  # uint64 [row, word]
    known: np.ndarray | None  # The same shape; None when nothing is missing.
    length: int

    def __len__(self) -> int:
        return len(self.alt)

    def __getitem__(self, rows: slice | np.ndarray) -> Bits:
        return Bits(self.alt[rows], None if self.known is None else self.known[rows], self.length)

    @property
    def called(self) -> np.ndarray:
        if self.known is not None:
            return self.known
        return np.repeat(_words(np.ones((1, self.length), bool)), len(self), axis=0)

    def alleles(self) -> np.ndarray:
        """int8 [row, length], with -1 where missing."""
        alt = _flags(self.alt, self.length).view(np.int8)
        return alt if self.known is None else alt + _flags(self.known, self.length).view(np.int8) - 1

    def stretch(self, start: int, length: int) -> Bits:
        """Both are multiples of 64."""
        words = slice(start // 64, (start + length) // 64)
        known = None if self.known is None else self.known[:, words].copy()
        return Bits(self.alt[:, words].copy(), known, min(length, self.length - start))

    def transposed(self) -> Bits:
        known = None if self.known is None else _transpose(self.known)[: self.length]
        return Bits(_transpose(self.alt)[: self.length], known, len(self))

    def counts(self) -> np.ndarray:
        """[row, 2]: how many alleles are REF, and how many ALT."""
        alt = ones(self.alt)
        return np.stack([(self.length if self.known is None else ones(self.known)) - alt, alt], axis=1)


def pack(haplotypes: np.ndarray) -> Bits:
    """From int8 [haplotype, site]."""
    known = _words(haplotypes >= 0) if haplotypes.min() < 0 else None
    return Bits(_words(haplotypes == 1), known, haplotypes.shape[1])


def stack(parts: Sequence[Bits], axis: int = 0) -> Bits:
    """Join rows, or along axis 1 stretches of the same rows, all but the last of them whole words long."""
    complete = all(part.known is None for part in parts)
    known = None if complete else np.concatenate([part.called for part in parts], axis)
    length = sum(part.length for part in parts) if axis else parts[0].length
    return Bits(np.concatenate([part.alt for part in parts], axis), known, length)


def ones(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words).sum(axis=-1, dtype=np.int64)


def blocks(rows: int, width: int) -> list[slice]:
    step = max(TILE, BLOCK // width)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def hamming(first: Bits, second: Bits) -> np.ndarray:
    """int32 [first, second]. With missing alleles: over the sites that both have, scaled up to all sites."""
    distances = np.empty((len(first), len(second)), np.int32)
    if first.known is None and second.known is None:
        _hamming(first.alt, second.alt, distances)
    else:
        _hamming_with_gaps(first.alt, first.called, second.alt, second.called, first.length, distances)
    return distances


def r_squared(sites: Bits, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """LD of each pair of rows, over the haplotypes that have both; 0 where one of the two does not vary."""
    values = np.empty(len(first))
    _r_squared(sites.alt, sites.known, sites.length, first, second, values)
    return values


def _words(flags: np.ndarray) -> np.ndarray:
    words = np.zeros((len(flags), -(-flags.shape[1] // 64)), np.uint64)
    packed = np.packbits(flags, axis=1, bitorder="little")
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    return words


def _flags(words: np.ndarray, length: int) -> np.ndarray:
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1, count=length, bitorder="little")


_compiled: Any = numba.njit(cache=True, nogil=True, error_model="numpy")
_instruction: Any = extending.intrinsic


@_instruction
def _popcount(_context: Any, word: Any) -> Any:
    return numba.int64(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@_compiled
def _hamming(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    last = len(first) - 1
    for start in range(0, len(first), TILE):
        for j in range(len(second)):
            for a in range(start, min(start + TILE, len(first)), 4):
                b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
                to_a = to_b = to_c = to_d = 0
                for w in range(first.shape[1]):
                    word = second[j, w]
                    to_a += _popcount(first[a, w] ^ word)
                    to_b += _popcount(first[b, w] ^ word)
                    to_c += _popcount(first[c, w] ^ word)
                    to_d += _popcount(first[d, w] ^ word)
                out[a, j], out[b, j], out[c, j], out[d, j] = to_a, to_b, to_c, to_d


@_compiled
def _hamming_with_gaps(
    first: np.ndarray, in_first: np.ndarray, second: np.ndarray, in_second: np.ndarray, length: int, out: np.ndarray
) -> None:
    for start in range(0, len(first), TILE):
        for j in range(len(second)):
            for i in range(start, min(start + TILE, len(first))):
                differ = shared = 0
                for w in range(first.shape[1]):
                    both = in_first[i, w] & in_second[j, w]
                    shared += _popcount(both)
                    differ += _popcount((first[i, w] ^ second[j, w]) & both)
                out[i, j] = int(differ * length / shared + 0.5) if shared else length


@_compiled
def _r_squared(
    alt: np.ndarray, known: np.ndarray | None, length: int, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(out)):
        i, j = first[pair], second[pair]
        n = length if known is None else 0
        a = b = both = 0
        for w in range(alt.shape[1]):
            x, y = alt[i, w], alt[j, w]
            if known is not None:
                x, y = x & known[j, w], y & known[i, w]
                n += _popcount(known[i, w] & known[j, w])
            a += _popcount(x)
            b += _popcount(y)
            both += _popcount(x & y)
        spread = float(a * (n - a)) * float(b * (n - b))
        out[pair] = float(n * both - a * b) ** 2 / spread if spread else 0.0


@_compiled
def _transpose(words: np.ndarray) -> np.ndarray:
    """Each square of 64 x 64 bits is turned by swapping ever smaller corners."""
    out = np.empty((64 * words.shape[1], (len(words) + 63) // 64), np.uint64)
    square = np.empty(64, np.uint64)
    for band in range(out.shape[1]):
        for w in range(words.shape[1]):
            for i in range(64):
                square[i] = words[64 * band + i, w] if 64 * band + i < len(words) else np.uint64(0)
            mask = np.uint64(0xFFFFFFFF)
            for half in (32, 16, 8, 4, 2, 1):
                for i in range(64):
                    if not i & half:
                        swap = ((square[i] >> np.uint64(half)) ^ square[i + half]) & mask
                        square[i] ^= swap << np.uint64(half)
                        square[i + half] ^= swap
                mask ^= mask << np.uint64(half // 2)
            out[64 * w : 64 * w + 64, band] = square
    return out
