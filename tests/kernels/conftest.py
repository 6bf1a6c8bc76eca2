import numpy as np
import pytest

from pccore.kernels.cpu.engine import CpuEngine


@pytest.fixture
def redone(monkeypatch):
    """For each pass of the CPU back end, how many rows it gave up on and left to the slow path."""
    counts, run = [], CpuEngine._run

    def counted(*arguments, **options):
        outputs = run(*arguments, **options)
        counts.append(int(np.isnan(outputs.log_prob).sum()))
        return outputs

    monkeypatch.setattr(CpuEngine, "_run", counted)
    return counts
