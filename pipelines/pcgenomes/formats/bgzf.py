"""Text files that are plain, gzipped, or in BGZF: the gzip in independent blocks that VCF and BCF use."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from zlib_ng import gzip_ng, zlib_ng

HEADER = bytes.fromhex("1f8b08040000000000ff060042430200")
END = HEADER + bytes.fromhex("1b0003000000000000000000")  # An empty block, which every whole file ends with.
BLOCK_BYTES = 0xFF00
LEVEL = 3  # On genotypes, four times as fast as level 6, for files a quarter larger.
SPAN_BYTES = 2**25
BUFFER_BYTES = 2**18


class Span(NamedTuple):
    """A stretch of a file. It owns the lines that follow its line breaks; the first span also owns the first line."""

    offset: int = 0  # In the file as it is stored.
    length: int | None = None  # Of the text. None is all the rest.


@contextmanager
def open_text(path: Path, offset: int = 0) -> Iterator[IO[bytes]]:
    with path.open("rb", buffering=BUFFER_BYTES) as file:
        zipped = file.read(2) == HEADER[:2]
        file.seek(offset)
        yield io.BufferedReader(gzip_ng.GzipNGFile(fileobj=file), BUFFER_BYTES) if zipped else file


def lines(path: Path, span: Span) -> Iterator[bytes]:
    with open_text(path, span.offset) as file:
        at = len(file.readline()) if span.offset else 0
        while (span.length is None or at <= span.length) and (line := file.readline()):
            at += len(line)
            yield line
    if span.length is None and lacks_end(path):
        raise EOFError("it lacks the mark that ends every bgzipped file")


def spans(path: Path) -> list[Span]:
    """Cut a file into stretches that can be read side by side. No index is needed. Plain gzip cannot be cut."""
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        start = file.read(18)
        if not _is_block(start):
            zipped = start[:2] == HEADER[:2]
            return [Span()] if zipped else [Span(offset, SPAN_BYTES) for offset in range(0, size, SPAN_BYTES)]
        found, offset, first, length = [], 0, 0, 0
        while _is_block(start):
            offset += int.from_bytes(start[16:], "little") + 1
            file.seek(offset - 4)
            length += int.from_bytes(file.read(4), "little")
            start = file.read(18)
            if length >= SPAN_BYTES:
                found.append(Span(first, length))
                first, length = offset, 0
    return [*found, Span(first)]


def lacks_end(path: Path) -> bool:
    """A BGZF file that was cut between two blocks is still valid gzip. Only its missing end shows the loss."""
    with path.open("rb") as file:
        start = file.read(18)
        file.seek(max(path.stat().st_size - len(END), 0))
        return _is_block(start) and file.read() != END


def compress(data: bytes) -> bytes:
    """Whole blocks, so that the results of several calls can be joined."""
    blocks = []
    for start in range(0, len(data), BLOCK_BYTES):
        text = memoryview(data)[start : start + BLOCK_BYTES]
        packed = zlib_ng.compress(text, LEVEL, wbits=-15)
        blocks += [
            HEADER,
            struct.pack("<H", len(packed) + 25),
            packed,
            struct.pack("<II", zlib_ng.crc32(text), len(text)),
        ]
    return b"".join(blocks)


def _is_block(start: bytes) -> bool:
    return len(start) == 18 and start[:4] == HEADER[:4] and start[10:16] == HEADER[10:]
