"""What every command shares: lists in options, --json, and where results and progress go."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich.console import Console

from surrogate.errors import InputError
from surrogate.progress import ShowProgress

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


@contextmanager
def progress_bars() -> Iterator[ShowProgress]:
    """Each stage gets a bar."""
    from rich.progress import Progress, TaskID

    bars: dict[str, TaskID] = {}
    with Progress(console=progress_console) as display:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = display.add_task(stage)
            display.update(bars[stage], completed=done, total=total)

        yield show


def split_names(names: str | None) -> list[str] | None:
    """The names in an option such as `--knobs A,B`."""
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]


def split_setting(option: str, pairs: str | None) -> dict[str, float]:
    """The values in an option such as `--fix A=1,B=2`."""
    setting = {}
    for pair in split_names(pairs) or ():
        name, _, value = pair.partition("=")
        try:
            setting[name.strip()] = float(value)
        except ValueError:
            raise InputError(f"{option} {pair}: write NAME=NUMBER, such as a=1,b=2.5.") from None
    return setting
