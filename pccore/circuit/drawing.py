"""A picture of a small circuit, unit by unit."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pccore.circuit.circuit import Block, Circuit
from pccore.circuit.families import Indicator
from pccore.circuit.traversal import downward, edge_table
from pccore.errors import InputError

MOST_UNITS = 150
MOST_EDGES = 400
MOST_WEIGHTS = 30  # Beyond this many edges, only their thickness shows the weights.
_COLOURS = {"sum": "#cfe3f7", "product": "#fde3c0", "input": "#d7efd2"}
_SIGNS = {"sum": "+", "product": "\N{MULTIPLICATION SIGN}"}

Places = dict[int, np.ndarray]  # For each block's number, [unit, x and y].


def draw_circuit(circuit: Circuit) -> Figure:
    """The root is at the top. A sum's edges are as thick as their weights."""
    if circuit.units > MOST_UNITS or circuit.edges > MOST_EDGES:
        raise InputError(
            f"This circuit has {circuit.units:,} units and {circuit.edges:,} sum edges; a drawing can show "
            f"{MOST_UNITS} and {MOST_EDGES}. Draw one with fewer columns or states, or describe it with `pccore info`."
        )
    places = _places(circuit)
    points = np.concatenate(list(places.values()))
    low, high = points.min(0) - (0.8, 1.0), points.max(0) + np.array([0.8, 0.5])
    figure = Figure(tuple((high - low) * (0.55, 0.9)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set_axis_off()
    _draw_sum_edges(axes, circuit, places)
    for block in circuit.blocks:
        if block.kind == "product":
            _draw_product_edges(axes, block, places)
        _draw_units(axes, block, places[block.number])
    return figure


def _places(circuit: Circuit) -> Places:
    """Each block is centred over those children that it is the first to reach."""
    depths = downward(circuit, 0, lambda block, above: [max(above) + 1] * len(block.children))
    places: Places = {}

    def place(block: Block, left: float) -> float:
        right = left
        for child in block.children:
            right = right if child.number in places else place(child, right)
        right = max(right, left + block.size + 0.6)
        x = (left + right - block.size) / 2 + np.arange(block.size)
        places[block.number] = np.stack([x, np.full(block.size, -max(depths[block.number]))], 1)
        return right

    place(circuit.blocks[-1], 0)
    return places


def _draw_sum_edges(axes: Axes, circuit: Circuit, places: Places) -> None:
    edges = edge_table(circuit)
    columns = (edges[name] for name in ("block", "unit", "child_block", "child_unit", "weight"))
    for block, unit, child, child_unit, weight in zip(*columns, strict=True):
        top, bottom = places[block][unit], places[child][child_unit]
        axes.plot(*np.transpose([top, bottom]), color="#2a6099", linewidth=0.3 + 2.5 * weight, zorder=1)
        if len(edges["weight"]) <= MOST_WEIGHTS:
            x, y = top + 0.33 * (bottom - top)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
            axes.text(x, y, f"{weight:.2f}".removeprefix("0"), size=6, ha="center", va="center", bbox=backing)


def _draw_product_edges(axes: Axes, block: Block, places: Places) -> None:
    for child, index in zip(block.children, block.indices, strict=True):
        for line in zip(places[block.number], places[child.number][index.numpy()], strict=True):
            axes.plot(*np.transpose(line), color="grey", linewidth=0.7, zorder=1)


def _draw_units(axes: Axes, block: Block, points: np.ndarray) -> None:
    axes.scatter(points[:, 0], points[:, 1], 300, _COLOURS[block.kind], edgecolors="dimgrey", zorder=2)
    for (x, y), sign in zip(points, _signs(block), strict=True):
        axes.text(x, y, sign, size=12 if block.kind in _SIGNS else 6, ha="center", va="center", parse_math=False)
    if block.kind == "input":
        name = block.circuit.columns[block.variable].name or f"X{block.variable}"
        x, y = points.mean(0)
        axes.text(x, y - 0.22, name[: 6 * block.size + 4], size=8, ha="center", va="top", parse_math=False)


def _signs(block: Block) -> list[str]:
    """An indicator shows its value, and another leaf the first letter of its family."""
    if block.kind in _SIGNS:
        return [_SIGNS[block.kind]] * block.size
    if not isinstance(block.leaf, Indicator):
        return [type(block.leaf).__name__[0]] * block.size
    labels = block.circuit.columns[block.variable].labels
    return [str(labels[code] if labels else code)[:8] for code in block.packed[0].long().tolist()]
