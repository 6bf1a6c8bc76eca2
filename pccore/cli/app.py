"""The list of commands, and the entry point."""

from collections.abc import Sequence
from typing import Annotated

import typer

from pccore.cli.cluster import cluster
from pccore.cli.datasets import datasets
from pccore.cli.declaring import command, command_group
from pccore.cli.exits import exit_status
from pccore.cli.importing import import_data
from pccore.cli.info import info
from pccore.cli.job import job
from pccore.cli.plot import plot
from pccore.cli.plugins import GroupWithPlugins
from pccore.cli.prune import prune
from pccore.cli.query import query
from pccore.cli.sample import sample
from pccore.cli.score import score
from pccore.cli.status import status
from pccore.cli.train import train

HELP = """Probabilistic circuits: train them by EM, and ask them exact questions.

\b
Example:
  pccore train datasets/train.csv --out runs/first
  pccore score runs/first datasets/test.csv
"""

app = command_group(HELP, GroupWithPlugins)
command(app, "import")(import_data)
for function in (train, score, sample, prune, query, info, plot, status):
    command(app)(function)
app.add_typer(datasets, name="datasets")
app.add_typer(job, name="job")
app.add_typer(cluster, name="cluster")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"pccore {version('pccore')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's, and return its exit status."""
    return exit_status(lambda: typer.main.get_command(app).main(arguments, prog_name="pccore"))
