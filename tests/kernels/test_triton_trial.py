"""Kernels that are wrong, or do not compile, are not used."""

import numpy as np
import pytest
import torch
from cases import close
from on_triton import DEVICE, marks, placed, slow

import pccore as pc
from pccore.kernels.backends import engine_for
from pccore.kernels.cuda import launching, tiles, trial
from pccore.kernels.cuda.engine import CudaEngine
from pccore.kernels.layered.engine import TorchEngine

pytestmark = marks
ROWS = np.random.default_rng(0).integers(3, size=(9, 3))


@pytest.fixture
def circuit(monkeypatch, tmp_path):
    """On a machine that has not been tried."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    trial.trusted.cache_clear()
    made = placed(pc.hclt(ROWS, 4))
    with pc.backend("cuda"):
        yield made
    trial.trusted.cache_clear()


def assert_falls_back(circuit, reason):
    with pytest.warns(UserWarning, match=f"{reason}.*The torch back end is used"), np.errstate(all="ignore"):
        scores = pc.log_prob(circuit, ROWS)
    assert isinstance(engine_for(circuit), TorchEngine)
    close(scores.cpu(), pc.log_prob(circuit.to("cpu", torch.float64), ROWS).numpy())


@pytest.mark.parametrize(
    ("width", "precision"),
    [*(slow(width, "float32") for width in tiles.BY_WIDTH), slow(32, "bfloat16x3"), slow(256, "bfloat16")],
)
def test_every_shape_passes(width, precision):
    with pc.backend("cuda", precision):
        trial.compare(DEVICE, tiles.tiles_of_width(width, tiles.card_of(DEVICE), precision))


def test_a_machine_is_tried_once(circuit, monkeypatch):
    assert isinstance(engine_for(circuit), CudaEngine)
    trial.trusted.cache_clear()
    monkeypatch.setattr(trial, "compare", lambda *_: pytest.fail("It was tried again."))
    assert isinstance(engine_for(circuit), CudaEngine)


def test_kernels_that_do_not_compile(circuit, monkeypatch):
    def launch(*_, **__):
        raise RuntimeError("There is no C compiler")

    monkeypatch.setattr(launching, "launch", launch)
    assert_falls_back(circuit, "no C compiler")


def test_a_sampler_that_always_draws_the_same(circuit, monkeypatch):
    monkeypatch.setattr(CudaEngine, "draw_categories", lambda _, units, out, *__: out.zero_())
    assert_falls_back(circuit, "all but impossible")


def test_kernels_that_are_slightly_wrong(circuit, monkeypatch):
    right = CudaEngine.accumulated
    monkeypatch.setattr(CudaEngine, "accumulated", lambda engine: right(engine) * 1.001)
    assert_falls_back(circuit, "edges' flows differ")
