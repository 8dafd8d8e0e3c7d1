"""What every command shares: the --json flag, and where results and progress go."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]

# Markup is off so that names from users' files stay text.
progress_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class ConsoleHandler(logging.Handler):
    """Prints the library's notices above any live display."""

    def emit(self, record: logging.LogRecord) -> None:
        progress_console.print(self.format(record))


def emit(result: Mapping[str, Any], as_json: bool, text: str) -> None:
    """Print a command's result: strict JSON (NaN becomes null), or `text` for a person."""
    if not as_json:
        print(text, flush=True)
        return
    from pydantic_core import to_json

    encoded = to_json(result, inf_nan_mode="null", fallback=lambda numeric: numeric.tolist())
    print(encoded.decode(), flush=True)


def split_names(names: str | None) -> list[str] | None:
    """The names in an option such as `--knobs A,B`."""
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]
