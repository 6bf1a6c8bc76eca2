"""A `pccore` command line that is to run elsewhere: checked here, and with its `--config` written out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

import pccore as pc
from pccore.errors import InputError

OUTPUTS = {"out", "test_out", "destination"}


@dataclass(frozen=True)
class Parsed:
    names: list[str]  # Such as ["genomes", "train"].
    arguments: list[str]
    values: dict[str, Any]  # By parameter.

    @property
    def line(self) -> list[str]:
        return [*self.names, *self.arguments]

    def paths(self, outputs: bool) -> list[Path]:
        """Files and folders, without addresses in stores."""
        chosen = (value for name, value in self.values.items() if (name in OUTPUTS) == outputs)
        items = (item for value in chosen for item in (value if isinstance(value, list | tuple) else [value]))
        return [item.expanduser() for item in items if isinstance(item, Path) and not pc.url_of(item)]


def parse(context: typer.Context, line: Sequence[str]) -> Parsed:
    """A mistake in `line` is reported as if it had been run."""
    here: Any = context.find_root()
    command, rest = here.command, list(line[1:] if line[0] == "pccore" else line)
    names: list[str] = []
    while isinstance(command, TyperGroup):
        if not rest:
            raise InputError(f"`pccore {' '.join(names)}` needs a command: {', '.join(command.list_commands(here))}.")
        name, command, rest = command.resolve_command(here, rest)
        names.append(str(name))
    if names[0] == "job":
        raise InputError("A job cannot be a `pccore job` command. Give one that does work, such as `train`.")
    parsed = command.make_context(" ".join(names), list(rest), parent=here)
    if not parsed.default_map:
        return Parsed(names, rest, parsed.params)
    return Parsed(names, [*_from_config(parsed), *_without_config(rest)], parsed.params)


def _from_config(context: Any) -> list[str]:
    words = []
    for option in context.command.params:
        source = context.get_parameter_source(option.name)
        if source is None or source.name != "DEFAULT_MAP":
            continue
        if option.is_flag:
            words += (option.opts if context.params[option.name] else option.secondary_opts)[:1]
        else:
            typed = context.default_map[option.name]
            words += [f"{option.opts[0]}={value}" for value in (typed if option.multiple else [typed])]
    return words


def _without_config(words: list[str]) -> list[str]:
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if "--config" not in (before, word.partition("=")[0])]
