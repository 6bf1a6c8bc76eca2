"""Every kernel compiles for each kind of card, within its shared memory. No card is needed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from triton_compiler import SHARED

from pccore.kernels.cuda import tiles

ROOT = Path(__file__).parents[2]
FULL = pytest.mark.full
MULTIPLYING = {"upward", "downward", "dense_counts"}


def shapes():
    """A card's widest shape at full precision is quick. Narrower ones and lower precisions need less memory."""
    for capability, shared in SHARED.items():
        seen = set()
        for precision in tiles.PLANES:
            for width in reversed(tiles.BY_WIDTH):
                shape = tiles.tiles_of_width(width, tiles.Card(capability, shared, 0), precision)
                if shape not in seen and (precision == "float32" or (capability == 90 and width == 2**31)):
                    quick = not seen and capability != 86
                    yield pytest.param(capability, width, precision, not seen, [], marks=[] if quick else FULL)
                seen.add(shape)
        yield pytest.param(capability, 2**31, "float32", True, ["align=1"], marks=FULL)
        yield pytest.param(capability, 32, "float32", False, ["strip=128"], marks=FULL)


def launched():
    source = "".join(path.read_text() for path in (ROOT / "pccore/kernels/cuda").glob("*.py"))
    return set(re.findall(r"(?:launch|_stages|_descend)\((?:\w+\.)?(\w+)[,)]", source)) - {"kernel", "self"}


@pytest.mark.parametrize(("capability", "width", "precision", "every", "changes"), list(shapes()))
def test_kernels_compile(capability, width, precision, every, changes):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    wanted = launched() if every else MULTIPLYING
    command = [sys.executable, ROOT / "tests/triton_compiler.py", str(capability), str(width), precision, *wanted]
    done = subprocess.run(command + changes, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = [json.loads(line) for line in done.stdout.splitlines()]
    assert {kernel["kernel"] for kernel in found} == wanted >= MULTIPLYING
    assert min(kernel["spare"] for kernel in found) >= 0
    assert {kernel["kernel"] for kernel in found if kernel["mma"]} == (MULTIPLYING if capability >= 80 else set())
