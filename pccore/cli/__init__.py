"""The `pccore` command. Importing it loads neither torch, Numba nor Arrow, so that help is quick."""

from pccore.cli.app import main
from pccore.cli.declaring import command, command_group
from pccore.cli.output import Result, note
from pccore.cli.progress import progress_bar

__all__ = ["Result", "command", "command_group", "main", "note", "progress_bar"]
