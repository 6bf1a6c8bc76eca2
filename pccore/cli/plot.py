"""`pccore plot`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import pccore as pc
from pccore.cli import options
from pccore.cli.output import Result
from pccore.cli.progress import progress_bar
from pccore.storage.figures import figure_format


def plot(
    model: options.Model,
    out: Annotated[Path, Option(metavar="FILE", help="The picture to write: .png, .svg or .pdf.")],
    circuit: Annotated[bool, Option("--circuit", help="Draw a run's circuit, in place of its curves.")] = False,
    force: options.Force = False,
) -> Result:
    """Plot a run's learning curves, or draw a small circuit.

    A run folder gives its curves, even while it trains. A model file gives its circuit.

    \b
    Example:
      pccore plot runs/first --out curves.png
    """
    figure_format(out)
    options.require_output(out, force)
    curves = model.is_dir() and not circuit
    with progress_bar("Drawing"):
        figure = pc.plot_history(pc.RunFolder(model).read_history()) if curves else pc.draw_circuit(pc.load(model))
        pc.save_figure(figure, out, overwrite=force)
    return Result({"plot": "curves" if curves else "circuit", "out": out})
