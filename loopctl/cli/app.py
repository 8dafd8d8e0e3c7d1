"""The `loopctl` program, with which the modules in `commands` register."""

import importlib
import logging
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from loopctl.cli import commands
from loopctl.cli.output import ConsoleHandler, emit
from surrogate.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
serve = typer.Typer(no_args_is_help=True, help="Run an adapter: the far side of the link.")
app.add_typer(serve, name="serve", rich_help_panel="Adapters")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"loopctl {version('loopctl')}")
        raise typer.Exit


@app.callback()
def loopctl(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run laser-ion experiments and PIC studies in a closed loop."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Bad input exits with status 2 and one message."""
    arguments = sys.argv[1:] if arguments is None else arguments
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}")
    for package in ("loopctl", "adapters", "surrogate"):
        logging.getLogger(package).handlers = [ConsoleHandler()]
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app(args=arguments, prog_name="loopctl")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        if "--json" in arguments:
            emit({"error": str(error)}, as_json=True, text="")
        sys.exit(2)
