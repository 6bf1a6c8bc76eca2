"""Turning a function into a command with `--json` and `--config`, and `--dashboard` if it has workers or threads."""

import functools
import inspect
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pccore.cli.config import read_config
from pccore.cli.output import Result, collected_notes, print_result
from pccore.cli.parsed import OUTPUTS
from pccore.cli.watching import watched

*_SHARED, _DASHBOARD = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])
    for name, kind, default, option in [
        ("as_json", bool, False, typer.Option("--json", help="Print the result as one JSON object.")),
        (
            "config",
            Path | None,
            None,
            typer.Option(metavar="FILE", help="Read options from a TOML file.", callback=read_config, is_eager=True),
        ),
        ("dashboard", bool, False, typer.Option("--dashboard", help="Serve Ray's dashboard and metrics on loopback.")),
    ]
]


def command_group(help: str, group: type[TyperGroup] = TyperGroup) -> typer.Typer:
    """Its help and its errors are plain text, never Rich markup."""
    return typer.Typer(
        help=help,
        cls=group,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )


def command[F: Callable[..., Result]](group: typer.Typer, name: str | None = None) -> Callable[[F], F]:
    """A decorator that adds a function to `group`. The `Result` that it returns is printed."""

    def register(function: F) -> F:
        @functools.wraps(function)
        def run(*, as_json: bool, config: Path | None, dashboard: bool = False, **arguments: Any) -> None:
            arguments = {key: _at_home(value) for key, value in arguments.items()}
            long = computes or OUTPUTS & own.keys()
            watching = watched(function.__name__, arguments, dashboard) if long else nullcontext()
            with collected_notes() as notes, watching:
                result = function(**arguments)
            print_result(result, notes, as_json)
            if result.status:
                raise SystemExit(result.status)

        own = inspect.signature(function, eval_str=True).parameters
        computes = "workers" in own or "threads" in own
        parameters = [*own.values(), *[_DASHBOARD] * computes, *_SHARED]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        group.command(name)(run)
        return function

    return register


def _at_home(value: Any) -> Any:
    """No shell has expanded the ~ of a path that came from a file."""
    return Path(os.path.expanduser(value)) if isinstance(value, Path) else value
