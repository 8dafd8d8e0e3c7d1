"""The commands of the PIC queue: serve it, and gather finished runs."""

from pathlib import Path
from typing import Annotated

import typer

from loopctl.cli.app import app, serve
from loopctl.cli.output import JsonFlag, emit
from loopctl.cli.serving import LOOPBACK, Address, Keys

Workers = Annotated[
    int | None, typer.Option(min=1, help="Runs at a time.", show_default="every core")
]
Scheduler = Annotated[str | None, typer.Option(help="The address of a Dask scheduler to run on.")]


@serve.command()
def pic(
    queue: Annotated[
        Path | None,
        typer.Argument(help="A queue file: which code runs, and where.", show_default=False),
    ] = None,
    address: Address = LOOPBACK,
    folder: Annotated[
        Path, typer.Option(help="Holds the runs. With the same one, a restarted queue goes on.")
    ] = Path("pic-queue"),
    workers: Workers = None,
    scheduler: Scheduler = None,
    keys: Keys = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve a queue of PIC runs: by default the built-in solver, on this computer."""
    from adapters.pic.queue.device import serve_pic

    def announce(bound: str) -> None:
        text = f"Serving the PIC queue at {bound}. Ctrl-C stops."
        emit({"address": bound, "folder": folder}, as_json, text)

    serve_pic(queue, folder, address, keys, announce, workers=workers, scheduler=scheduler)


@app.command("import")
def import_command(
    folders: Annotated[list[Path], typer.Argument(help="Run folders, or a queue's folder.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The table to write.")],
    queue: Annotated[
        Path | None, typer.Option(help="The queue file that describes the runs' code.")
    ] = None,
    cases: Annotated[
        Path | None, typer.Option(help="A table of inputs, with a column 'folder'.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Read finished simulation folders into one table."""
    from adapters.pic.queue.importing import import_runs
    from surrogate.tables import check_writable, write_table

    check_writable(out)
    runs = import_runs(folders, queue, cases)
    write_table(runs, out)
    emit({"runs": len(runs), "out": out}, as_json, f"Wrote {len(runs)} runs to {out}")
