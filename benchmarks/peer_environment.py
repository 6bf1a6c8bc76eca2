"""The peers' own environment. cirkit is under the GPL, so it is never installed beside the library.

It borrows the library's torch, NumPy and SciPy. cirkit asks for a SciPy that has no build for this Python.
"""

import sys
import sysconfig
from pathlib import Path

from benchmarks.processes import run
from benchmarks.settings import ROOT

FOLDER = ROOT / ".peers"
REQUIREMENTS = Path(__file__).with_name("peers.txt")


def peers_python() -> Path:
    """Made on first use, and again when the requirements change or an installation was cut short."""
    python, installed = FOLDER / "bin" / "python", FOLDER / "installed.txt"
    if not (python.exists() and installed.exists() and installed.read_text() == REQUIREMENTS.read_text()):
        print(f"Installing the peers in {FOLDER}", file=sys.stderr)
        run([sys.executable, "-m", "venv", "--clear", FOLDER])
        packages = Path(sysconfig.get_path("purelib", vars={"base": str(FOLDER)}))
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        run([python, "-m", "pip", "install", "--no-deps", "--requirement", REQUIREMENTS], threads=None, timeout=3600)
        installed.write_text(REQUIREMENTS.read_text())
    return python
