"""Writing pictures."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def save_figure(figure: "Figure", path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a PNG, SVG or PDF file, whole or not at all."""
    form = figure_format(path)
    with atomic_path(Path(path).expanduser(), overwrite) as temporary:
        figure.savefig(temporary, format=form, dpi=130)


def figure_format(path: str | os.PathLike[str]) -> str:
    form = Path(path).suffix.lower().removeprefix(".")
    if form not in ("png", "svg", "pdf"):
        raise InputError(f"{path} does not name a format for a picture. End it in .png, .svg or .pdf.")
    return form
