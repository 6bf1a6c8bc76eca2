"""What to measure, and for how long."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
PASSES = ("likelihood", "EM step")


class Case(NamedTuple):
    """One HCLT. Every library gets `rows` rows for an EM step, and `seconds` to repeat each measurement in."""

    variables: int
    states: int
    categories: int
    rows: int
    samples: int
    seconds: float


@dataclass(frozen=True)
class Settings:
    states: tuple[int, ...]
    categories: tuple[int, ...]
    quick: bool
    peers_python: Path | None
    yardstick: Path

    def case(self, states: int, categories: int) -> Case:
        if self.quick:
            return Case(40, states, categories, rows=256, samples=512, seconds=0.02)
        return Case(805, states, categories, rows=4096 if states <= 32 else 1024, samples=16384, seconds=0.7)

    @property
    def cases(self) -> list[Case]:
        return [self.case(states, categories) for categories in self.categories for states in self.states]


def genomes() -> Path | None:
    """The folder of the 805 set, if it is here."""
    folder = Path(os.environ.get("PCCORE_TEST_DATA") or SHARED / "data").absolute() / "genomes" / "805"
    return folder if (folder / "train.csv.gz").exists() else None
