"""`pccore datasets list` and `pccore datasets fetch`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pccore as pc
from pccore.cli.declaring import command, command_group
from pccore.cli.output import Result, table
from pccore.cli.progress import progress_bar

datasets = command_group("""List and download public data sets.

\b
Example:
  pccore datasets fetch 1000g-chr22 --out data
""")


@command(datasets, "list")
def list_datasets() -> Result:
    """The public data sets that `fetch` knows. With --json, also their addresses and checksums.

    \b
    Example:
      pccore datasets list
    """
    entries = pc.public_datasets().values()
    rows = [("name", "contents", "credit"), *((entry.name, entry.description, entry.credit) for entry in entries)]
    return Result({"datasets": list(map(asdict, entries))}, table(rows))


@command(datasets)
def fetch(
    names: Annotated[list[str], Argument(metavar="NAME", help="As `pccore datasets list` gives them.")],
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Where to keep them. By default, your cache.")] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="A server that is laid out like that folder.")] = None,
    force: Annotated[bool, Option("--force", help="Replace files that fail their checksums.")] = False,
) -> Result:
    """Download what is not there yet, check every file, and print the paths.

    \b
    Example:
      pccore datasets fetch 1000g-805 nltcs --out data
    """
    paths: dict[Path, None] = {}
    for entry in list(map(pc.public_dataset, names)):
        with progress_bar(entry.name) as bar:

            def show(file: str, done: int, total: int) -> None:
                bar.title = f"{file}, bytes"
                bar(done, total)

            paths |= dict.fromkeys(pc.fetch(entry.name, out, mirror=mirror, overwrite=force, progress=show))
    return Result({"files": list(paths)}, list(map(str, paths)))
