"""Before the kernels are trusted on a machine, they must compile there, and agree with the torch back end."""

import hashlib
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pccore.circuit import verbs
from pccore.circuit.circuit import Circuit
from pccore.circuit.families import Categorical
from pccore.circuit.nodes import Node, build
from pccore.kernels.cuda.tiles import Tiles, card_of, tiles_for
from pccore.kernels.engine import NO_BLOCKS, Batch, Engine, Update
from pccore.kernels.layered.engine import TorchEngine

TOLERANCE = {0: 2e-5, 3: 2e-5, 2: 2e-4, 1: 5e-2}  # By planes.
ROWS = 32
DISTRUST = "The Triton kernels do not work"


def checked_engine(circuit: Circuit, supplied: np.ndarray, precision: str) -> Engine:
    s, device = circuit.structure, circuit.parameters.device
    tiles = s.cached(("tiles", device, precision), lambda: tiles_for(s, card_of(device), precision))
    if not trusted(device, tiles):
        return TorchEngine(circuit, supplied)
    from pccore.kernels.cuda.engine import CudaEngine

    return CudaEngine(circuit, supplied, tiles)


@cache
def trusted(device: torch.device, tiles: Tiles) -> bool:
    """A pass is remembered beside Triton's compiled code, for this card, these libraries and these kernels."""
    try:
        import triton
        from triton.runtime.cache import get_cache_manager

        card = torch.cuda.get_device_name(device) if device.type == "cuda" else device
        digest = hashlib.sha256(f"{card} {torch.__version__} {triton.__version__} {tiles}".encode())
        for path in sorted(Path(__file__).parent.glob("*.py")):
            digest.update(path.read_bytes())
        passes = get_cache_manager(digest.hexdigest())
        if not passes.has_file("passed"):
            with torch.no_grad():
                compare(device, tiles)
            passes.put(b"", "passed")
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        reason = (str(error).strip().splitlines() or [""])[-1]
        warnings.warn(
            f"{DISTRUST} on {device} ({type(error).__name__}: {reason}). "
            "The torch back end is used instead, which is as right but much slower.",
            stacklevel=2,
        )
        return False
    return True


def compare(device: torch.device, tiles: Tiles) -> None:
    from pccore.kernels.cuda.engine import CudaEngine

    circuit, rows = specimen(tiles)
    exact, fast = TorchEngine(circuit.to(torch.float64)), CudaEngine(circuit.to(device), NO_BLOCKS, tiles)
    nothing, tolerance = torch.empty(0, ROWS, dtype=torch.float64), TOLERANCE[tiles.planes]

    def results(engine: Engine) -> Iterator[tuple[str, Tensor]]:
        for turn in range(3 if device.type == "cuda" else 1):  # Launched, then recorded, then replayed.
            batch = Batch(np.roll(rows, turn, 1), nothing)
            scores, flows = engine.downward(batch, None, circuit.structure.inputs, accumulate=True)
            yield from (("likelihoods", scores), ("units' flows", flows))
        yield "edges' flows", (totals := engine.accumulated())
        keep = totals.new_ones(len(circuit.structure.fixed), dtype=torch.float64)
        yield "new parameters", engine.reestimate(totals, Update(2.0, 0.5, 0.5, 1.0, keep))[0]

    for (name, expected), (_, found) in zip(results(exact), results(fast), strict=True):
        _require_close(name, found, expected, tolerance)
    for chosen in fast.choose_freely(ROWS, 0, 0), fast.choose(Batch(np.full_like(rows, -1), nothing), 1, 0)[1]:
        drawn = torch.full(rows.shape, -1, dtype=torch.int32, device=device)
        fast.draw_categories(chosen, drawn, 0, 0)
        if any(not 4 <= len(seen) <= 7 or not seen <= set(range(7)) for seen in map(set, drawn.T.tolist())):
            raise ArithmeticError("they draw rows that are all but impossible")
    if device.type == "cuda":
        from pccore.kernels.chain.products import matrix_product

        a, b = torch.tensor(np.random.default_rng(0).random((2, 40, 40)))
        found = matrix_product(a.float().to(device), b.float().to(device).T, torch.empty(40, 40, device=device))
        _require_close("matrix products", found, a @ b.T, tolerance)


def _require_close(name: str, found: Tensor, expected: Tensor, tolerance: float) -> None:
    if not torch.allclose(found.cpu().double(), expected, tolerance, tolerance * float(expected.abs().mean())):
        raise ArithmeticError(f"their {name} differ from the torch back end's")


def specimen(tiles: Tiles) -> tuple[Circuit, np.ndarray]:
    """Every kind of operation, sums of more than one tile, and a first row that underflows."""
    random, units = np.random.default_rng(0), tiles.units + 4

    def table(variable: int) -> Node:
        probabilities = random.random((units, 8)) + 0.1
        probabilities[:, -1] = 1e-30
        return verbs.inputs(variable, Categorical(8), probabilities=probabilities)

    below = verbs.sum(verbs.product(table(0), table(1)), weights=random.random((units, units)))
    joint = verbs.product(table(2), below)
    sparse = verbs.sum(joint[np.arange(1024) % units], weights=np.eye(1024)[:units])
    dense = verbs.sum(joint, weights=random.random((4, units)))
    rows = random.integers(-1, 7, (ROWS, 3))
    rows[0] = 7
    return build(verbs.sum(sparse, dense, weights=random.random(units + 4))), rows.astype(np.int8)
