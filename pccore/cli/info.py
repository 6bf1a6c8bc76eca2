"""`pccore info`."""

import pccore as pc
from pccore.cli import options
from pccore.cli.output import Result, column_table, facts
from pccore.cli.progress import progress_bar


def info(model: options.Model) -> Result:
    """A model's size, structural properties and columns.

    \b
    Example:
      pccore info runs/first
    """
    with progress_bar("Checking the structure"):
        values = pc.summary(pc.load(model))
    return Result(values, [*facts(values), "", *column_table(values["columns"])])
