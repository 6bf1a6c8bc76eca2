"""Commands that other packages register."""

from functools import cached_property
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from pccore.errors import InputError

ENTRY_POINTS = "pccore.commands"


class GroupWithPlugins(TyperGroup):
    """Each entry point is a `command_group`. It is imported only to run it, or to list it in the help."""

    @cached_property
    def _plugins(self) -> dict[str, Any]:
        from importlib.metadata import entry_points

        return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}

    def list_commands(self, ctx: Any) -> list[str]:
        return [*self.commands, *sorted(self._plugins.keys() - self.commands.keys())]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in self.commands or cmd_name not in self._plugins:
            return self.commands.get(cmd_name)
        try:
            return typer.main.get_group(self._plugins[cmd_name].load())
        except ImportError as error:
            return _unavailable(cmd_name, error)


def _unavailable(name: str, error: ImportError) -> TyperCommand:
    def refuse() -> None:
        raise InputError(f"`pccore {name}` cannot be loaded: {error}. Install what it needs.")

    settings = {"allow_extra_args": True, "ignore_unknown_options": True}
    return TyperCommand(
        name, callback=refuse, help=f"Not available: {error}.", context_settings=settings, rich_markup_mode=None
    )
