"""The commands of the PIC queue: serve it, gather finished runs, and make the stored ones."""

from pathlib import Path
from typing import Annotated

import typer

from adapters.link.address import DEFAULT_ADDRESS
from loopctl.cli.app import app, serve
from loopctl.cli.output import JsonFlag, emit, progress_bars
from loopctl.cli.serving import Address, Keys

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
    address: Address = DEFAULT_ADDRESS,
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


@app.command("import", rich_help_panel="Simulation")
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


@app.command(rich_help_panel="Simulation")
def dataset(
    names: Annotated[
        list[str] | None, typer.Argument(help="core, wide or laser.", show_default="core wide")
    ] = None,
    check: Annotated[
        int | None,
        typer.Option(min=1, help="Write nothing: run so many stored cases again, and compare."),
    ] = None,
    root: Annotated[Path, typer.Option(help="The project's folder.")] = Path(),
    runs: Annotated[
        Path, typer.Option(help="Holds the runs. With the same one, the command resumes.")
    ] = Path("dataset-runs"),
    cases: Annotated[int, typer.Option(min=1, help="The size of the core set.")] = 8192,
    queue: Annotated[
        Path | None, typer.Option(help="A queue file, for its scheduler or Slurm settings.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: JsonFlag = False,
) -> None:
    """Make the stored PIC runs again, or check them against the solver."""
    from adapters.pic.dataset import PATHS
    from loopctl.learning.datasets import check_datasets, make_datasets

    names = names or ["core", "wide"]
    where = {"path": queue, "workers": workers, "scheduler": scheduler}
    with progress_bars() as show:
        if check is None:
            sizes = make_datasets(names, root, runs, cases, show, **where)
        else:
            findings = check_datasets(names, root, check, show, **where)
    if check is None:
        emit(sizes, as_json, "\n".join(f"{root / PATHS[n]}: {sizes[n]} runs" for n in sizes))
        return
    lines = []
    for name, found in findings.items():
        changes = ", ".join(f"{key} {value:.1%}" for key, value in found["median_change"].items())
        lines.append(
            f"{name}: {'holds' if found['holds'] else 'DIFFERS'}. Median change in {found['runs']} "
            f"runs: {changes}. Cases far off: {', '.join(map(str, found['far_off'])) or 'none'}."
        )
    emit(findings, as_json, "\n".join(lines))
    if not all(found["holds"] for found in findings.values()):
        raise typer.Exit(1)
