"""Options from a TOML file."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import typer

from pccore.errors import InputError


def read_config(context: typer.Context, path: Path | None) -> None:
    """Make the file's values the command's defaults, so that the command line wins."""
    if path is None:
        return
    options = {
        parameter.opts[0].removeprefix("--"): parameter
        for parameter in context.command.params
        if parameter.opts[0].startswith("--") and not parameter.is_eager
    }
    context.default_map = {}
    for key, value in _read(path).items():
        option = options.get(key.replace("_", "-"))
        if option is None:
            guesses = get_close_matches(key, options, 1) or options
            raise InputError(f"{path}: `{context.command_path}` has no option {key!r}. Use {', '.join(guesses)}.")
        context.default_map[option.name] = _checked(context, option, value, f"{path}, {key}")


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML: {error}. Write each option like `states = 16`.") from None


def _checked(context: typer.Context, option: Any, value: Any, place: str) -> str | list[str]:
    """The value as it would have been typed."""
    values = value if option.multiple and isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in values):
        raise InputError(f"{place}: give {'a list of strings' if option.multiple else 'one value'}, not {value!r}.")
    typed = list(map(str, values)) if option.multiple else str(value)
    try:
        option.process_value(context, typed)
    except typer.BadParameter as error:
        raise InputError(f"{place}: {error.message.rstrip('.')}. See `{context.command_path} --help`.") from None
    return typed
