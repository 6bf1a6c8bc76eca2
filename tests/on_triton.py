"""Tests of the Triton kernels run on a GPU where there is one, and else in Triton's interpreter, on less data."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
import torch
from cases import close

import pccore as pc
from pccore.kernels.cuda import tiles, trial

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if GPU else "cpu")
marks = [pytest.mark.gpu] if GPU else [pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")]


if not GPU:
    # The interpreter patches the whole language again at each call of a device function, which is most of its time.
    from triton.runtime.interpreter import InterpretedFunction

    _call, _patched = InterpretedFunction.__call__, set()

    def _call_quickly(function, *arguments, **options):
        call = function.rewrite() if function in _patched else partial(_call, function)
        _patched.add(function)
        return call(*arguments, **options)

    InterpretedFunction.__call__ = _call_quickly


def slow(*values):
    """A case that takes the interpreter too long for `make test`."""
    return pytest.param(*values, marks=[] if GPU else [pytest.mark.full])


@contextmanager
def kernels(precision="float32", width=None, **changes):
    """With no falling back to torch. `width` and `changes` force a shape, so that small circuits reach every path."""

    def forced(s, card, precision):
        usual = tiles.tiles_for(s, card, precision)
        shape = replace(tiles.tiles_of_width(width, card, precision), align=usual.align) if width else usual
        return replace(shape, **changes)

    with pytest.MonkeyPatch.context() as patch, pc.backend("cuda", precision):
        patch.setattr(trial, "trusted", lambda *_: True)
        patch.setattr(trial, "tiles_for", forced)
        yield


def placed(circuit):
    """On the device, with no plans from earlier tests."""
    return pc.Circuit(replace(circuit.structure), circuit.parameters.to(DEVICE))


def assert_agrees(circuit, rows, queries=(pc.log_prob, pc.flows), tolerance=1e-5, **shape):
    exact, fast = circuit.to(torch.float64), placed(circuit)
    for query in queries:
        expected = query(exact, rows).numpy()
        with kernels(**shape):
            close(query(fast, rows).cpu(), expected, tolerance)
