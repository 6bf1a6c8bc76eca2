import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from pccore.circuit import verbs
from pccore.circuit.families import Categorical
from pccore.circuit.nodes import build
from pccore.storage.dataset import from_codes


@pytest.fixture(scope="session")
def scripts():
    return Path(__file__).with_name("scripts")


@pytest.fixture
def drive(scripts, tmp_path):
    """Starts one of the scripts as a user would, in another folder and a process group of its own."""
    drivers = []

    def start(name, *arguments, under=(), env=None):
        command = [*under, sys.executable, scripts / name, *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        drivers.append(psutil.Popen(command, cwd=tmp_path, env=env, text=True, start_new_session=True, **pipes))
        return drivers[-1]

    yield start
    for driver in drivers:
        with suppress(psutil.NoSuchProcess):
            driver.kill()
        driver.wait()


@pytest.fixture(scope="session")
def circuit():
    """Gives probability zero to rows whose first value is 2."""
    first = verbs.inputs(0, Categorical(3), probabilities=[[0.2, 0.8, 0.0], [0.7, 0.3, 0.0]])
    inner = verbs.sum(verbs.product(verbs.inputs(1, Categorical(3), 4), verbs.inputs(2, Categorical(3), 4)), units=2)
    return build(verbs.sum(verbs.product(first, inner)))


@pytest.fixture(scope="session")
def data(circuit):
    return from_codes(np.random.default_rng(0).integers(-1, 3, (101, 3)), circuit.columns)
