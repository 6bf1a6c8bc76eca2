import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

WITHOUT_RAY_OR_ZARR = """
import sys
sys.modules.update(ray=None, zarr=None)
from benchmarks.gpu import agreement
"""

SPOILED_FLOWS = """
import itertools, torch, pccore as pc
flows, specimens = pc.flows, agreement.specimens
pc.flows = lambda circuit, rows: flows(circuit, rows) * (1.01 if circuit.parameters.dtype == torch.float32 else 1)
agreement.specimens = lambda *size: itertools.islice(specimens(*size), 1)
"""


def check(preparation=""):
    script = WITHOUT_RAY_OR_ZARR + preparation + "sys.exit(agreement.main(['--quick']))"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    return subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)


def test_passes_without_ray_zarr_or_a_gpu():
    done = check()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no GPU" in done.stdout and "All agree." in done.stdout


def test_fails_on_disagreement():
    done = check(SPOILED_FLOWS)
    assert done.returncode == 1 and "2 of 12 results DISAGREE" in done.stdout, done.stdout + done.stderr
