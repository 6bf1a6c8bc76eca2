"""Writing an evaluation as one self-contained page, and as JSON."""

import json
import os
from pathlib import Path
from typing import Any

import jinja2

import pccore as pc
from pcgenomes.evaluation import panels, privacy, realism
from pcgenomes.evaluation.evaluating import Evaluation
from pcgenomes.evaluation.figures import MOST_POPULATIONS, REAL, draw


def report_paths(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The page and the JSON file. A path that names neither is a folder for both."""
    path = Path(path)
    if path.suffix.lower() in (".html", ".htm"):
        return path, path.with_suffix(".json")
    if path.suffix.lower() == ".json":
        return path.with_suffix(".html"), path
    if path.suffix.lower() in (".pdf", ".png", ".txt", ".csv", ".md"):
        raise pc.InputError(f"{path} names a format that reports do not come in. End it in .html, or name a folder.")
    return path / "report.html", path / "report.json"


def write_report(evaluation: Evaluation, path: str | os.PathLike[str], *, overwrite: bool = False) -> tuple[Path, Path]:
    """Write the page and its JSON, and return their paths."""
    page, values = report_paths(path)
    with pc.atomic_path(page, overwrite) as new_page, pc.atomic_path(values, overwrite) as new_values:
        new_page.write_text(render(evaluation), encoding="utf-8", errors="replace")
        new_values.write_text(json.dumps(evaluation.values, indent=1, allow_nan=False) + "\n")
    return page, values


def render(evaluation: Evaluation) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pcgenomes.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    return environment.get_template("report.html").render(
        **evaluation.values,
        panels=draw(evaluation).panels,
        real_name=REAL,
        colours=panels.COLOURS,
        held_out_colour=panels.HELD_OUT,
        chance=privacy.CHANCE,
        errors=privacy.ERRORS,
        most_auc=privacy.MOST_AUC,
        least_distance=privacy.LEAST_DISTANCE,
        many=privacy.MANY,
        stretch=privacy.STRETCH,
        draws=privacy.DRAWS,
        low_frequency=realism.LOW_FREQUENCY,
        matrix_sites=len(evaluation.yardstick.matrix_sites),
        most_populations=MOST_POPULATIONS,
    )


def _number(value: Any, form: str = ",") -> str:
    if value is None or isinstance(value, jinja2.Undefined):
        return "\N{EN DASH}"
    return format(value, form if form == "," else "z" + form)
